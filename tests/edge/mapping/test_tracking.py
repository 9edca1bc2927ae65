"""Pictures go through the front end. The boxes are the truth, so only identity is tested."""

import cv2
import numpy as np
import pytest

from ripeline.core import boxes
from ripeline.edge.geometry.lens import Lens
from ripeline.edge.mapping.front_end import FrontEnd
from ripeline.edge.sources.frame import Frame
from ripeline.firmware_bridge.arm import Outcome
from ripeline.simulate.box_feed import BoxFeed
from ripeline.simulate.flat_paths import moved_boxes
from ripeline.simulate.scenes.discs import boxes_of, foliage, scattered_fruit, with_fruit

FRAME_PX = (480, 270)
BLACK = np.zeros((270, 480, 3), np.uint8)


class Camera:
    def __init__(self, count=40, seed=0, plain=False):
        fruit = scattered_fruit(1500, 270, count, seed=seed)
        leaves = np.full((270, 1500, 3), 60, np.uint8) if plain else foliage(1500, 270, seed)
        self.scene = leaves if plain else with_fruit(leaves, fruit)
        self.truth_px = boxes_of(fruit)
        self.feed = BoxFeed(frame_px=FRAME_PX)
        self.tracks = {}  # of each true fruit
        self.time_s = 0

    def look(self, x, turn_deg=0, hidden=(), cover=None):
        transform = np.vstack([cv2.getRotationMatrix2D((x + 240, 135), turn_deg, 1), (0, 0, 1)])
        transform[0, 2] -= x
        rgb = cv2.warpAffine(self.scene, transform[:2], FRAME_PX)
        seen_px = boxes.clip(moved_boxes(transform, self.truth_px), *FRAME_PX)
        visible = boxes.sides(seen_px).min(axis=1) > 12
        visible[list(hidden)] = False
        if cover is not None:
            rgb[:, : cover.shape[1]] = cover
            visible &= seen_px[:, 0] > cover.shape[1]
        rows = np.flatnonzero(visible)
        for row, fruit in zip(rows, self.show(rgb, seen_px[rows]), strict=True):
            self.tracks.setdefault(row, set()).add(fruit)

    def show(self, rgb, xyxy_px=()):
        self.time_s += 0.2
        fruit = self.feed.show(xyxy_px, self.time_s, rgb)
        renumbered = self.feed.picker.renumbered
        self.tracks = {row: {renumbered.get(n, n) for n in ns} for row, ns in self.tracks.items()}
        by_box = {one.xyxy_px: one.number for one in fruit}
        return [by_box.get(tuple(box.tolist())) for box in np.float32(xyxy_px)]

    @property
    def counted(self):
        return set(self.feed.picker.counted_numbers().tolist())

    def assert_one_identity_each(self):
        assert {row: ns for row, ns in self.tracks.items() if len(ns) > 1} == {}
        assert len(set.union(*self.tracks.values())) == len(self.tracks) > 5


@pytest.mark.parametrize("seed", range(3))
def test_fruit_are_known_again_on_the_way_back(seed):
    camera, random = Camera(seed=seed), np.random.default_rng(seed)
    for x in [*range(0, 1000, 140), *range(1000, -1, -170)]:
        camera.look(x, turn_deg=random.uniform(-8, 8))
    camera.assert_one_identity_each()


def test_the_camera_may_move_on_in_the_dark():
    camera = Camera()
    for x in (0, 100):
        camera.look(x)
    for _ in range(15):
        camera.show(BLACK)
    for x in range(1000, -1, -100):
        camera.look(x)
    camera.assert_one_identity_each()


def test_a_fruit_hidden_for_long_keeps_its_identity():
    camera = Camera()
    for frame in range(60):
        camera.look(frame, hidden=range(0, 40, 2) if 3 < frame < 55 else ())
    camera.assert_one_identity_each()
    assert len(camera.counted) >= len(camera.tracks) - 2


def test_a_leaf_that_slides_over_the_lens_does_not_drag_the_fruit_along():
    camera, leaf = Camera(), foliage(960, 270, seed=9)
    camera.look(0)
    for width in range(60, 481, 60):
        camera.look(0, cover=leaf[:, 960 - width :])
    for start in range(420, -1, -60):
        camera.look(0, cover=leaf[:, start : start + 480])
    for _ in range(3):
        camera.look(0)
    camera.assert_one_identity_each()


def test_on_a_plain_background_the_pattern_of_fruit_shows_the_motion():
    camera = Camera(plain=True)
    for x in [*range(0, 1000, 90), *range(900, -1, -90)]:
        camera.look(x)
    camera.assert_one_identity_each()


def test_fruit_on_a_belt_are_followed_past_a_still_background():
    camera = Camera()
    start_px = boxes_of(scattered_fruit(200, 270, 6))
    shifts_px = [np.array([dx, 0, dx, 0]) for dx in range(0, 280, 55)]
    frames = [camera.show(camera.scene[:, :480], start_px + shift) for shift in shifts_px]
    assert all(fruit == frames[0] for fruit in frames)


def test_another_scene_has_other_fruit():
    camera = Camera()
    camera.look(0)
    other = scattered_fruit(480, 270, 12, seed=5)
    newcomers = camera.show(with_fruit(foliage(480, 270, seed=5), other), boxes_of(other))
    assert len(set(newcomers) - set.union(*camera.tracks.values())) >= 10


def test_a_flickering_box_is_not_a_fruit():
    camera, stray = Camera(), np.array([[100, 100, 130, 130]])
    for frame in range(20):
        camera.show(camera.scene[:, :480], stray[: frame % 4 == 1])
    assert not camera.counted


def test_fruit_on_a_plain_noisy_background_are_known_again_after_a_blackout():
    camera, random = Camera(), np.random.default_rng(0)
    fruit = [(x, 100 + x // 4, 20, "ripe") for x in (80, 240, 400)]
    belt = with_fruit(np.full((270, 480, 3), 110, np.uint8), fruit)

    def look():
        return camera.show(belt + random.integers(0, 8, belt.shape, np.uint8), boxes_of(fruit))

    before = [look() for _ in range(3)]
    for _ in range(15):
        camera.show(BLACK)
    assert look() == before[0]


def test_a_gripper_that_is_always_in_view_does_not_pass_for_a_place():
    camera = Camera()
    squares = np.random.default_rng(0).integers(0, 2, (12, 15, 1), np.uint8) * 200 + 20
    gripper, show = np.kron(squares, np.ones((8, 8, 3), np.uint8)), camera.show

    def show_behind_gripper(rgb, xyxy_px):
        rgb[-96:, 180:300] = gripper
        return show(rgb, xyxy_px)

    camera.show = show_behind_gripper
    for x in [*range(0, 1000, 60), None, *range(400, -1, -60)]:
        if x is None:
            camera.time_s += 3
        else:
            camera.look(x)
    camera.assert_one_identity_each()


def test_a_fruit_that_the_arm_hides_on_a_plain_noisy_background_is_known_again():
    camera, random, seen = Camera(), np.random.default_rng(0), []
    for frame in range(24):
        fruit = [(200, 100, 14, "ripe")][: frame % 8 < 5]
        tray = with_fruit(np.full((270, 480, 3), 120, np.uint8), fruit)
        noisy = (tray + random.normal(0, 7, (270, 480, 1))).astype(np.uint8)
        seen += camera.show(noisy, boxes_of(fruit))
    assert len(set(seen)) == 1


@pytest.mark.parametrize(("gap_s", "followed"), [(0.2, True), (3, False)])
def test_a_few_corners_do_not_bridge_a_blackout(gap_s, followed):
    front_end, lens = FrontEnd(sequence=True), Lens.nominal((320, 180))
    scene = np.full((180, 324, 3), 60, np.uint8)
    scene[60:110, 120:200] = foliage(80, 50, seed=0)
    for time_s, x in ((0, 0), (gap_s, 4)):
        motion = front_end.track(Frame(scene[:, x : x + 320].copy(), time_s), lens)
        front_end.keep(motion, np.ones((1, 4)))
    assert motion.moving == followed


def test_both_sides_of_a_fruit_that_a_near_leaf_cuts_in_two_get_one_pick():
    feed = BoxFeed(
        tables={"geometry": {"fov_deg": 63, "camera_mm": (0, 0, 0), "fruit_mm": (55, 80)}}
    )
    others = [[60, 80, 130, 150], [480, 120, 550, 190]]
    views = [[[270, 280, 346, 356]]] * 6 + [[[270, 292, 297, 344], [328, 292, 346, 344]]] * 8
    picks = []
    for number, own in enumerate(views):
        feed.show([*others, *own], number / 4, depths_mm=465)
        picks += feed.pick_all(Outcome.FAILED)
    assert len(picks) == 3


@pytest.mark.parametrize(("shift_px", "followed"), [(120, True), (190, False)])
def test_a_narrow_strip_of_overlap_is_not_followed(shift_px, followed):
    front_end, lens, scene = FrontEnd(sequence=True), Lens.nominal((320, 180)), foliage(520, 180)
    for time_s, x in ((0, 0), (1, shift_px)):
        motion = front_end.track(Frame(scene[:, x : x + 320].copy(), time_s), lens)
        front_end.keep(motion, np.ones((1, 4)))
    assert motion.moving == followed
