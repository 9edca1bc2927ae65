"""Rigid transforms as 4 x 4 matrices in millimetres, named `a_from_b`."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ripeline.edge.rig.geometry_tables import GeometryTable, StereoTable

# Camera axes are x right, y down, z forward. At zero angles it looks along the arm's x with z up.
_LEVEL_CAMERA = Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def pose(rotation: Rotation, shift_mm: ArrayLike) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation.as_matrix(), np.ravel(shift_mm)
    return matrix


def rotation_of(a_from_b: np.ndarray) -> Rotation:
    return Rotation.from_matrix(a_from_b[..., :3, :3])


def orthonormalized(pose: np.ndarray) -> np.ndarray:
    """With the nearest true rotation."""
    left, _, right = np.linalg.svd(pose[:3, :3])
    rigid = pose.copy()
    rigid[:3, :3] = left @ right
    return rigid


def transform(a_from_b: np.ndarray, points_b_mm: np.ndarray) -> np.ndarray:
    return points_b_mm @ a_from_b[:3, :3].T + a_from_b[:3, 3]


def rpy_pose(shift_mm: ArrayLike, rpy_deg: ArrayLike) -> np.ndarray:
    """Roll, pitch and yaw about the fixed x, y and z axes, as in ROS."""
    return pose(Rotation.from_euler("xyz", rpy_deg, degrees=True), shift_mm)


def mount_from_camera(geometry: GeometryTable) -> np.ndarray:
    angles_deg = (geometry.yaw_deg, -geometry.pitch_deg, geometry.roll_deg)
    rotation = Rotation.from_euler("ZYX", angles_deg, degrees=True)
    return pose(rotation * _LEVEL_CAMERA, geometry.camera_mm)


def camera_keys(camera_pose: np.ndarray) -> dict[str, float | list[float]]:
    """The keys of `[geometry]` from which `mount_from_camera` gives this pose back."""
    with warnings.catch_warnings():
        # Looking straight up or down, yaw and roll share one axis, and any split is correct.
        warnings.filterwarnings("ignore", "Gimbal lock")
        rotation = rotation_of(camera_pose) * _LEVEL_CAMERA.inv()
        yaw_deg, dip_deg, roll_deg = rotation.as_euler("ZYX", degrees=True).round(4).tolist()
    return {
        "camera_mm": camera_pose[:3, 3].round(2).tolist(),
        "yaw_deg": yaw_deg,
        "pitch_deg": -dip_deg,
        "roll_deg": roll_deg,
    }


def left_from_right(stereo: StereoTable) -> np.ndarray:
    return pose(Rotation.from_rotvec(stereo.turn_deg, degrees=True), stereo.right_mm)


def inverse(a_from_b: np.ndarray) -> np.ndarray:
    """Of one pose, or of each in a stack."""
    b_from_a = np.zeros(a_from_b.shape)
    b_from_a[..., :3, :3] = np.swapaxes(a_from_b[..., :3, :3], -1, -2)
    b_from_a[..., :3, 3:] = -b_from_a[..., :3, :3] @ a_from_b[..., :3, 3:]
    b_from_a[..., 3, 3] = 1
    return b_from_a


def angle(a_from_b: np.ndarray) -> float:
    """Of its rotation, in radians."""
    return float(np.arccos(np.clip((np.trace(a_from_b[:3, :3]) - 1) / 2, -1, 1)))
