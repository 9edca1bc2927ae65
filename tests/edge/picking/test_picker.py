"""The picker before a plain background, fed with boxes."""

import numpy as np
import pytest

from ripeline.core import boxes
from ripeline.edge.picking.picker import RunStart
from ripeline.edge.picking.target import AfterPick
from ripeline.firmware_bridge.arm import Outcome, Pick, PickResult
from ripeline.simulate.box_feed import BoxFeed
from ripeline.simulate.scenes.discs import foliage

# At 500 mm, a pixel is a millimetre.
IN_MM = {"geometry.fov_deg": 65.238, "geometry.camera_mm": (0, 0, 0), "geometry.distance_mm": 500}
LEAVES = foliage(640, 480)
EVERY_RIG = pytest.mark.parametrize(
    ("options", "rgb"), [({}, None), ({}, LEAVES), (IN_MM, None), (IN_MM, LEAVES)]
)


class Scene(BoxFeed):
    """A still camera before ripe fruit of 40 px."""

    def __init__(self, options=None, rgb=None, start=None):
        super().__init__({"policy.max_age_s": 1, **(options or {})}, start=start)
        self.rgb = rgb

    def look(self, *centres_px, size_px=40, after_s=0.2, **fields):
        sides = np.broadcast_to(size_px, len(centres_px))
        xyxy = boxes.from_centres(np.c_[np.reshape(centres_px, (-1, 2)), sides, sides])
        return self.show(xyxy, self.time_s + after_s, self.rgb, **fields)

    def harvest(self, frames, *centres_px, outcome=Outcome.DONE, **fields):
        picks = []
        for _ in range(frames):
            self.fruit = self.look(*centres_px, **fields)
            picks += self.pick_all(outcome)
        return picks


@pytest.mark.parametrize("outcome", [Outcome.DONE, Outcome.FAILED, Outcome.UNKNOWN])
def test_a_fruit_that_stays_in_view_is_tried_once(outcome):
    (pick,) = Scene().harvest(30, (100, 200), outcome=outcome)
    assert (pick.label, pick.position, pick.unit) == ("ripe", (100, 200, 0), "px")
    assert pick.frame_time_s == pytest.approx(0.6)


def test_a_refused_pick_is_offered_three_times_and_never_counts_as_sent():
    scene = Scene()
    assert len(scene.harvest(30, (100, 200), outcome=Outcome.REFUSED)) == 3
    assert not scene.fruit[0].sent and "refused" in scene.fruit[0].reason


def test_a_second_try_that_is_refused_is_offered_again_and_keeps_the_first_ones_result():
    scene = Scene({"policy.attempts": 2})
    assert len(scene.harvest(3, (100, 200), outcome=Outcome.FAILED)) == 1
    assert len(scene.harvest(20, (100, 200), outcome=Outcome.REFUSED)) == 3
    (one,) = scene.fruit
    assert (one.attempts, one.outcome, one.after) == (1, Outcome.FAILED, AfterPick.STILL_THERE)


def test_a_position_is_sent_only_while_it_is_fresh():
    scene = Scene()
    for _ in range(3):
        scene.look((100, 200))
    assert scene.picker.next_pick(scene.time_s + 1.01) is None
    assert scene.picker.reports([1])[0].waits_for == "its position is stale"
    scene.look()
    assert scene.picker.next_pick(scene.time_s) is None
    scene.look((104, 200))
    assert scene.picker.next_pick(scene.time_s + 0.9).position == (104, 200, 0)


@EVERY_RIG
@pytest.mark.parametrize("aside_px", [20, 41, 60, 100, 140])
@pytest.mark.parametrize("company", [(), ((500, 100), (450, 380))])
def test_a_fruit_that_a_failed_grip_knocked_aside_is_not_tried_again(
    options, rgb, aside_px, company
):
    scene = Scene(options, rgb)
    assert len(scene.harvest(3, (100, 200), *company, outcome=Outcome.FAILED)) == 1 + len(company)
    assert scene.harvest(20, (100 + aside_px, 200), *company) == []
    assert sum(scene.picker.tally().classes.values()) == 1 + len(company)


def test_a_knocked_fruit_that_swings_to_and_fro_is_not_tried_again():
    scene, company = Scene(rgb=LEAVES), ((500, 100), (450, 380))
    scene.harvest(3, (100, 200), *company, outcome=Outcome.FAILED)
    for x in [100, 190, 190] * 8:
        assert scene.harvest(1, (x, 200), *company) == []


@pytest.mark.parametrize(("x", "picked"), [(160, [(160, 200, 0)]), (145, [])])
def test_a_neighbour_is_picked_once_both_show_unless_it_took_the_tried_ones_track(x, picked):
    scene, company = Scene(), ((500, 100), (450, 380))
    scene.harvest(4, (100, 200), *company)
    assert scene.harvest(4, (x, 200), *company) == []
    assert [pick.position for pick in scene.harvest(4, (100, 200), (x, 200), *company)] == picked


def test_fruit_that_may_be_the_tried_ones_after_the_camera_jumped_are_left():
    scene = Scene()
    assert len(scene.harvest(4, (100, 100), (300, 120), (500, 90))) == 3
    scene.look((190, 300), (390, 320), after_s=2)
    assert scene.harvest(9, (190, 300), (390, 320)) == []


@EVERY_RIG
@pytest.mark.parametrize("speed_px_per_s", [20, 50, 150])
@pytest.mark.parametrize("lost", ["boxes", "frames"])
@pytest.mark.parametrize("gap_s", [0.6, 1.0, 2.0])
def test_a_lone_fruit_on_a_belt_is_tried_once_across_a_gap(
    options, rgb, speed_px_per_s, lost, gap_s
):
    scene, picks, last_s = Scene(options, rgb), [], 0
    for time_s in np.arange(0.2, min(540 / speed_px_per_s, 6), 0.2):
        hidden = 1.1 < time_s < 1.1 + gap_s
        if not (hidden and lost == "frames"):
            seen = [] if hidden else [(50 + speed_px_per_s * time_s, 200)]
            picks += scene.harvest(1, *seen, outcome=Outcome.FAILED, after_s=time_s - last_s)
            last_s = time_s
    assert [pick.fruit for pick in picks] == [1]


@pytest.mark.parametrize("rgb", [None, LEAVES])
@pytest.mark.parametrize("apart_px", [110, 400, 900])
def test_each_fruit_on_a_belt_is_picked_though_it_passes_where_others_were(rgb, apart_px):
    scene, picks = Scene(rgb=rgb), []
    starts_px = 20 - apart_px * np.arange(6)
    for frame in range((5 * apart_px + 640) // 30):
        seen = [(x, 200) for x in starts_px + 30 * frame if 20 <= x <= 620]
        picks += scene.harvest(1, *seen)
    assert len(picks) == 6 == sum(scene.picker.tally().classes.values())


def test_poor_frames_give_no_picks_and_say_why():
    scene = Scene()
    assert scene.harvest(9, (100, 200), unfit="the frame is too dark") == []
    assert scene.fruit[0].reason == "the frame is too dark"
    assert len(scene.harvest(3, (100, 200))) == 1


@pytest.mark.parametrize("seed", range(10))
def test_no_fruit_is_tried_twice_under_jitter_dropouts_and_double_boxes(seed):
    random, scene = np.random.default_rng(seed), Scene()
    truth_px = np.array([(x, y) for x in range(60, 600, 90) for y in (100, 240, 380)])
    picks = []
    for _ in range(40):
        seen_px = truth_px[random.random(len(truth_px)) < 0.75]
        seen_px = np.concatenate([seen_px, seen_px[random.random(len(seen_px)) < 0.05]])
        picks += scene.harvest(1, *(seen_px + random.normal(0, 4, seen_px.shape)))
    nearest = [np.linalg.norm(truth_px - pick.position[:2], axis=1).argmin() for pick in picks]
    assert len(set(nearest)) == len(nearest) >= len(truth_px) - 1


def test_a_fruit_that_a_twig_cuts_into_two_boxes_gets_one_pick():
    scene = Scene()
    for frame in range(6):
        scene.show([(80, 180, 120, 198), (80, 202, 120, 220)], frame / 5)
        scene.pick_all()
    assert sum(scene.picker.picks.values()) == 1 == sum(scene.picker.tally().classes.values())


@pytest.mark.parametrize("options", [{}, IN_MM])
def test_the_place_of_an_earlier_runs_unknown_pick_is_left(options):
    position, unit = ((500, 220, 40), "mm") if options else ((100, 200, 0), "px")
    scene = Scene(options, LEAVES, RunStart(earlier_unknown=[Pick(9, "ripe", position, unit, 0)]))
    (pick,) = scene.harvest(6, (105, 200), (400, 300))
    assert pick.fruit == 2 and "earlier run" in scene.fruit[0].reason


class TestTheCheckAfterAPick:
    COMPANY = ((500, 100), (450, 380))

    def picked(self, outcome, **options):
        scene = Scene(IN_MM | {f"policy.{key}": value for key, value in options.items()}, LEAVES)
        ripe = (0.95, 0, 0)
        assert len(scene.harvest(3, (100, 200), *self.COMPANY, outcome=outcome, ripe=ripe)) == 1
        return scene

    def test_a_fruit_that_is_missing_from_its_place_is_gone(self):
        scene = self.picked(Outcome.DONE)
        assert scene.picker.reports([1])[0].after is AfterPick.NOT_SEEN
        scene.harvest(5, *self.COMPANY, ripe=0)
        assert scene.picker.tally().after == {AfterPick.GONE: 1}

    def test_dark_frames_show_nothing_to_be_gone(self):
        scene = self.picked(Outcome.DONE)
        scene.harvest(5, *self.COMPANY, ripe=0, unfit="the frame is too dark")
        assert scene.picker.reports([1])[0].after is AfterPick.NOT_SEEN

    @pytest.mark.parametrize(
        ("outcome", "attempts", "retries"),
        [
            (Outcome.FAILED, 1, 0),
            (Outcome.FAILED, 2, 1),
            (Outcome.DONE, 3, 2),
            (Outcome.UNKNOWN, 2, 0),
        ],
    )
    def test_a_fruit_that_hangs_on_gets_the_tries_that_are_allowed(
        self, outcome, attempts, retries
    ):
        scene = self.picked(outcome, attempts=attempts)
        again = scene.harvest(20, (100, 200), *self.COMPANY, outcome=outcome, ripe=(0.95, 0, 0))
        assert [pick.fruit for pick in again] == [1] * retries
        assert (scene.fruit[0].after, scene.fruit[0].attempts) == (
            AfterPick.STILL_THERE,
            1 + retries,
        )

    def test_a_green_fruit_behind_a_picked_one_is_not_tried_and_renames_nothing(self):
        scene = self.picked(Outcome.DONE, attempts=2)
        assert scene.harvest(20, (103, 200), *self.COMPANY, ripe=0) == []
        (report,) = scene.picker.reports([1])
        assert (report.label, report.after) == ("ripe", AfterPick.GONE)

    @pytest.mark.parametrize(("senses", "picks"), [(False, 0), (True, 1)])
    def test_a_fruit_that_depth_shows_behind_a_picked_one_has_its_own_number(self, senses, picks):
        options = IN_MM | {"policy.done_means_gone": senses}
        scene, ripe = Scene(options, LEAVES), (0.95, 0, 0)
        scene.harvest(3, (320, 240), *self.COMPANY, ripe=ripe, depths_mm=500)
        behind = {"depths_mm": (580, 500, 500), "size_px": (35, 40, 40), "ripe": ripe}
        assert len(scene.harvest(8, (322, 240), *self.COMPANY, **behind)) == picks
        assert scene.fruit[0].number == 4


def test_fruit_are_chosen_by_size():
    scene = Scene(IN_MM | {"policy.fruit_mm": (45, 60)})
    (pick,) = scene.harvest(5, (220, 240), (320, 240), (420, 240), size_px=(40, 50, 70))
    assert pick.diameter_mm == pytest.approx(50, abs=0.5)
    assert [one.reason for one in scene.fruit] == [
        "it is too small",
        "it is ripe",
        "it is too large",
    ]


def test_the_platform_is_held_while_fruit_wait_and_let_go_once_they_are_checked():
    scene, signals = Scene(IN_MM, LEAVES), []
    for frame in range(16):
        scene.look(*[(100, 200)][: frame < 7])
        if frame == 4:
            pick = scene.picker.next_pick(scene.time_s)
        if frame == 6:
            scene.picker.report(PickResult(pick.fruit, Outcome.DONE))
        signals.append(scene.picker.may_drive_on())
    assert signals == [False] * 10 + [True] * 6


def test_reach_is_asked_anew_while_the_platform_moves():
    scene = Scene(IN_MM, start=RunStart(live=True))
    for frame in range(8):
        scene.look((100 + 30 * frame, 200))
    assert not scene.picker.has_pick and list(scene.picker.scheduler.worth_stopping()) == [(1, 0)]
    assert not scene.picker.may_drive_on()


def test_a_fruit_that_may_have_been_knocked_aside_is_not_reported_as_gone():
    scene, company = Scene(rgb=LEAVES), ((500, 100), (450, 380))
    scene.harvest(3, (100, 200), *company, outcome=Outcome.FAILED)
    scene.harvest(8, (200, 200), *company)
    assert scene.picker.reports([1])[0].after is AfterPick.NOT_SEEN


def test_a_fruit_that_the_arms_own_kinematics_refuse_is_out_of_reach_and_holds_nothing_up():
    scene = Scene(IN_MM, LEAVES)
    for _ in range(8):
        scene.look((100, 200))
        assert scene.picker.next_pick(scene.time_s, [0], unreachable=[(1, 0)]) is None
        drive_on = scene.picker.may_drive_on([(1, 0)])
    assert drive_on and scene.picker.reports([1])[0].waits_for == "it is out of reach"


def even_row(scene, travels_px, apart_px=110, lost=(), hidden=(), **fields):
    """Each pick's place in the row. Frames in `lost` never come; `hidden` has frames and places."""
    picked, last = [], -1
    for frame, travel_px in enumerate(travels_px):
        if frame not in lost:
            xs = [travel_px - apart_px * i for i in range(12) if (frame, i) not in hidden]
            seen = [(x, 200) for x in xs if 20 <= x <= 620]
            after_s = 0.2 * (frame - last)
            picks = scene.harvest(1, *seen, outcome=Outcome.FAILED, after_s=after_s, **fields)
            picked += [round((travel_px - pick.position[0]) / apart_px) for pick in picks]
            last = frame
    return sorted(picked)


@pytest.mark.parametrize("step_px", [18, 22])
def test_an_even_row_on_a_belt_is_tried_once_across_a_gap(step_px):
    picked = even_row(Scene(rgb=LEAVES), 30 + step_px * np.arange(36), lost=range(15, 20))
    assert len(set(picked)) == len(picked) >= 5


def test_one_missed_box_does_not_slip_an_even_row_by_a_place():
    picked = even_row(Scene(), 30 + 30 * np.arange(22), hidden=[(11, 0)], depths_mm=900)
    assert len(set(picked)) == len(picked) >= 5


@pytest.mark.parametrize("rgb", [None, LEAVES])
def test_an_even_row_that_stops_at_once_is_not_taken_to_go_on(rgb):
    steps_px = [0, 0, 0, 20, 40, 60, 80, 90, 90] + [0] * 10
    picked = even_row(Scene(rgb=rgb), 130 + np.cumsum(steps_px))
    assert len(set(picked)) == len(picked) >= 3
