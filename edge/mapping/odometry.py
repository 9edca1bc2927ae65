"""Where the camera is: one pose, from the robot's odometry, image features and the fruit.

Each frame goes through `start`, which uses all but the new boxes, and then `finish`, which is told
which fruit those boxes show.
"""

import math

import numpy as np
from scipy.spatial.distance import cdist

from ripeline.edge.geometry import poses
from ripeline.edge.geometry.depth_priors import DepthPriors
from ripeline.edge.geometry.measurements import Measurements
from ripeline.edge.mapping.bundle import MotionPrior, SlidingWindow, offset_poses, pose_jacobians
from ripeline.edge.mapping.front_end import ImageMotion
from ripeline.edge.mapping.motion_model import BeltDetector, MotionModel
from ripeline.edge.mapping.observation import Observation
from ripeline.edge.rig.geometry_tables import GeometryTable, MotionTable

_NOMINAL_DEPTH_MM = 1000.0
# Parallax needs a long baseline. With depth readings, a short window is as good and cheaper.
_MAX_FRAMES, _MAX_FRAMES_WITH_DEPTH, _NEWEST_FRAMES = 12, 5, 2
_BASELINE_DEPTHS = 0.15  # between the older frames of the window
_FEATURE_SIGMA_PIXELS = 0.5
_FEATURE_DEPTH_SIGMA = 0.02
_OUTLIER_SIGMAS = 5
# A pose that leaves most features further off than this is wrong, whatever error it claims.
_MISFIT_PIXELS = 4
_LARGE_ROLL_RAD = 0.15
_QUARTERS = np.arange(1, 4)
_FLAT_SHARE = 0.1  # the quartiles of a flat scene's depths are this near
# Sway is in fruit sizes, rms along each axis. It also covers boxes that a leaf shifts.
_FIRST_SWAY, _LEAST_SWAY, _MOST_SWAY = 0.12, 0.04, 0.35
_FLOW_SIGMA_SIZES, _EXPECTED_FLOW_SIZES = 0.08, 0.5
_KEPT_RESIDUAL = 0.7  # a fruit that was off its mean place is probably still off it
# What all depths share, and so no number of fruit averages out: the sizes that the rig states, the
# bias of a detector's boxes, and the lens angle.
_SHARED_DEPTH_SIGMA = 0.015
_INFINITY_SHARE = 0.02  # of the inverse depth of the fruit
# Drift is this share of the distance driven, with errors that last for some scene depths.
# A nominal lens bends the path too.
_DRIFT_SHARE, _NOMINAL_LENS_DRIFT_SHARE, _DRIFT_DEPTHS = 0.025, 0.045, 4
_MOST_TURN_SHARES = 3
_DISTORTION_SIGMA = 0.1  # of the k of a nominal lens, as `LensEstimate` defines it


class VisualOdometry:
    def __init__(self, geometry: GeometryTable | None, motion: MotionTable) -> None:
        self.priors = DepthPriors(geometry)
        self.motion_model = MotionModel(motion)
        self.depth_mm = (geometry and geometry.distance_mm) or _NOMINAL_DEPTH_MM  # of the fruit
        self.sway = _FIRST_SWAY
        self.window = SlidingWindow(np.eye(4))
        self._drift_share = _DRIFT_SHARE if geometry else _NOMINAL_LENS_DRIFT_SHARE
        self.distortion_sigma = 0 if geometry else _DISTORTION_SIGMA
        self._started = self._ranged = self._has_depth = False
        self._prior = MotionPrior(np.eye(4), np.zeros(6), np.zeros(3))
        self._expected_pose = np.eye(4)
        self._belt = BeltDetector()

    @property
    def pose(self) -> np.ndarray:
        """world_from_camera."""
        return self.window.poses[-1]

    @property
    def step_mm(self) -> float:
        """How far the scene has moved against the camera since the frame before."""
        centres_mm = self.window.poses[-2:, :3] @ (0, 0, self.depth_mm, 1)
        return float(np.linalg.norm(centres_mm[-1] - centres_mm[0]))

    @property
    def sigma_mm(self) -> float:
        """The error of that step."""
        slopes = pose_jacobians(np.array([[0, 0, 1 / self.depth_mm]]))[0, :2] * self.depth_mm
        return float(np.sqrt(np.trace(slopes @ self.window.pose_covariance @ slopes.T) / 2))

    @property
    def drift_mm2_per_mm(self) -> float:
        """The variance that each mm of the path adds to the position."""
        return self._drift_share**2 * _DRIFT_DEPTHS * self.depth_mm

    def offset_roots(self, variances_mm2: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """(N, 6, 6): square roots of the pose covariances that go with these position errors.

        Fruit fix a position far better than a tilt or a scale, so those two are soon as unsure
        as drift can make them.
        A tilt is about the middle of the scene, where it moves nothing.
        """
        sigmas_mm, share = np.sqrt(variances_mm2 + 1), self._drift_share
        least = np.minimum(2 * sigmas_mm / self.depth_mm, share)
        turns = np.clip(sigmas_mm / self.depth_mm / 4, least, _MOST_TURN_SHARES * share)
        roots = np.eye(6) * np.column_stack([np.outer(sigmas_mm, shape), *[turns] * 3])[:, None]
        roots[:, 2, 2] = np.hypot(roots[:, 2, 2], least * self.depth_mm)
        roots[:, 0, 4], roots[:, 1, 3] = -turns * self.depth_mm, turns * self.depth_mm
        return roots

    def restart(self, pose: np.ndarray) -> None:
        self.window = SlidingWindow(pose)

    def feature_depth_mm(self) -> float:
        """Typical of the features that have moved; with none, that of the fruit."""
        inverse_depths = self.window.landmarks["state"][~self.window.landmarks["unmoved"], 2]
        typical = np.median(inverse_depths) if len(inverse_depths) else 0
        return float(1 / typical if typical > 0 else self.depth_mm)

    def sees_flat_scene(self) -> bool:
        rows = np.flatnonzero(self.window.landmarks["id"] < 0)
        if not len(rows):
            return False
        low, middle, high = np.sort(self.window.project(rows)[:, 2])[len(rows) * _QUARTERS // 4]
        return bool(high - low < _FLAT_SHARE * middle)

    def start(self, observation: Observation, last_ids: np.ndarray, last: np.ndarray) -> None:
        """`last_ids` are the fruit of the last frame's boxes, or -1, and `last` their rays."""
        self._ranged |= bool(observation.measurements.depths_mm.any())
        self._prior = self.motion_model.predict(observation, self.depth_mm)
        if not self._started:
            self._started = True
            self.restart(observation.arm_from_camera)
            return
        self.window.add_frame(self._prior)
        self._expected_pose = self.pose.copy()
        motion = observation.image_motion
        if len(motion.ids):
            self._roll_to(motion)
        if motion.still and self._belt.running:
            # Features that a jolt or an arm once moved have a depth, and would stop the belt.
            landmarks = self.window.landmarks
            self.window.keep_landmarks((landmarks["id"] >= 0) | landmarks["unmoved"])
        self._observe_features(motion)
        # Optical flow stands in for the boxes until they are matched, and gives new fruit a depth.
        ids, rays = last_ids[motion.box_rows], last[motion.box_rows] + motion.box_shifts
        rows = self.window.rows_of(ids)
        followed = (ids >= 0) & (rows >= 0)
        rows, rays = rows[followed], rays[followed]
        if motion.still:
            # Flow starts from no motion here and stops at the nearest fruit, which on a belt may
            # be the next one. So it only confirms the expected motion, and a vote finds any other.
            off = np.linalg.norm(self.window.project(rows)[:, :2] - rays, axis=1)
            expected = off < _EXPECTED_FLOW_SIZES * self._sizes(rows)
            rows, rays = rows[expected], rays[expected]
        sizes = np.outer(self._sizes(rows), (1, 1, 0))
        sigma = _FLOW_SIGMA_SIZES * sizes + (0, 0, np.inf)
        self.window.observe(rows, np.column_stack([rays, np.zeros(len(rays))]), sigma, sizes)
        if len(motion.ids):
            self.window.fit_newest_pose(self.sway)
            self.window.solve(2, self.sway, self.depth_mm)
            if self._feature_misfit() > _MISFIT_PIXELS * motion.pixel:
                self.distrust_images()

    def predict(self, ids: np.ndarray, by_images: bool = True) -> tuple[np.ndarray, ...]:
        """These fruit's values and variances, for association, and the pose's covariance.

        Without `by_images`, the pose is the motion model's alone.
        """
        window, seen = self.window, self.window.observations
        rows, newest = window.rows_of(ids), len(window.poses) - 1
        pose = self.pose if by_images else self._expected_pose
        values = window.project(rows, pose)
        sizes = (
            window.landmarks["diameter"][rows] * values[:, 2] / window.landmarks["state"][rows, 2]
        )
        residuals = np.zeros((len(window.landmarks), 3))
        real = seen.compress(seen["frame"] < newest)
        residuals[real["landmark"]] = real["residual"] * np.isfinite(real["sigma"])
        residuals = _KEPT_RESIDUAL * residuals[rows]
        shift_mm = (poses.inverse(pose) @ window.poses[max(newest - 1, 0)])[:3, 3]
        parallax = (shift_mm[:2] - values[:, :2] * shift_mm[2]) * values[:, 2:]
        depth_sigma = np.minimum(window.landmarks["depth_sigma"][rows], 0.5)
        variances = np.column_stack(
            [
                (1.5 * self.sway * sizes[:, None]) ** 2 + (depth_sigma[:, None] * parallax) ** 2,
                np.full(len(rows), 0.1**2),
                depth_sigma**2 + (self.sway * sizes) ** 2,
            ]
        )
        values = np.column_stack(
            [values[:, :2] + residuals[:, :2], np.log(sizes), np.log(values[:, 2])]
        )
        return values, variances, window.pose_covariance if by_images else self.prior_covariance

    def past_views(self, view: np.ndarray, frames: int, by_images: bool = True) -> np.ndarray:
        """(K, 4): what the last frames showed at the fruit's depth, as rays of the newest."""
        pose = self.pose if by_images else self._expected_pose
        past = poses.inverse(pose) @ self.window.poses[-1 - frames : -1]
        centres_mm = past[:, :2] @ (0, 0, self.depth_mm, 1)
        return view + np.tile(centres_mm / self.depth_mm, 2)

    @property
    def motion_measured(self) -> bool:
        return self._prior.measured

    @property
    def prior_covariance(self) -> np.ndarray:
        return np.diag(self._prior.sigma**2)

    def shift(self, offset: np.ndarray, by_images: bool = True) -> None:
        """Move the newest pose to where the fruit put it. Misleading features are dropped."""
        self.window.poses[-1] = (self.pose if by_images else self._expected_pose) @ offset_poses(
            offset
        )
        if not by_images:
            self.window.keep_landmarks(self.window.landmarks["id"] >= 0)

    def distrust_images(self) -> None:
        """Go back to the motion model's pose, and its error."""
        self.shift(np.zeros(6), by_images=False)
        self.window.pose_covariance = self.prior_covariance

    def finish(
        self,
        observation: Observation,
        ids: np.ndarray,
        seen: Measurements,
        clear: np.ndarray,
        stored: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each fruit's depth in mm, the error of its logarithm, and its apparent size.

        `stored` is (N, 2): such a depth and error from the fruit's earlier visit, or zeros.
        """
        window, kept = self.window, self.window.observations
        by_flow = (kept["frame"] == len(window.poses) - 1) & self._is_fruit(kept["landmark"])
        window.observations = kept.compress(~by_flow)
        rows = self._landmarks_for(ids, seen, stored)
        sizes = self._update_sizes(rows, seen)
        depths_mm, sigma = self.priors.depths(seen, sizes)
        by_size = depths_mm != seen.plane_depths_mm
        sigma = np.sqrt(sigma**2 + by_size / window.landmarks["diameter_weight"][rows])
        remembered = window.landmarks["remembered"][rows]
        window.set_depth_priors(rows[~remembered], depths_mm[~remembered], sigma[~remembered])
        ranged = seen.depths_mm > 0
        inverse_depths = ranged / np.where(ranged, seen.depths_mm, 1)
        depth_sigma_mm = np.hypot(seen.depth_sigma_mm, self.priors.contradictions_mm(seen))
        window.observe(
            rows,
            np.column_stack([seen.rays, inverse_depths]),
            np.column_stack(
                [seen.ray_sigma, seen.ray_sigma, np.where(ranged, depth_sigma_mm, np.inf)]
            )
            * np.column_stack([np.ones((len(rows), 2)), np.where(ranged, inverse_depths**2, 1)]),
            np.column_stack([sizes, sizes, sizes * inverse_depths]),
        )
        window.solve(2, self.sway, self.depth_mm)
        depths_mm, sizes = 1 / window.project(rows)[:, 2], self._sizes(rows)
        sigma = np.hypot(window.landmarks["depth_sigma"][rows], _SHARED_DEPTH_SIGMA * ~ranged)
        if clear.any():
            self.priors.learn(ids[clear], seen[clear], sizes[clear], depths_mm[clear])
            median_mm = float(np.median(depths_mm[clear]))
            self.depth_mm = math.sqrt(self.depth_mm * median_mm) if self._has_depth else median_mm
            self._has_depth = True
        self._learn_sway()
        self.motion_model.update(observation, self.pose, self.depth_mm)
        self._belt.update(observation, ids, seen)
        self._slide(observation.image_motion)
        return depths_mm, sigma, sizes

    def _feature_misfit(self) -> float:
        """The median residual of the newest frame's features, in rays."""
        seen = self.window.observations
        newest = (seen["frame"] == len(self.window.poses) - 1) & ~self._is_fruit(seen["landmark"])
        return float(np.median(np.abs(seen["residual"][newest, :2]).max(axis=1)))

    def _is_fruit(self, rows: np.ndarray) -> np.ndarray:
        return self.window.landmarks["id"][rows] >= 0

    def _sizes(self, rows: np.ndarray) -> np.ndarray:
        landmarks = self.window.landmarks.take(rows)
        return landmarks["diameter"] * self.window.project(rows)[:, 2] / landmarks["state"][:, 2]

    def _update_sizes(self, rows: np.ndarray, seen: Measurements) -> np.ndarray:
        landmarks, before = self.window.landmarks, self._sizes(rows)
        # A leaf can only make a box smaller, so a larger one is believed more.
        weights = seen.size_sigma**-2 * np.minimum(seen.sizes / before, 1.3) ** 4
        landmarks["diameter_weight"][rows] = 0.95 * landmarks["diameter_weight"][rows] + weights
        growth = (seen.sizes / before) ** (weights / landmarks["diameter_weight"][rows])
        landmarks["diameter"][rows] *= growth
        return before * growth

    def _landmarks_for(self, ids: np.ndarray, seen: Measurements, stored: np.ndarray) -> np.ndarray:
        window = self.window
        rows = window.rows_of(ids)
        # A fruit that is far from its landmark has been moved, or was found again after drift.
        off = np.linalg.norm(window.project(rows[rows >= 0])[:, :2] - seen.rays[rows >= 0], axis=1)
        keep = np.ones(len(window.landmarks), bool)
        keep[rows[rows >= 0][off > 1.5 * seen.sizes[rows >= 0]]] = False
        window.keep_landmarks(keep)
        new = window.rows_of(ids) < 0
        depths_mm, sigma = self.priors.depths(seen, seen.sizes)
        remembered = new & (stored[:, 0] > 0) & (2 * stored[:, 1] < sigma)
        depths_mm = np.where(remembered, stored[:, 0], depths_mm)
        first_mm = np.where(seen.depths_mm > 0, seen.depths_mm, depths_mm)
        window.add_landmarks(ids[new], np.column_stack([seen.rays, 1 / first_mm])[new])
        rows = window.rows_of(ids)
        window.landmarks["diameter"][rows[new]] = seen.sizes[new]
        window.landmarks["remembered"][rows[remembered]] = True
        # Doubled, because neighbours' stored depths share much of their error.
        window.set_depth_priors(rows[remembered], depths_mm[remembered], 2 * stored[remembered, 1])
        return rows

    def _roll_to(self, motion: ImageMotion) -> None:
        """A hand-held camera can roll too far between frames for the solver to find by itself."""
        old, new = (rays - rays.mean(axis=0) for rays in (motion.old_rays, motion.rays))
        roll = float(np.angle(np.vdot(new @ (1, 1j), old @ (1, 1j))))
        if abs(roll) > _LARGE_ROLL_RAD:
            expected = self._prior.old_from_new
            roll -= np.arctan2(expected[1, 0], expected[0, 0])
            self.shift(np.array([0, 0, 0, 0, 0, roll]))

    def _observe_features(self, motion: ImageMotion) -> None:
        """While most features have never moved in the picture, those are put at infinity.

        They then say that the camera has not turned, and leave the rest to the fruit. That is what
        makes a belt the world: its fruit pass a background that stands still.
        """
        window, ids = self.window, -1 - motion.ids
        new = window.rows_of(ids) < 0
        sigma = np.array([1, 1, np.inf]) * _FEATURE_SIGMA_PIXELS * motion.pixel
        first = np.column_stack([motion.old_rays, np.zeros(len(new))])[new]
        window.add_landmarks(ids[new], first, frame=-2)
        rows, landmarks = window.rows_of(ids), window.landmarks
        window.observe(rows[new], first, sigma, frame=-2)
        landmarks["unmoved"][rows[new]] = True
        unmoved, state = landmarks["unmoved"][rows], landmarks["state"]
        # A turn can hold a far background still while the camera drives. Features at infinity
        # among others at their true depths would then fit neither the turn nor the drive.
        standing = motion.still and 2 * unmoved.sum() > len(unmoved)
        ranged = (motion.depths_mm > 0) & ~(unmoved & standing)
        inverse_depths = ranged / np.where(ranged, motion.depths_mm, 1)
        if not standing and unmoved.any():
            guesses = np.full(len(rows), 1 / self.depth_mm)
            # A false track often ends up at infinity. If new features took their depth from it,
            # they would explain all motion as a turn, and pass that on to the next ones.
            if (known := ~unmoved & (state[rows, 2] * self.depth_mm > _INFINITY_SHARE)).any():
                apart = cdist(motion.rays, motion.rays[known], "cityblock")
                guesses = state[rows[known][apart.argmin(axis=1)], 2]
            state[rows[unmoved], 2] = np.where(ranged, inverse_depths, guesses)[unmoved]
            landmarks["unmoved"][rows] = False
        sigmas = np.tile(sigma, (len(rows), 1))
        sigmas[ranged, 2] = _FEATURE_DEPTH_SIGMA * inverse_depths[ranged]
        # Near leaves sway as fruit do.
        sway = np.outer(self.priors.diameter_mm * state[rows, 2], (0.5, 0.5, 0))
        window.observe(rows, np.column_stack([motion.rays, inverse_depths]), sigmas, sway)

    def _learn_sway(self) -> None:
        seen = self.window.observations
        views = np.bincount(seen["landmark"])[seen["landmark"]]
        seen = seen.compress(self._is_fruit(seen["landmark"]) & (views >= 3))
        if len(seen) >= 6:
            offsets = np.linalg.norm(seen["residual"][:, :2], axis=1) / seen["sway"][:, 0]
            measured = float(np.clip(np.percentile(offsets, 75) / 1.4, _LEAST_SWAY, _MOST_SWAY))
            self.sway += 0.2 * (measured - self.sway)

    def _slide(self, motion: ImageMotion) -> None:
        window = self.window
        oldest_new = len(window.poses) - 1 - _NEWEST_FRAMES
        if oldest_new > 0:
            baseline_mm = np.diff(window.poses[oldest_new - 1 : oldest_new + 1, :3, 3], axis=0)
            if np.linalg.norm(baseline_mm) < _BASELINE_DEPTHS * self.depth_mm:
                window.drop_frame(oldest_new)
        if len(window.poses) > (_MAX_FRAMES_WITH_DEPTH if self._ranged else _MAX_FRAMES):
            window.drop_frame(0)
        seen, ids = window.observations, window.landmarks["id"]
        views = np.bincount(seen["landmark"], minlength=len(ids))
        keep = views >= np.where((ids >= 0) | np.isin(ids, -1 - motion.ids), 1, 3)
        is_newest = seen["frame"] == len(window.poses) - 1
        newest = seen.compress(is_newest & ~self._is_fruit(seen["landmark"]))
        off = newest["residual"] / np.hypot(newest["sigma"], self.sway * newest["sway"])
        keep[newest["landmark"][np.abs(off).max(axis=1) > _OUTLIER_SIGMAS]] = False
        window.keep_landmarks(keep)
