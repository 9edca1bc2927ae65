"""Sliding-window bundle adjustment: the recent camera poses, and the landmarks that they show.

A landmark is a fruit or an image feature. It is held as a ray and an inverse depth in the camera
that first saw it, so a point at infinity is valid. An observation is (x / z, y / z, 1 / z) in the
camera's frame; a colour camera gives only the first two. Pose changes are a translation in mm
followed by a rotation vector, both along the camera's axes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ripeline.edge.geometry import poses

# Residuals beyond this many standard deviations lose weight (Cauchy loss).
_ROBUST_SIGMAS = 2.5
# Wheels slip by the same share for a long way, so that share is one unknown of the window.
_ODOMETRY_SCALE_SIGMA = 0.05
_CONVERGED = 0.004  # a step of the newest pose, in radians and in scene depths
_POSE_ITERATIONS = 3
_MIN_FORWARD = 0.05  # of a landmark's homogeneous z; below it the landmark is behind the camera

_LANDMARK = np.dtype(
    [
        ("id", "i8"),  # fruit from 0 up, image features below 0
        ("anchor", "f8", (3, 4)),  # the top of world_from_camera
        ("state", "f8", 3),  # the ray's x and y, and the inverse depth in 1/mm
        ("prior", "f8"),  # inverse depth
        ("prior_sigma", "f8"),  # of its logarithm; infinite where there is no prior
        ("depth_sigma", "f8"),  # of the logarithm of the depth in the newest frame
        ("diameter", "f8"),  # a fruit's apparent size from the anchor, averaged over its sightings
        ("diameter_weight", "f8"),
        ("remembered", "?"),  # a fruit whose prior is the depth from an earlier visit
        ("unmoved", "?"),  # a feature that has not yet moved in the picture
    ],
    align=True,  # numpy is much slower on unaligned fields
)
_OBSERVATION = np.dtype(
    [
        ("frame", "i8"),
        ("landmark", "i8"),
        ("value", "f8", 3),
        ("sigma", "f8", 3),  # infinite for a value that was not measured
        ("sway", "f8", 3),  # what one unit of sway adds to `sigma`
        ("residual", "f8", 3),
    ]
)


@dataclass(frozen=True, eq=False)
class MotionPrior:
    """How the camera is expected to have moved from one frame to the next."""

    old_from_new: np.ndarray
    sigma: np.ndarray  # (6,)
    odometry_mm: np.ndarray  # the part of the translation that wheels measured
    measured: bool = False  # False for a guess from the earlier velocity

    def then(self, later: "MotionPrior") -> "MotionPrior":
        return MotionPrior(
            self.old_from_new @ later.old_from_new,
            self.sigma + later.sigma,
            self.odometry_mm + self.old_from_new[:3, :3] @ later.odometry_mm,
        )


class SlidingWindow:
    def __init__(self, world_from_camera: np.ndarray) -> None:
        self.poses = world_from_camera[None].copy()  # (frames, 4, 4), oldest first
        self.pose_covariance = np.zeros((6, 6))  # of the newest pose, given the one before it
        self.landmarks = np.zeros(0, _LANDMARK)
        self.observations = np.zeros(0, _OBSERVATION)
        self.odometry_scale = 1.0
        self._motions: list[MotionPrior] = []

    def add_frame(self, motion: MotionPrior) -> None:
        step = motion.old_from_new.copy()
        step[:3, 3] += (self.odometry_scale - 1) * motion.odometry_mm
        self.poses = np.concatenate([self.poses, [self.poses[-1] @ step]])
        self.pose_covariance = np.diag(motion.sigma**2)
        self._motions.append(motion)

    def drop_frame(self, frame: int) -> None:
        """Any but the newest."""
        later = self._motions.pop(frame)
        if frame:
            self._motions[frame - 1] = self._motions[frame - 1].then(later)
        self.poses = np.delete(self.poses, frame, axis=0)
        self.observations = self.observations.compress(self.observations["frame"] != frame)
        self.observations["frame"] -= self.observations["frame"] > frame

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """Rows of `landmarks`; -1 for an id that is not in the window."""
        return indices_in(ids, self.landmarks["id"])

    def add_landmarks(self, ids: np.ndarray, values: np.ndarray, frame: int = -1) -> None:
        """`values` are as in an observation from `frame`, with a guess for the inverse depth."""
        new = np.zeros(len(ids), _LANDMARK)
        new["id"], new["anchor"], new["state"] = ids, self.poses[frame, :3], values
        new["prior_sigma"], new["depth_sigma"] = np.inf, 1
        self.landmarks = joined([self.landmarks, new])

    def keep_landmarks(self, keep: np.ndarray) -> None:
        if keep.all():
            return
        self.observations = self.observations.compress(keep[self.observations["landmark"]])
        self.observations["landmark"] = (np.cumsum(keep) - 1)[self.observations["landmark"]]
        self.landmarks = self.landmarks.compress(keep)

    def observe(
        self,
        rows: np.ndarray,
        values: np.ndarray,
        sigma: np.ndarray,
        sway: np.ndarray | float = 0.0,
        frame: int = -1,
    ) -> None:
        new = np.zeros(len(rows), _OBSERVATION)
        new["frame"], new["landmark"] = frame % len(self.poses), rows
        new["value"], new["sigma"], new["sway"] = np.nan_to_num(values), sigma, sway
        self.observations = joined([self.observations, new])

    def project(self, rows: np.ndarray, pose: np.ndarray | None = None) -> np.ndarray:
        """(N, 3): how a camera should observe these landmarks. By default, the newest."""
        points = _points(self.landmarks).take(rows, axis=0)
        return _observed(points @ _to_cameras(self.poses[-1] if pose is None else pose))[0]

    def rename(self, old_id: int, new_id: int) -> None:
        self.keep_landmarks(self.landmarks["id"] != new_id)
        self.landmarks["id"][self.landmarks["id"] == old_id] = new_id

    def set_depth_priors(self, rows: np.ndarray, depth_mm: np.ndarray, sigma: np.ndarray) -> None:
        """Depths in the newest frame, with the standard deviations of their logarithms."""
        anchored = self.landmarks["state"][rows, 2]
        self.landmarks["prior"][rows] = anchored / self.project(rows)[:, 2] / depth_mm
        self.landmarks["prior_sigma"][rows] = sigma

    def fit_newest_pose(self, sway: float) -> None:
        """With the landmarks held fixed, and at first the rotation too.

        After a sudden change of speed, a joint step would rather move the landmarks to infinity
        and turn the camera, which fits almost as well and never recovers.
        """
        seen = self.observations.compress(self.observations["frame"] == len(self.poses) - 1)
        points, prior = _points(self.landmarks)[seen["landmark"]], self._motions[-1].sigma ** -2
        sigma, moved = np.hypot(seen["sigma"], sway * seen["sway"]), np.zeros(6)
        for iteration in range(_POSE_ITERATIONS):
            predicted, forward = _observed(points @ _to_cameras(self.poses[-1]))
            residuals = (seen["value"] - predicted) / sigma
            squares = (residuals**2).sum(axis=1)
            limit = max(_ROBUST_SIGMAS**2, np.median(squares))
            weights = (forward > _MIN_FORWARD) / np.sqrt(1 + squares / limit)
            jacobian = (pose_jacobians(predicted) * (weights[:, None] / sigma)[..., None]).reshape(
                -1, 6
            )
            free = 6 if iteration else 3
            h = jacobian.T @ jacobian + np.diag(prior)
            g = jacobian.T @ (residuals * weights[:, None]).ravel() - prior * moved
            step = np.zeros(6)
            step[:free] = np.linalg.solve(h[:free, :free], g[:free])
            self.poses[-1], moved = self.poses[-1] @ offset_poses(step), moved + step

    def solve(self, iterations: int, sway: float, typical_mm: float) -> None:
        """Gauss-Newton steps, with the landmarks eliminated by the Schur complement.

        The frame before the newest is held fixed, so the reported path has no jumps.
        `typical_mm` is the scene's depth, which sets the damping of unknown depths.
        """
        if not len(self.landmarks):
            return
        count = len(self.poses)
        free = np.ones(6 * count + 1, bool)
        free[6 * max(count - 2, 0) :][:6] = False
        for _ in range(iterations):
            landmark_h, landmark_g, cross, pose_h, pose_g = self._normal_equations(sway, typical_mm)
            inverse = np.linalg.inv(landmark_h)
            cross = cross[..., free]
            gain = inverse @ cross
            flat_cross, flat_gain = (a.reshape(-1, free.sum()) for a in (cross, gain))
            covariance = np.linalg.inv(pose_h[np.ix_(free, free)] - flat_cross.T @ flat_gain)
            step = np.zeros(len(free))
            step[free] = covariance @ (pose_g[free] - flat_gain.T @ landmark_g.ravel())
            self._apply(step, (inverse @ landmark_g[..., None])[..., 0] - gain @ step[free])
            if np.abs(step[-7:-1] / (*[typical_mm] * 3, 1, 1, 1)).max() < _CONVERGED:
                break
        if count > 1:
            self.pose_covariance = covariance[-7:-1, -7:-1]
        self._update_errors(inverse, gain, covariance)

    def _normal_equations(self, sway: float, typical_mm: float) -> tuple[np.ndarray, ...]:
        seen, count = self.observations, len(self.poses)
        frames, rows = seen["frame"], seen["landmark"]
        predicted, forward, by_state = _projection(self.landmarks, self.poses, rows, frames)
        residuals = seen["value"] - predicted
        weights = (forward > _MIN_FORWARD)[:, None] / np.hypot(seen["sigma"], sway * seen["sway"])
        squares = (residuals * weights) ** 2
        squares[:, 0] = squares[:, 1] = squares[:, 0] + squares[:, 1]
        weights /= np.sqrt(1 + squares / _ROBUST_SIGMAS**2)
        by_pose = pose_jacobians(predicted)
        jacobians = np.concatenate([by_state, by_pose, residuals[..., None]], axis=2)
        jacobians *= weights[..., None]
        # In a full table of landmarks and frames, each sum is one product of matrices.
        table = np.zeros((len(self.landmarks), count, 3, 10))
        table[rows, frames] = jacobians
        of_landmark = table.reshape(len(table), -1, 10)
        landmark_sums = of_landmark[..., :3].transpose(0, 2, 1) @ of_landmark
        of_frame = table.transpose(1, 0, 2, 3).reshape(count, -1, 10)
        pose_sums = of_frame[..., 3:9].transpose(0, 2, 1) @ of_frame[..., 3:]
        cross = np.zeros((len(self.landmarks), 3, count + 1, 6))
        cross[rows, :, frames] = jacobians[..., :3].transpose(0, 2, 1) @ jacobians[..., 3:9]
        pose_h, pose_g = self._motion_equations()
        for frame, sums in enumerate(pose_sums):
            block = slice(6 * frame, 6 * frame + 6)
            pose_h[block, block] += sums[:, :6]
            pose_g[block] += sums[:, 6]
        landmark_h, landmark_g = landmark_sums[..., :3], landmark_sums[..., 9]
        self._add_depth_priors(landmark_h, landmark_g, typical_mm)
        cross = cross.reshape(len(self.landmarks), 3, -1)[..., : len(pose_g)]
        return landmark_h, landmark_g, cross, pose_h, pose_g

    def _add_depth_priors(self, h: np.ndarray, g: np.ndarray, typical_mm: float) -> None:
        landmarks = self.landmarks
        has = np.isfinite(landmarks["prior_sigma"])
        inverse_depths, sigma = landmarks["state"][has, 2], landmarks["prior_sigma"][has]
        off = np.log(landmarks["prior"][has] / inverse_depths)
        information = 1 / (sigma**2 + (off / _ROBUST_SIGMAS) ** 2)
        h[has, 2, 2] += information / inverse_depths**2
        g[has, 2] += information * off / inverse_depths
        # Damping only. A prior mean, shared by many features, would bend the whole path.
        h[~has, 2, 2] += (typical_mm / 2) ** 2
        h[:, [0, 1], [0, 1]] += 1

    def _motion_equations(self) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.poses)
        jacobian, residuals = np.zeros((count - 1, 6, 6 * count + 1)), np.zeros((count - 1, 6))
        if self._motions:
            expected = np.array([motion.old_from_new for motion in self._motions])
            odometry_mm = np.array([motion.odometry_mm for motion in self._motions])
            weights = 1 / np.array([motion.sigma for motion in self._motions])
            moved = poses.inverse(self.poses[:-1]) @ self.poses[1:]
            turns, shifts_mm = moved[:, :3, :3], moved[:, :3, 3]
            off = turns.transpose(0, 2, 1) @ expected[:, :3, :3]
            residuals[:, :3] = (
                expected[:, :3, 3] + (self.odometry_scale - 1) * odometry_mm - shifts_mm
            )
            residuals[:, 3:] = (off - off.transpose(0, 2, 1))[:, [2, 0, 1], [1, 2, 0]] / 2
            blocks = np.zeros((count - 1, 6, 12))
            blocks[:, :3, :3], blocks[:, :3, 3:6] = -np.eye(3), _cross_matrices(shifts_mm)
            blocks[:, 3:, 3:6] = -turns.transpose(0, 2, 1)
            blocks[:, :3, 6:9], blocks[:, 3:, 9:] = turns, np.eye(3)
            for index, block in enumerate(blocks):
                jacobian[index, :, 6 * index : 6 * index + 12] = block
            jacobian[:, :3, -1] = -odometry_mm
            weights /= np.sqrt(1 + (residuals * weights / _ROBUST_SIGMAS) ** 2)
            jacobian, residuals = jacobian * weights[..., None], residuals * weights
        flat = jacobian.reshape(-1, 6 * count + 1)
        h, g = flat.T @ flat, flat.T @ residuals.ravel()
        h[-1, -1] += _ODOMETRY_SCALE_SIGMA**-2
        g[-1] += (1 - self.odometry_scale) * _ODOMETRY_SCALE_SIGMA**-2
        return h, g

    def _apply(self, pose_step: np.ndarray, landmark_steps: np.ndarray) -> None:
        self.poses = self.poses @ offset_poses(pose_step[:-1].reshape(-1, 6))
        self.odometry_scale += pose_step[-1]
        state = self.landmarks["state"]
        # A fruit stays at a finite depth. A feature may lie at infinity, but not beyond it.
        lowest = np.where(self.landmarks["id"] >= 0, state[:, 2] / 2, 0)
        state += landmark_steps
        state[:, 2] = np.maximum(state[:, 2], lowest)
        # Noise would give these a depth, with which they would hold back the pose on a belt.
        state[self.landmarks["unmoved"], 2] = 0

    def _update_errors(self, inverse: np.ndarray, gain: np.ndarray, covariance: np.ndarray) -> None:
        seen = self.observations
        in_cameras = _points(self.landmarks) @ _to_cameras(self.poses)
        seen["residual"] = seen["value"] - _observed(in_cameras[seen["frame"], seen["landmark"]])[0]
        fruit = np.flatnonzero(self.landmarks["id"] >= 0)
        predicted, _, by_state = _projection(self.landmarks, self.poses[-1:], fruit, 0)
        slopes = by_state[:, 2:] / predicted[:, 2, None, None]
        through_poses = (slopes @ gain[fruit])[:, 0]
        variances = (slopes @ inverse[fruit] @ slopes.transpose(0, 2, 1))[:, 0, 0]
        variances += ((through_poses @ covariance) * through_poses).sum(axis=1)
        self.landmarks["depth_sigma"][fruit] = np.sqrt(np.abs(variances))


def offset_poses(offsets: np.ndarray) -> np.ndarray:
    """(..., 6) translations and rotation vectors as (..., 4, 4) poses."""
    matrices = np.zeros((*offsets.shape[:-1], 4, 4))
    matrices[..., :3, :3] = Rotation.from_rotvec(offsets[..., 3:]).as_matrix()
    matrices[..., :3, 3], matrices[..., 3, 3] = offsets[..., :3], 1
    return matrices


def correction_for(pose: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """What moves the world so that it looks from `pose` as it did from `pose` with this offset."""
    return pose @ poses.inverse(pose @ offset_poses(offsets))


def indices_in(ids: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each id's index in `known`, or -1."""
    if not len(known):
        return np.full(len(ids), -1)
    order = np.argsort(known)
    indices = order.take(np.searchsorted(known, ids, sorter=order), mode="clip")
    return np.where(known[indices] == ids, indices, -1)


def pose_jacobians(values: np.ndarray) -> np.ndarray:
    """(N, 3, 6): how observations change with the pose of the camera."""
    x, y, q = values.T
    zero = np.zeros(len(x))
    rows = [
        [-q, zero, x * q, x * y, -1 - x * x, y],
        [zero, -q, y * q, 1 + y * y, -x * y, -x],
        [zero, zero, q * q, y * q, -x * q, zero],
    ]
    return np.array(rows).transpose(2, 0, 1)


def _points(landmarks: np.ndarray) -> np.ndarray:
    """(N, 4): homogeneous points in the world, whose last number is the inverse depth."""
    anchor, state = landmarks["anchor"], landmarks["state"]
    x, y, q = state.T[..., None]
    in_world = anchor[..., 0] * x + anchor[..., 1] * y + anchor[..., 2] + anchor[..., 3] * q
    return np.concatenate([in_world, q], axis=1)


def _to_cameras(world_from_camera: np.ndarray) -> np.ndarray:
    """For rows of homogeneous points, which it multiplies from the right."""
    return np.swapaxes(poses.inverse(world_from_camera), -1, -2)


def _observed(in_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The observations of homogeneous points, and their z."""
    forward = in_camera[:, 2]
    return in_camera[:, [0, 1, 3]] / np.maximum(forward, _MIN_FORWARD)[:, None], forward


def _projection(
    landmarks: np.ndarray,
    world_from_cameras: np.ndarray,
    rows: np.ndarray,
    frames: np.ndarray | int,
) -> tuple[np.ndarray, ...]:
    """Observations, each landmark's homogeneous z, and (N, 3, 3) derivatives by its state."""
    # Each landmark's point, and that point's derivatives by x, y and the inverse depth.
    in_world = np.zeros((len(landmarks), 4, 4))
    in_world[:, 0], in_world[:, 3, 3] = _points(landmarks), 1
    in_world[:, 1:, :3] = landmarks["anchor"][..., [0, 1, 3]].transpose(0, 2, 1)
    in_cameras = in_world.reshape(-1, 4) @ _to_cameras(world_from_cameras)
    seen = in_cameras.reshape(len(in_cameras), -1, 4, 4)[frames, rows]
    values, forward = _observed(seen[:, 0])
    slopes = seen[:, 1:].transpose(0, 2, 1)
    by_state = slopes[:, [0, 1, 3]] - values[..., None] * slopes[:, 2:3]
    return values, forward, by_state / np.maximum(forward, _MIN_FORWARD)[:, None, None]


def joined(tables: list[np.ndarray]) -> np.ndarray:
    """As bytes, because numpy joins records field by field, at many times the cost."""
    return np.concatenate([table.view(np.uint8) for table in tables]).view(tables[0].dtype)


def _cross_matrices(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, [[0, 2, 1], [2, 1, 0], [1, 0, 2]]] * [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]
