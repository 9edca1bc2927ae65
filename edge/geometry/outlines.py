"""What a box says about a round fruit: its direction, and its size for each unit of depth."""

from dataclasses import dataclass

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.geometry.lens import Lens

# How far off a detector's box is, in its centre or its size, as a share of its size.
BOX_ERROR = 0.025


@dataclass(frozen=True, eq=False)
class Outlines:
    xyxy_px: np.ndarray
    rays: np.ndarray  # (N, 3): to each fruit's centre, at a depth of 1
    radii: np.ndarray  # (N,): at that depth

    def __len__(self) -> int:
        return len(self.radii)


def outlines_of(xyxy_px: np.ndarray, lens: Lens) -> Outlines:
    """Off the axis a ball's picture is stretched outwards, so this works in angles, not pixels."""
    xyxy_px = xyxy_px.astype(float)
    x_px, y_px = boxes.centres(xyxy_px).T
    left, top, right, bottom = xyxy_px.T
    sides_px = np.array([(left, y_px), (right, y_px), (x_px, top), (x_px, bottom)])
    rays = lens.rays(sides_px.transpose(0, 2, 1))
    first = np.arctan(np.column_stack([rays[0, :, 0], rays[2, :, 1]]))
    last = np.arctan(np.column_stack([rays[1, :, 0], rays[3, :, 1]]))
    middle, half = (first + last) / 2, (last - first) / 2
    # A leaf seldom shortens both sides.
    radii = np.maximum((np.sin(half) / np.cos(middle)).max(axis=1), 1e-6)
    return Outlines(xyxy_px, np.column_stack([np.tan(middle), np.ones(len(radii))]), radii)
