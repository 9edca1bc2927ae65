import time

import numpy as np

import ripeline
from ripeline.edge.rig.reading import load_rig
from ripeline.edge.runtime.frame_skipping import FrameSkipper
from ripeline.edge.runtime.run import run_rig
from ripeline.simulate.scenes.discs import foliage, scattered_fruit, with_fruit
from ripeline.simulate.video import write_video

ROW = foliage(1200, 360)


def looks(frames, live=False):
    glancer, random = FrameSkipper(3, live), np.random.default_rng(0)
    noisy = (rgb + random.integers(0, 8, rgb.shape, np.uint8) for rgb in frames)
    return [index for index, rgb in enumerate(noisy) if glancer.should_process(rgb, index / 30)]


def test_a_slow_pan_is_processed_less_and_less_often():
    looked = looks(ROW[:, x : x + 640] for x in range(60))
    assert looked[:4] == [0, 1, 2, 3] and np.diff(looked).max() == 8 and len(looked) < 16


def test_a_quick_pan_is_processed_in_every_frame():
    assert looks(ROW[:, x : x + 640] for x in range(0, 400, 20)) == list(range(20))


def test_a_small_fruit_that_appears_gets_its_looks_at_once():
    before = ROW[:, :640]
    looked = looks([before] * 40 + [with_fruit(before, [(300, 200, 6, "ripe")])] * 10)
    assert {40, 41, 42, 43} <= set(looked) and 39 not in looked


def test_the_same_fruit_are_counted_and_picked_as_with_every_frame(tmp_path, blob_detector):
    row = with_fruit(
        foliage(420, 128), [(x + 30, *rest) for x, *rest in scattered_fruit(330, 128, 10)]
    )
    video = write_video(tmp_path / "slow.mp4", [row[:, x : x + 320] for x in range(100)], rate=30)
    options = {"camera.source": str(video), "models.detector": str(blob_detector)}
    options |= {"policy.pick": ["ripe"], "arm.port": "sim"}
    glanced, whole = (
        run_rig(load_rig(None, options | {"camera.every_frame": every})) for every in (False, True)
    )
    assert (glanced.fruit, glanced.picks) == (whole.fruit, whole.picks)
    assert (glanced.picks["done"], glanced.frames, whole.looked_at) == (5, 100, 100)
    assert glanced.looked_at < 30


def test_a_live_camera_skips_frames_only_while_it_stands_still():
    assert looks((ROW[:, x : x + 640] for x in range(30)), live=True) == list(range(30))
    assert len(looks([ROW[:, :640]] * 60, live=True)) < 16


def test_a_live_run_rests_between_picks_and_aims_by_the_newest_frame(blob_detector):
    empty = foliage(256, 128)
    shown_s, picks, told = [], [], []

    class Camera(ripeline.Source):
        live = True

        def __iter__(self):
            for index in range(120):
                hangs = index >= 60 and not picks
                time.sleep(0.01)
                shown_s.append(time.monotonic())
                rgb = with_fruit(empty, [(70, 64, 12, "ripe")]) if hangs else empty
                yield ripeline.Frame(rgb, shown_s[-1])

    class Hand(ripeline.SimpleArm):
        simulated = True

        def take(self, pick):
            picks.append(pick)

        def tell_platform(self, drive_on):
            told.append(drive_on)

    summary = ripeline.run(source=Camera(), detector=blob_detector, pick="ripe", arm=Hand())
    (pick,) = picks
    assert pick.frame_time_s in shown_s[60:64]
    assert summary.looked_at < 105 and len(told) >= 120
