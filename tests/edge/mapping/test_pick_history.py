"""Runs that follow one another on one arm, with nothing in common but the disk."""

import contextlib
import os
import re
import shutil
import sqlite3
import time

import numpy as np
import pytest
from PIL import Image

from ripeline.core.errors import InputError, JobError
from ripeline.edge.geometry.lens import Lens
from ripeline.edge.mapping.pick_history import FILE_NAME, PickHistory
from ripeline.edge.picking.picker import RunStart
from ripeline.edge.rig.reading import load_rig
from ripeline.edge.runtime.run import run_rig
from ripeline.firmware_bridge.arm import Outcome, PickResult
from ripeline.firmware_bridge.sim.arm import Behaviour, SimulatedArm
from ripeline.firmware_bridge.sim.terminal import serve
from ripeline.simulate import rigging, robot
from ripeline.simulate.box_feed import BoxFeed
from ripeline.simulate.rendering.camera import Stage
from ripeline.simulate.rendering.shapes import Billboard
from ripeline.simulate.scenes.orchard import plant_orchard

BOX_PX = np.array([10.0, 10, 70, 70])
QUICK = Behaviour(speed_mm_per_s=1e6, grip_s=0)
GEOMETRY = {"geometry.fov_deg": 70, "geometry.camera_mm": (0, 0, 0), "geometry.fruit_mm": 55}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Frames of a scene, of the same a step on in other light, and of its fruit on other trees."""
    here, elsewhere = plant_orchard(21, ripe=3), plant_orchard(22, ripe=3)
    leaves = [
        s for s in elsewhere.stage.shapes if isinstance(s, Billboard) and s.corner_mm[0] > 620
    ]
    twin = Stage([*leaves, *(apple.ball for apple in here.fruit)])
    folders = {}
    shadows = np.random.default_rng(0).uniform(0.3, 1, (30, 40)).repeat(16, 0).repeat(16, 1)
    for name, stage, start_mm, light in (
        ("first", here.stage, 120, 1),
        ("again", here.stage, 150, 0.8),
        ("dappled", here.stage, 120, shadows[..., None]),
        ("other", twin, 120, 1),
    ):
        at = robot.Conditions(start_mm=start_mm).world_from_arm(0) @ robot.ARM_FROM_CAMERA
        picture = Image.fromarray((robot.CAMERAS.left.render(stage, at).rgb * light).astype("u1"))
        folders[name] = tmp_path_factory.mktemp(name)
        for number in range(4):
            picture.save(folders[name] / f"{number}.jpg", quality=95)
    return folders


def picks(source, port, forget=False):
    keys = {"camera.source": str(source), "camera.sequence": True, "policy.pick": ["ripe"]}
    rig = rigging.with_models(load_rig(None, keys | {"arm.port": port}))
    return run_rig(rig, forget=forget).picks["done"]


def test_a_restart_repeats_no_pick_but_a_new_scene_at_the_same_coordinates_is_picked(scenes):
    with serve(SimulatedArm(QUICK).step) as port:
        first = picks(scenes["first"], port)
        assert first >= 2
        assert picks(scenes["again"], port) == 0
        assert picks(scenes["first"] / "0.jpg", port) == 0
        assert picks(scenes["other"], port) >= first
        assert picks(scenes["first"], port) == 0
        assert picks(scenes["first"], port, forget=True) == first
    with serve(SimulatedArm(QUICK).step) as another_arm:
        assert picks(scenes["first"], another_arm) == first


def test_a_restart_in_the_same_spot_under_other_shadows_repeats_no_pick(scenes):
    with serve(SimulatedArm(QUICK).step) as port:
        assert picks(scenes["first"], port) >= 2
        assert picks(scenes["dappled"], port) == 0


class Run(BoxFeed):
    """Picks the fruit in BOX_PX before a bare background, as far as the history allows."""

    def __init__(self, *folders, forget=False, remember_s=60):
        folders = [(folder, "") for folder in folders]
        self.history = PickHistory(folders, [], Lens.nominal, remember_s, forget)
        super().__init__(start=RunStart(earlier_map=self.history.earlier))

    def send(self, *xyxy_px):
        for frame in range(4):
            self.show(xyxy_px or BOX_PX, frame / 5)
        picks = list(iter(lambda: self.picker.next_pick(self.time_s), None))
        self.save()
        return picks

    def save(self):
        self.history.save(self.picker.map, {}, sync=bool(self.picker.tally().decisions))


def test_a_pick_is_on_the_disk_before_it_ends_and_a_refused_one_is_taken_back(tmp_path):
    (pick,) = (run := Run(tmp_path / "a")).send()
    shutil.copytree(tmp_path / "a", tmp_path / "crashed")
    assert Run(tmp_path / "crashed").send() == []
    run.picker.report(PickResult(pick.fruit, Outcome.REFUSED))
    run.save()
    run.history.close()
    assert len(Run(tmp_path / "a").send()) == 1


def test_each_arm_keeps_the_whole_history(tmp_path):
    Run(tmp_path / "a", tmp_path / "b").send()
    assert Run(tmp_path / "b").send() == [] == Run(tmp_path / "c", tmp_path / "a").send()


def test_the_log_counts_each_tried_fruit_once_however_many_runs_saw_it(tmp_path, caplog):
    caplog.set_level("INFO", "ripeline")
    for count in (1, 1, 2, 2):
        Run(tmp_path).send(*[BOX_PX, BOX_PX + 300][:count])
    Run(tmp_path)
    assert re.findall(r"tried (\d+) fruit", caplog.text) == ["1", "1", "2", "2"]


@pytest.mark.parametrize(
    ("wall_s", "uptime_s", "picks"),
    [(86400, 5000 + 30, 0), (-86400, 5000 + 30, 0), (0, 5000 + 61, 1), (86400, 30, 0), (0, 61, 1)],
)
def test_picks_expire_by_time_that_has_surely_passed(
    tmp_path, monkeypatch, wall_s, uptime_s, picks
):
    monkeypatch.setattr(time, "monotonic", lambda: 5000.0)
    Run(tmp_path).send()
    now_s = time.time()
    monkeypatch.setattr(time, "time", lambda: now_s + wall_s)
    monkeypatch.setattr(time, "monotonic", lambda: float(uptime_s))
    assert len(Run(tmp_path).send()) == picks


@pytest.mark.parametrize("kept_bytes", [0, 100, 5000])
def test_a_damaged_history_stops_the_run_until_it_is_forgotten(tmp_path, kept_bytes):
    (run := Run(tmp_path)).send()
    run.history.close()
    os.truncate(tmp_path / FILE_NAME, kept_bytes)
    with pytest.raises(InputError, match="--forget"):
        Run(tmp_path)
    assert len(Run(tmp_path, forget=True).send()) == 1


def test_a_history_that_cannot_be_written_stops_the_pick(tmp_path):
    run = Run(tmp_path / "folder")
    (tmp_path / "folder").write_text("a file")
    with pytest.raises(JobError, match="No pick is sent"):
        run.send()


def walk(folder, fruit_mm, path_mm):
    """Returns the map that the run began with, and its picks."""
    history = PickHistory([(folder, "")], [], Lens.nominal, 60)
    feed, picks = BoxFeed(GEOMETRY, start=RunStart(earlier_map=history.earlier)), []
    for y_mm in path_mm:
        arm_mm = fruit_mm - (0, y_mm, 0)
        feed.show_balls(arm_mm[np.abs(arm_mm[:, 1]) < 0.64 * arm_mm[:, 0]], 55, feed.time_s + 0.2)
        picks += feed.pick_all(Outcome.FAILED)
        history.save(feed.picker.map, {}, sync=bool(picks))
    history.close()
    return history.earlier, picks


def test_every_keyframe_keeps_its_sightings_from_run_to_run(tmp_path):
    fruit_mm = np.array([(550 + 30 * i, 110 * i, 150 * np.sin(2 * i)) for i in range(8)])
    assert len(walk(tmp_path, fruit_mm, range(-200, 1000, 50))[1]) == 8
    for path_mm in (range(950, 400, -50), ()):
        earlier, picks = walk(tmp_path, fruit_mm, path_mm)
        assert picks == [] and len(earlier.tracks) == 8
        seen = earlier.sightings
        assert np.bincount(seen["fruit"], minlength=8).min() >= 2
        last_depths_mm = earlier.tracks["point_mm"][seen["fruit"], 2]
        assert seen["point_mm"][:, 2] == pytest.approx(last_depths_mm, abs=10)


def test_a_history_of_version_2_still_protects_its_fruit(tmp_path):
    (run := Run(tmp_path)).send()
    run.history.close()
    with contextlib.closing(sqlite3.connect(tmp_path / FILE_NAME)) as file:
        file.executescript("DROP TABLE sightings; PRAGMA user_version = 2;")
    assert Run(tmp_path).send() == [] == Run(tmp_path).send()


def test_many_single_pictures_do_not_crowd_out_a_tried_fruit(tmp_path):
    fruit_mm = np.array([(600, 0, 0), (650, -150, 170), (560, 140, -160), (480, 200, 100)])
    counts = []
    for shown, frames in ((3, 1), (3, 70), (4, 1), (3, 2), (4, 1)):
        history = PickHistory([(tmp_path, "")], [], Lens.nominal, 60)
        feed, picks = BoxFeed(GEOMETRY, start=RunStart(False, earlier_map=history.earlier)), []
        for frame in range(frames):
            feed.show_balls(fruit_mm[:shown], 55, frame / 5)
            picks += feed.pick_all(Outcome.FAILED)
            history.save(feed.picker.map, {}, sync=bool(picks))
        history.close()
        counts.append(len(picks))
    assert counts == [3, 0, 1, 0, 0]
