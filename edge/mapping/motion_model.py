"""How the camera is expected to move: by the robot's own report, or else as it did before."""

import math

import numpy as np
from scipy.spatial import cKDTree

from ripeline.edge.geometry import poses
from ripeline.edge.geometry.measurements import Measurements
from ripeline.edge.mapping.bundle import MotionPrior
from ripeline.edge.mapping.observation import Observation
from ripeline.edge.rig.geometry_tables import MotionTable

# Unreported motion. Speeds are in scene depths a second, so they hold for a map of any unit.
_SPEED_CHANGE, _SPEED_CHANGE_SHARE = 0.25, 0.7
_TURN_RAD_PER_S, _MAX_TURN_RAD = math.radians(6), math.radians(8)
_SLOWEST_BELT = 0.03
_SMOOTHING_S, _AGILITY_S, _CORNER_S = 0.15, 1.0, 2.0
# For a shorter time, a turn can hold a far background still while the camera drives.
_BELT_STILL_S, _BELT_SIZES, _JOLT_S = 3.0, 1.5, 1.0
_UNMOVED_SIZES, _STOP_SIZES = 0.2, 0.5
# Reported motion.
_ODOMETRY_SIGMA, _ODOMETRY_TURN_SIGMA = 0.03, 0.05  # shares of a step
_LEAST_SIGMA_MM, _LEAST_TURN_RAD = 0.5, math.radians(0.1)


class MotionModel:
    def __init__(self, table: MotionTable) -> None:
        self._table = table
        self._last: Observation | None = None
        self._world_from_arm = np.eye(4)
        self._velocity_mm_per_s = np.zeros(3)  # along the arm's axes
        self._roll_rad_per_s = 0.0  # lately; a hand-held camera rolls far more than a robot's
        self._direction = np.ones(3)  # of the last real motion, along the camera's axes

    @property
    def drift_shape(self) -> np.ndarray:
        """How an error in position is shared among the camera's axes. Most lies along the path."""
        return 0.35 + 0.65 * self._direction

    def predict(self, observation: Observation, depth_mm: float) -> MotionPrior:
        last, table = self._last or observation, self._table
        elapsed_s = max(observation.time_s - last.time_s, 1e-3)
        step, reported = np.eye(4), True
        turn_sigma = min(_TURN_RAD_PER_S * elapsed_s, _MAX_TURN_RAD) + _LEAST_TURN_RAD
        if observation.world_from_arm is not None and last.world_from_arm is not None:
            step = poses.inverse(last.world_from_arm) @ observation.world_from_arm
            # Wheels misjudge a turn, and rough ground rocks the camera as it goes.
            rocking = float(np.linalg.norm(step[:3, 3]) / depth_mm)
            rocking = min(rocking, math.sqrt(rocking))  # over a long way, much of it cancels out
            turn_sigma = _ODOMETRY_TURN_SIGMA * (poses.angle(step) + rocking) + _LEAST_TURN_RAD
        elif observation.travel_mm is not None and last.travel_mm is not None:
            step[:3, 3] = observation.travel_mm - last.travel_mm
        elif table.source == "speed":
            step[:3, 3] = np.multiply(table.speed_mm_per_s or (0, 0, 0), elapsed_s)
        elif table.source == "still" and not observation.image_motion.moving:
            turn_sigma = _LEAST_TURN_RAD
        else:
            step[:3, 3], reported = self._velocity_mm_per_s * elapsed_s, False
            if _has_stopped(last, observation, np.linalg.norm(step[:3, 3]) / depth_mm):
                step[:3, 3] /= 2  # so that the fruit decide between the two on equal terms
        camera_from_arm = poses.inverse(last.arm_from_camera)
        shift_mm = camera_from_arm[:3, :3] @ step[:3, 3]
        if reported:
            share = _ODOMETRY_SIGMA + table.clock_error_s / elapsed_s
            share += table.speed_error * (table.source == "speed")
            sigma_mm = np.full(3, share * np.linalg.norm(shift_mm) + _LEAST_SIGMA_MM)
        else:
            unforeseen_mm = _SPEED_CHANGE * depth_mm * min(elapsed_s, math.sqrt(elapsed_s / 2))
            # In a long gap the path may also turn a corner, so the error is not only along it.
            aside_mm = np.linalg.norm(shift_mm) * min(elapsed_s / _CORNER_S, 1) ** 2
            changed_mm = np.maximum(np.abs(shift_mm), aside_mm * np.array([1, 1, 0]))
            sigma_mm = unforeseen_mm + _SPEED_CHANGE_SHARE * changed_mm + _LEAST_SIGMA_MM
        roll_sigma = max(turn_sigma, self._roll_rad_per_s * min(elapsed_s, 1))
        return MotionPrior(
            camera_from_arm @ step @ observation.arm_from_camera,
            np.array([*sigma_mm, turn_sigma, turn_sigma, roll_sigma]),
            shift_mm * reported,
            reported,
        )

    def update(
        self, observation: Observation, world_from_camera: np.ndarray, depth_mm: float
    ) -> None:
        world_from_arm = world_from_camera @ poses.inverse(observation.arm_from_camera)
        if self._last and (elapsed_s := observation.time_s - self._last.time_s) > 0:
            step = poses.inverse(self._world_from_arm) @ world_from_arm
            turn = poses.inverse(self._last.arm_from_camera) @ step @ observation.arm_from_camera
            rolling = abs(math.atan2(turn[1, 0], turn[0, 0])) / elapsed_s - self._roll_rad_per_s
            self._roll_rad_per_s += -math.expm1(-elapsed_s / _AGILITY_S) * rolling
            change = step[:3, 3] / elapsed_s - self._velocity_mm_per_s
            self._velocity_mm_per_s += -math.expm1(-elapsed_s / _SMOOTHING_S) * change
        speed = float(np.linalg.norm(self._velocity_mm_per_s))
        if speed > _SLOWEST_BELT * depth_mm:
            along_camera = self._velocity_mm_per_s @ observation.arm_from_camera[:3, :3]
            self._direction = np.abs(along_camera) / speed
        elif not len(observation.measurements):
            self._velocity_mm_per_s = np.zeros(3)  # noise must not carry an empty view away
        self._last, self._world_from_arm = observation, world_from_arm


class BeltDetector:
    """Whether the picture has long stood still, while the fruit went further than wind could."""

    def __init__(self) -> None:
        self.running = False
        self._moved_at_s, self._passed_sizes = math.inf, np.zeros(2)
        self._still_at_s = -math.inf
        self._ids, self._rays = np.zeros(0, int), np.zeros((0, 2))

    def update(self, observation: Observation, ids: np.ndarray, seen: Measurements) -> None:
        """`ids` are the fruit of `seen`."""
        _, now, before = np.intersect1d(ids, self._ids, return_indices=True)
        if observation.image_motion.still:
            self._still_at_s = observation.time_s
        elif observation.time_s - self._still_at_s > _JOLT_S:
            self._moved_at_s, self._passed_sizes = observation.time_s, np.zeros(2)
        if observation.image_motion.still and len(now):
            steps = (seen.rays[now] - self._rays[before]) / seen.sizes[now, None]
            self._passed_sizes += np.median(steps, axis=0)
        self._ids, self._rays = ids, seen.rays
        long_still = observation.time_s - self._moved_at_s > _BELT_STILL_S
        self.running = long_still and bool(np.linalg.norm(self._passed_sizes) > _BELT_SIZES)


def _has_stopped(last: Observation, new: Observation, expected: float) -> bool:
    """Whether most boxes are where they were, though they should have moved by `expected` rays.

    Belts and platforms stop at once. In an even row, going on by one place looks the same, and
    would make every fruit a new one again and again.
    """
    before, now = last.measurements, new.measurements
    if new.image_motion.moving or not (len(before) and len(now)):
        return False
    moved = cKDTree(before.rays).query(now.rays)[0]
    unmoved = (moved < _UNMOVED_SIZES * now.sizes) & (expected > _STOP_SIZES * now.sizes)
    return bool(2 * unmoved.sum() > len(now))
