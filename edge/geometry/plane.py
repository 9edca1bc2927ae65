"""Fruit on a plane that faces the camera at a known distance."""

import numpy as np
from scipy.spatial.transform import Rotation

from ripeline.edge.rig.tables import GeometryTable

# Camera axes are x right, y down, z forward. Unturned, it looks along the arm's x with z up.
_LEVEL_CAMERA = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


class PlaneLocator:
    def __init__(self, geometry: GeometryTable) -> None:
        self._geometry = geometry
        angles_deg = (geometry.yaw_deg, -geometry.pitch_deg, geometry.roll_deg)
        turn = Rotation.from_euler("ZYX", angles_deg, degrees=True)
        self._arm_from_camera = turn.as_matrix() @ _LEVEL_CAMERA

    def to_arm_mm(self, points_px: np.ndarray, frame_px: tuple[int, int]) -> np.ndarray:
        geometry = self._geometry
        focal_px = frame_px[0] / 2 / np.tan(np.radians(geometry.fov_deg) / 2)
        across = (points_px - np.divide(frame_px, 2)) / focal_px
        points_camera_mm = np.column_stack([across, np.ones(len(across))]) * geometry.distance_mm
        return points_camera_mm @ self._arm_from_camera.T + geometry.camera_mm
