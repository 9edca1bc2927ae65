"""The picker on a moving platform, fed with boxes."""

from typing import ClassVar

import numpy as np
import pytest

from ripeline.edge.geometry import poses
from ripeline.edge.picking.picker import RunStart
from ripeline.firmware_bridge.arm import Outcome
from ripeline.simulate.box_feed import BoxFeed

SPEED = {"speed_mm_per_s": (0, -100, 0)}
CAMERA = {"geometry.fov_deg": 65.238, "geometry.camera_mm": (0, 0, 300)}  # 500 px of focal length


def robot(options=None, live=False, **motion):
    keys = {"geometry.range_from": "size", "geometry.fruit_mm": (50, 70), "policy.looks": 1}
    keys |= {"policy.tolerance_mm": 10} | {f"motion.{key}": value for key, value in motion.items()}
    return BoxFeed(CAMERA | keys | (options or {}), start=RunStart(live=live))


def show(feed, time_s, arm_mm, diameter_mm=60, depth=True, **fields):
    return feed.show_balls(arm_mm, diameter_mm, time_s, depth, **fields)


def look(feed, time_s, driven_mm, fruit_y_mm=(-200,), odometry=True, **fields):
    """The platform drives to the right, past fruit at 500 mm."""
    travel_mm = np.array([0, -driven_mm, 0.0]) if odometry else None
    points_mm = [(500, y_mm + driven_mm, 300) for y_mm in fruit_y_mm]
    return show(feed, time_s, points_mm, travel_mm=travel_mm, **fields)


def drive(feed, frames=4, **options):
    return [look(feed, frame / 4, frame * 25, **options) for frame in range(frames)][-1]


@pytest.mark.parametrize("motion", [{"source": "odometry"}, {"source": "images"}, SPEED])
def test_the_arm_is_sent_to_where_the_fruit_will_be(motion):
    drive(ahead := robot(grip_after_s=0.5, **motion), odometry=motion.get("source") == "odometry")
    # Seen at y = -125; 0.1 s to decide and 0.5 s to get there.
    pick = ahead.picker.next_pick(0.85)
    assert pick.position == pytest.approx((500, -65, 300), abs=2)
    assert pick.approach == pytest.approx((0.97, -0.243, 0), abs=0.01)
    assert 2 < pick.error_mm < 10


def test_the_aim_leads_a_turning_platform():
    turning, fruit_mm = robot(grip_after_s=0.4), np.array([(500, 0, 300), (700, 150, 380)])

    def world_from_arm(time_s):
        return poses.rpy_pose((0, -50 * time_s, 0), (0, 0, 8 * time_s))

    for time_s in np.arange(5) / 4:
        seen_mm = poses.transform(poses.inverse(world_from_arm(time_s)), fruit_mm)
        show(turning, time_s, seen_mm, world_from_arm=world_from_arm(time_s))
    aims_mm = sorted(pick.position for pick in turning.pick_all())
    assert aims_mm == pytest.approx(
        poses.transform(poses.inverse(world_from_arm(1.4)), fruit_mm), abs=4
    )
    reported_mm = [fruit.world_mm for fruit in turning.picker.reports([1, 2])]
    assert reported_mm == pytest.approx(fruit_mm, abs=1)


@pytest.mark.parametrize(("apart_mm", "picks"), [(32, 1), (60, 2)])
def test_two_boxes_on_one_fruit_give_one_pick(apart_mm, picks):
    drive(ahead := robot(), fruit_y_mm=(-200, -200 + apart_mm))
    assert len(ahead.pick_all()) == picks


def test_a_longer_path_for_the_gripper_means_a_longer_lead():
    drive(ahead := robot(hand_mm_per_s=1000, **SPEED))
    position = ahead.picker.next_pick(0.75).position
    assert position[1] == pytest.approx(-125 + 100 * np.linalg.norm(position) / 1000, abs=0.05)


def test_a_pick_on_the_move_expires_before_a_late_start_would_miss():
    drive(ahead := robot(**SPEED))
    assert 0.8 < ahead.picker.next_pick(0.75).expires_at_s < 0.85


def test_reach_is_judged_at_the_time_of_the_grip():
    workspace = {"arm.workspace": {"min_mm": (0, -150, 0), "max_mm": (900, -100, 900)}}
    (fruit,) = drive(ahead := robot(workspace, grip_after_s=0.5, **SPEED))
    assert -150 < fruit.position[1] < -100
    assert ahead.pick_all() == [] and fruit.waits_for == "it is out of reach"


def test_the_fruit_that_is_about_to_pass_goes_first():
    drive(ahead := robot(**SPEED), fruit_y_mm=(-200, 100, -50))
    assert [round(pick.position[1]) for pick in ahead.pick_all()] == [175, 25, -125]


@pytest.mark.parametrize("odometry", [True, False])
def test_a_live_rig_without_the_arms_timing_picks_only_at_rest(odometry):
    (fruit,) = drive(live := robot(live=True), frames=6, odometry=odometry)
    assert live.pick_all() == [] and "platform is moving" in fruit.waits_for
    assert not live.picker.may_drive_on()
    look(live, 1.5, 125, odometry=odometry)
    assert live.picker.next_pick(1.9).position == pytest.approx((500, -75, 300), abs=0.1)


def test_a_braking_platform_waits_until_its_speed_is_steady():
    braking = robot(source="odometry", grip_after_s=0.5)
    drive(braking, frames=6)
    look(braking, 1.5, 135)
    (fruit,) = look(braking, 1.75, 140.5)
    assert braking.pick_all() == [] and "unsteady" in fruit.waits_for
    look(braking, 2, 141)
    assert braking.pick_all()[0].position[1] == pytest.approx(-59, abs=1)


def test_fruit_wait_while_the_controller_reports_no_odometry():
    (fruit,) = drive(unsure := robot(source="odometry"), odometry=False)
    assert unsure.pick_all() == [] and "no odometry" in fruit.waits_for


def test_a_depth_that_jumps_is_not_sent():
    still = robot(source="still")
    others = [(500, 150, 400), (600, -200, 200)]
    for frame, depth_mm in enumerate([500, 500, 500, 420]):
        fruit = show(
            still,
            frame / 4,
            [(depth_mm, 0, 300), *others],
            np.array([[0.12 * depth_mm], [60], [60]]),
        )
    assert "tolerance" in fruit[0].waits_for


class TestWithoutDepth:
    PLANE: ClassVar = {
        "geometry.range_from": None,
        "geometry.distance_mm": 500,
        "geometry.fruit_mm": (60, 85),
        "policy.tolerance_mm": None,
    }

    @pytest.mark.parametrize("diameter_mm", [60, 72, 85])
    def test_a_fruit_whose_size_fits_the_stated_plane_is_placed_on_it(self, diameter_mm):
        flat = robot(self.PLANE)
        for frame in range(4):
            show(flat, frame / 4, (500, 100, 300), diameter_mm, depth=False)
        (pick,) = flat.pick_all()
        assert pick.position == pytest.approx((500, 100, 300), abs=1)

    @pytest.mark.parametrize("depth_mm", [700, 900])
    def test_a_fruit_whose_size_contradicts_the_plane_is_placed_by_its_size_and_waits(
        self, depth_mm
    ):
        flat = robot(self.PLANE)
        for frame in range(4):
            (fruit,) = show(flat, frame / 4, (depth_mm, 0, 300), 72, depth=False)
        assert fruit.position[0] == pytest.approx(depth_mm, rel=0.02)
        assert flat.pick_all() == [] and "tolerance" in fruit.waits_for

    def test_parallax_finds_ranges_and_the_stated_errors_cover_the_true_ones(self):
        true_mm, stated_mm = np.transpose([one for seed in range(6) for one in self.errors(seed)])
        assert len(true_mm) > 0.6 * 6 * 16
        assert (true_mm < 2 * stated_mm).mean() >= 0.9 and (true_mm < 60).mean() >= 0.9

    def errors(self, seed):
        random, moving = np.random.default_rng(seed), robot(self.PLANE)
        fruit_mm = np.column_stack(
            [random.uniform(500, 1100, 16), -150.0 * np.arange(16), random.uniform(150, 450, 16)]
        )
        diameters_mm = random.uniform(60, 85, 16)
        for frame in range(55):
            pose = poses.rpy_pose((0, 300 - 50.0 * frame, 0), (0, 0, 0))
            seen_mm = fruit_mm - pose[:3, 3]
            rows = np.abs(seen_mm[:, 1]) < 0.55 * seen_mm[:, 0]
            noisy_mm = seen_mm[rows] + random.normal(0, 2, (rows.sum(), 3))
            show(moving, frame / 4, noisy_mm, diameters_mm[rows], False, world_from_arm=pose)
            for pick in moving.pick_all():
                yield np.linalg.norm(seen_mm - pick.position, axis=1).min(), pick.error_mm


@pytest.mark.parametrize(("depth", "picks"), [(False, 1), (True, 2)])
def test_a_rough_range_keeps_the_arm_from_the_neighbour_of_a_tried_fruit(depth, picks):
    feed, sent = robot({"policy.tolerance_mm": 80}), []
    for frame in range(6):
        fruit = show(feed, frame / 4, [(600, 0, 300), (600, 70, 300)], depth=depth)
        sent += feed.pick_all(Outcome.FAILED)
    assert len(sent) == picks
    fruit = feed.picker.reports(one.number for one in fruit)
    assert any("beside a fruit" in one.waits_for for one in fruit) == (not depth)
