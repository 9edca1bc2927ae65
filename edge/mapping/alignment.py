"""Placing keyframes by the fruit that they share with the newest frame.

It starts from the graph's poses in every frame. Building on its own last result would count the
same sightings again and again, and a tilt that they hardly show would run away.
"""

from dataclasses import dataclass

import numpy as np

from ripeline.edge.geometry import poses
from ripeline.edge.mapping.association import Boxes, value_jacobians
from ripeline.edge.mapping.bundle import correction_for, indices_in, pose_jacobians
from ripeline.edge.mapping.keyframe_graph import Placement
from ripeline.edge.mapping.keyframe_views import KeyframeFruit, Projection
from ripeline.edge.mapping.odometry import VisualOdometry

_GATE_SIGMAS, _ROBUST_SIGMAS = 4.0, 2.5
_ITERATIONS = 3


@dataclass(frozen=True, eq=False)
class Alignment:
    placement: Placement  # with each error as it is in the middle of that keyframe's picture
    roots: np.ndarray  # (keyframes, 6, 6): square roots of the covariances, as camera offsets
    fruit: KeyframeFruit
    shared: np.ndarray  # how many fruit place each keyframe

    def pose_variances(self, known: Projection) -> np.ndarray:
        """(N, 4): what the error of its keyframe adds to each sighting's variances."""
        return ((value_jacobians(known.values) @ self.roots[known.which]) ** 2).sum(axis=2)


def align(
    placement: Placement,
    fruit: KeyframeFruit,
    boxes: Boxes,
    rows: np.ndarray,
    odometry: VisualOdometry,
) -> Alignment:
    """`rows` are the tracks of the boxes, or -1."""
    count, pose, depth_mm = len(placement.keyframes), odometry.pose, odometry.depth_mm
    roots = odometry.offset_roots(placement.variances_mm2, np.ones(3))
    shared = fruit[indices_in(fruit.rows, rows) >= 0].project(placement, odometry)
    if not len(shared.rows):
        return Alignment(placement, roots, fruit, np.zeros(count))
    box, which = indices_in(shared.rows, rows), shared.which
    slopes = value_jacobians(shared.values) @ roots[which]
    residuals = boxes.values[box] - shared.values
    own = boxes.variances[box] + shared.variances
    squares = residuals**2 / (own + (slopes**2).sum(axis=2))
    # A fruit that is far outside the keyframe's error has been moved, or wrongly matched.
    plausible = squares[:, :2].sum(axis=1, keepdims=True) < _GATE_SIGMAS**2
    of_keyframe = (np.arange(count)[:, None] == which).astype(float)
    terms = np.dstack([slopes, residuals])
    for _ in range(_ITERATIONS):
        squares[:, 0] = squares[:, 1] = squares[:, 0] + squares[:, 1]
        weighted = slopes * (plausible / own / (1 + squares / _ROBUST_SIGMAS**2))[..., None]
        sums = of_keyframe @ (weighted.transpose(0, 2, 1) @ terms).reshape(-1, 42)
        sums = sums.reshape(count, 6, 7)
        covariances = np.linalg.inv(sums[..., :6] + np.eye(6))
        offsets = covariances @ sums[..., 6:]
        squares = (residuals - (slopes @ offsets[which])[..., 0]) ** 2 / own
    moved = correction_for(pose, (roots @ offsets)[..., 0]) @ placement.poses
    roots = roots @ np.linalg.cholesky(covariances)
    middles_mm = (poses.inverse(pose) @ moved)[:, :2] @ (0, 0, depth_mm, 1)
    middles = np.column_stack([middles_mm, np.ones(count)]) / depth_mm
    variances_mm2 = ((pose_jacobians(middles)[:, :2] @ roots * depth_mm) ** 2).sum(axis=(1, 2)) / 2
    variances_mm2 = np.minimum(variances_mm2, placement.variances_mm2)
    aligned = Placement(placement.keyframes, moved, variances_mm2)
    return Alignment(aligned, roots, fruit, of_keyframe @ plausible[:, 0])
