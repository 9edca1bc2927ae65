"""Laying tiles over a frame. Tile coordinates are pixels of the frame after it is scaled."""

import math
from dataclasses import dataclass

import numpy as np

from ripeline.edge.errors import InputError
from ripeline.edge.models.card import InputSpec

MAX_TILES = 20_000
# Shrinking a frame this much costs less accuracy than seams do, and saves most of the time.
_SHRINK_TO_FIT = 0.94


@dataclass(frozen=True, eq=False)
class Tiling:
    scaled_px: tuple[int, int]  # the frame's (width, height) after scaling
    tile_px: tuple[int, int]
    # Where columns and rows start. A lone tile larger than the frame starts before it.
    starts_px: tuple[np.ndarray, np.ndarray]

    @property
    def tiles(self) -> list[tuple[int, int, int, int]]:
        """Each tile's corners, row by row."""
        width, height = self.tile_px
        lefts, tops = (starts.tolist() for starts in self.starts_px)
        return [(left, top, left + width, top + height) for top in tops for left in lefts]


def fit_scale(frame_px: tuple[int, int], spec: InputSpec) -> float:
    """The scale at which the whole frame just fits the network's input."""
    return min(spec.width_px / frame_px[0], spec.height_px / frame_px[1])


def plan_tiles(
    frame_px: tuple[int, int], scale: float, spec: InputSpec, overlap_px: float
) -> Tiling:
    fit = fit_scale(frame_px, spec)
    if _SHRINK_TO_FIT * scale <= fit < scale:
        scale = fit
    width, height = (max(round(side * scale), 1) for side in frame_px)
    if spec.resize == "stretch" and math.isclose(scale, fit):
        width, height = spec.size_px
    tile_width, lefts = _along_axis(width, spec.width_px, spec.size_step_px, overlap_px)
    tile_height, tops = _along_axis(height, spec.height_px, spec.size_step_px, overlap_px)
    if len(lefts) * len(tops) > MAX_TILES:
        raise InputError(
            f"A frame of {frame_px[0]} x {frame_px[1]} at scale {scale:.2f} needs over "
            f"{MAX_TILES} tiles, which is the limit. Check --fruit-px, or cut the photo up."
        )
    return Tiling((width, height), (tile_width, tile_height), (lefts, tops))


def _along_axis(
    length_px: int, tile_px: int, step_px: int | None, overlap_px: float
) -> tuple[int, np.ndarray]:
    # Fruit wider than this are joined from their parts, which is cheaper than more overlap.
    overlap_px = min(overlap_px, tile_px / 3)
    count = max(math.ceil((length_px - overlap_px) / (tile_px - overlap_px)), 1)
    if step_px:
        tile_px = math.ceil((length_px + (count - 1) * overlap_px) / count / step_px) * step_px
    if count == 1:
        return tile_px, np.array([-((tile_px - length_px) // 2)])
    return tile_px, np.linspace(0, length_px - tile_px, count).round().astype(int)
