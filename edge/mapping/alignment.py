"""Placing keyframes by the fruit that they share with the newest frame."""

import numpy as np

from ripeline.edge.geometry import poses
from ripeline.edge.mapping.association import Boxes, value_jacobians
from ripeline.edge.mapping.bundle import offset_poses, pose_jacobians
from ripeline.edge.mapping.keyframe_graph import Placement
from ripeline.edge.mapping.keyframe_views import Projection

_GATE_SIGMAS, _ROBUST_SIGMAS = 4.0, 2.5
_ITERATIONS = 3


def align(
    placement: Placement,
    sigmas: np.ndarray,
    shared: Projection,
    boxes: Boxes,
    box: np.ndarray,
    pose: np.ndarray,
    depth_mm: float,
) -> Placement:
    """The keyframes, each moved so that its `shared` fruit lie on their boxes.

    `sigmas` (keyframes, 6) is how far off each may be now, as an offset of the camera at `pose`.
    """
    count, which = len(placement.keyframes), shared.which
    slopes = value_jacobians(shared.values) * sigmas[which, None]
    residuals = boxes.values[box] - shared.values
    own = boxes.variances[box] + shared.variances
    squares = residuals**2 / (own + (slopes**2).sum(axis=2))
    # A fruit that is far outside the keyframe's error has been moved, or wrongly matched.
    plausible = squares[:, :2].sum(axis=1, keepdims=True) < _GATE_SIGMAS**2
    of_keyframe = np.arange(count)[:, None] == which
    for _ in range(_ITERATIONS):
        squares[:, 0] = squares[:, 1] = squares[:, 0] + squares[:, 1]
        weighted = slopes * (plausible / own / (1 + squares / _ROBUST_SIGMAS**2))[..., None]
        sums = weighted.transpose(0, 2, 1) @ np.dstack([slopes, residuals])
        sums = (of_keyframe @ sums.reshape(-1, 42)).reshape(count, 6, 7)
        covariances = np.linalg.inv(sums[..., :6] + np.eye(6))
        offsets = covariances @ sums[..., 6:]
        squares = (residuals - (slopes @ offsets[which])[..., 0]) ** 2 / own
    moved = pose @ poses.inverse(pose @ offset_poses(offsets[..., 0] * sigmas)) @ placement.poses
    # The error is stated for the middle of each keyframe's own picture.
    middles_mm = (poses.inverse(pose) @ moved)[:, :2] @ (0, 0, depth_mm, 1)
    middles = np.column_stack([middles_mm, np.ones(count)]) / depth_mm
    at_middles = pose_jacobians(middles)[:, :2] * sigmas[:, None] * depth_mm
    variances_mm2 = ((at_middles @ covariances) * at_middles).sum(axis=(1, 2)) / 2
    return Placement(placement.keyframes, moved, variances_mm2)
