"""Depth from a pair of cameras."""

import math

import cv2
import numpy as np

from ripeline.edge.geometry.depth import DepthReader
from ripeline.edge.geometry.lens import Lens
from ripeline.edge.geometry.poses import left_from_right
from ripeline.edge.geometry.settings import StereoTable

# Matching costs the cube of the width.
_MAX_WIDTH_PX = 960
_BLOCK_PX = 5


class StereoPair:
    def __init__(self, left: Lens, stereo: StereoTable, right_px: tuple[int, int]) -> None:
        right_pose = left_from_right(stereo)
        self._baseline_mm = float(np.linalg.norm(stereo.right_mm))
        # Both pictures are turned so that their rows run along the baseline.
        across = right_pose[:3, 3] / self._baseline_mm
        down = np.cross((0, 0, 1), across)
        down /= np.linalg.norm(down)
        self._level_from_left = np.array([across, down, np.cross(across, down)])
        zoom = min(_MAX_WIDTH_PX / left.size_px[0], 1)
        focal_px = left.focal_px * zoom
        disparities = 16 * math.ceil(focal_px * self._baseline_mm / stereo.nearest_mm / 16)
        # The matcher gives nothing for its first columns, so that many are added on the left.
        width, height = (round(side * zoom) for side in left.size_px)
        cx, cy = left.matrix[:2, 2] * zoom
        matrix = np.array([[focal_px, 0, cx + disparities], [0, focal_px, cy], [0, 0, 1]])
        self._level = Lens((width + disparities, height), matrix, np.zeros(4))
        right = Lens.from_table(stereo.lens, right_px)
        self._maps = (
            left.maps_to(self._level, self._level_from_left),
            right.maps_to(self._level, self._level_from_left @ right_pose[:3, :3]),
        )
        self._matcher = cv2.StereoSGBM_create(
            numDisparities=disparities,
            blockSize=_BLOCK_PX,
            P1=8 * _BLOCK_PX**2,
            P2=32 * _BLOCK_PX**2,
            disp12MaxDiff=1,
            preFilterCap=31,
            uniquenessRatio=10,
            mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
        )

    def reader(self, left_rgb: np.ndarray, right_rgb: np.ndarray) -> DepthReader:
        left, right = (
            cv2.remap(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), *maps, cv2.INTER_LINEAR)
            for rgb, maps in zip((left_rgb, right_rgb), self._maps, strict=True)
        )
        disparity_px = self._matcher.compute(left, right) / 16

        def read(_points_px: np.ndarray, rays: np.ndarray) -> np.ndarray:
            level_rays = rays @ self._level_from_left.T
            cells = np.floor(self._level.pixels(level_rays)).astype(int)
            inside = np.clip(cells, 0, np.subtract(self._level.size_px, 1))
            found_px = disparity_px[inside[..., 1], inside[..., 0]]
            found_px[(found_px <= 0) | (cells != inside).any(axis=-1)] = np.nan
            return self._level.focal_px * self._baseline_mm / found_px / level_rays[..., 2]

        return read
