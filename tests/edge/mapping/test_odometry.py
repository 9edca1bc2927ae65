"""The camera's pose, from made-up feature tracks and fruit whose true places are known."""

from unittest.mock import Mock

import numpy as np
import pytest

from ripeline.edge.geometry import poses
from ripeline.edge.mapping.front_end import ImageMotion
from ripeline.simulate.box_feed import BoxFeed

GEOMETRY = {"geometry.fov_deg": 70, "geometry.camera_mm": (0, 0, 0), "geometry.fruit_mm": 55}
BACKDROP_MM = 3500


class Drive(BoxFeed):
    """Fruit before a far wall, on which the front end follows corners and reads their depths."""

    def __init__(self):
        super().__init__(GEOMETRY)
        self.random = np.random.default_rng(0)
        self.fruit_mm = self.random.uniform((600, -400, -200), (1200, 1400, 200), (14, 3))
        self.corners_mm = self.random.uniform(
            (BACKDROP_MM, -2200, -1500), (BACKDROP_MM, 3600, 1500), (70, 3)
        )
        self.ids, self.pose = np.arange(70), np.eye(4)
        self.motion = ImageMotion()
        self.front_end.track = lambda *_: self.motion

    def _in_camera(self):
        camera = self.pose @ self._locator.camera_pose(None)
        points_mm = poses.transform(poses.inverse(camera), self.corners_mm)
        return points_mm[:, :2] / points_mm[:, 2:], points_mm[:, 2]

    def step(self, along_mm, turn_deg=0, still=False, false_share=0):
        old_rays, _ = self._in_camera()
        self.pose = self.pose @ poses.rpy_pose((0, along_mm, 0), (0, 0, turn_deg))
        rays, depths_mm = self._in_camera()
        self.ids[self.random.random(70) < 0.15] += 70  # lost, and found again as new corners
        false = self.random.random(70) < false_share
        rays[false] += self.random.normal(0, 0.2, (false.sum(), 2))
        shown = np.abs(rays[:, 0]) < 0.7
        tracks = self.ids[shown], old_rays[shown], rays[shown], depths_mm[shown]
        self.motion = ImageMotion(*tracks, still=still, textured=True)
        arm_mm = poses.transform(poses.inverse(self.pose), self.fruit_mm)
        arm_mm = arm_mm[np.abs(arm_mm[:, 1]) < 0.6 * arm_mm[:, 0]]
        arm_mm[:, 1] += self.random.normal(0, 10, len(arm_mm))  # wind
        self.show_balls(arm_mm, 55, self.time_s + 0.2, rgb=self._blank)

    @property
    def error_mm(self):
        estimate = self.picker.map.odometry.pose @ poses.inverse(self._locator.camera_pose(None))
        return np.linalg.norm((estimate - self.pose) @ (800, 0, 0, 1))


def test_a_turn_that_holds_the_far_background_still_is_not_taken_for_a_stop():
    drive = Drive()
    drive.step(0)
    for _ in range(8):
        drive.step(30)
    for _ in range(12):
        drive.step(30, turn_deg=-np.degrees(30 / BACKDROP_MM), still=True)
    assert drive.error_mm < 30


def test_features_that_fit_no_pose_leave_the_motion_to_the_fruit():
    drive = Drive()
    drive.step(0)
    for false_share in [0] * 6 + [1] * 3 + [0] * 6:
        drive.step(30, false_share=false_share)
    assert drive.error_mm < 30
    assert len(drive.picker.counted_numbers()) <= len(drive.fruit_mm)


def test_a_slow_belt_is_still_measured_after_a_jolt():
    feed, ids = BoxFeed(GEOMETRY), np.arange(70)
    rays = np.random.default_rng(0).uniform(-0.5, 0.5, (70, 2))
    for frame in range(60):
        jolt = frame == 25
        old_rays, rays = rays, np.add(rays, (0, 0.003 * jolt))
        motion = ImageMotion(ids, old_rays, rays, np.full(70, 750.0), still=not jolt, textured=True)
        feed.front_end.track = Mock(return_value=motion if frame else ImageMotion())
        feed.show_balls((700, 300 - 10 * frame, 0), 55, frame / 5, rgb=feed._blank)
    assert np.linalg.norm(feed.picker.map.odometry.pose[:3, 3]) == pytest.approx(590, rel=0.1)
