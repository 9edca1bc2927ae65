"""The loop of `ripeline run`, which connects the source, the picker and the arms."""

import contextlib
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ripeline.core.errors import JobError
from ripeline.core.stopping import check_stop
from ripeline.core.watchdog import report_alive
from ripeline.edge.geometry.frame_correction import corrected_frame
from ripeline.edge.mapping.observation import Observation
from ripeline.edge.mapping.observer import Observer
from ripeline.edge.mapping.pick_history import PickHistory
from ripeline.edge.picking.listener import Witness
from ripeline.edge.picking.picker import Picker
from ripeline.edge.picking.reports import FruitReport
from ripeline.edge.picking.target import Action, AfterPick
from ripeline.edge.rig.tables import Rig
from ripeline.edge.runtime.arms import Arms
from ripeline.edge.runtime.frame_intake import FrameIntake, PoseUnitCheck
from ripeline.edge.runtime.frame_skipping import FrameSkipper
from ripeline.edge.sources.frame import Frame, Source
from ripeline.firmware_bridge.arm import Arm, Outcome
from ripeline.firmware_bridge.link import ONLY_WRITTEN

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    frames: int
    looked_at: int  # the others showed nothing new
    fruit: dict[str, int]  # by likeliest class
    traits: dict[str, dict[str, int]]  # the same for each further classifier or head
    picks: dict[str, int]  # by outcome
    after_picks: dict[str, int]  # fruit that were sent, by what was seen at their place afterwards
    stopped_arms: dict[int, str]  # why, by the arm's number from 1
    decisions: dict[str, int]  # each fruit's last, by action
    reasons: dict[str, int]
    not_sent: dict[str, int]  # fruit worth picking, by what held them back
    skipped: list[str]
    interrupted: bool  # a stop cut a recording short; for a camera it is the usual end
    errors: list[str] = field(default_factory=list)  # of witnesses, the log and the tracks file


class Simulation(Source, Protocol):
    """A source that simulates a world, with its own clock, which the arm acts on."""

    def now_s(self) -> float: ...

    def attach(self, arm: Arm, index: int) -> Arm:
        """That arm of the rig, on the world's clock."""

    def watch(self, frame: Frame, fruit: Sequence[FruitReport]) -> None:
        """Receives the decisions about each frame."""


class Loop:
    def __init__(
        self,
        rig: Rig,
        source: Source,
        observer: Observer,
        picker: Picker,
        arms: Arms,
        history: PickHistory | None,
        simulation: Simulation | None,
        witnesses: Sequence[Witness],
    ) -> None:
        self._rig = rig
        self._source = source
        self._observer = observer
        self._picker = picker
        self._arms = arms
        self._history = history
        self._simulation = simulation
        self._witnesses = witnesses
        self._clock = simulation.now_s if simulation else time.monotonic
        # A live world never waits for the arm. A recording can, so it loses no pick.
        self._source_can_pause = not (source.live or simulation)
        self._at_rest_since_s = -math.inf
        self._arm_pose_unknown = False
        every_frame = rig.camera.every_frame or rig.record.tracks is not None
        skips_frames = source.sequence and not (every_frame or simulation)
        self._skipper = FrameSkipper(rig.policy.looks, source.live) if skips_frames else None
        self._has_work = False  # whether fruit are waiting, or a pick is under way or unchecked
        self._intake = FrameIntake(source.live and not simulation, rig.unit == "mm")
        self._pose_unit = PoseUnitCheck()
        self._frames = self._processed = 0
        self._finished = False

    def run(self) -> Summary:
        frames = iter(self._source)  # kept alive, because closing it waits for the camera
        try:
            with contextlib.suppress(KeyboardInterrupt):
                self._run_to_end(frames)
        finally:
            self._arms.close()  # before all else, however the run ended
            self._collect_results()
            self._save_history(sync=False)
        return self._summary()

    def _run_to_end(self, captured: Iterator[Frame]) -> None:
        frames = tqdm(captured, "Running", self._source.length, unit="frame", disable=None)
        with frames, logging_redirect_tqdm([logging.getLogger("ripeline")]):
            for given in frames:
                check_stop()
                self._frames += 1
                self._collect_results()
                frame = self._intake.accept(given, self._frames)
                if frame and self._should_process(frame):
                    self._processed += 1
                    self._process(frame)
                report_alive()
        self._finished = True

    def _should_process(self, frame: Frame) -> bool:
        if not self._skipper:
            return True
        if self._source.live and (self._has_work or self._arms.has_problem):
            self._skipper.start_over()
            return True
        is_last = self._frames == self._source.length
        if self._skipper.should_process(frame.rgb, frame.time_s, is_last):
            return True
        if self._source.live and self._arms:
            self._arms.tell_platform(True)  # the camera works, and shows what it showed
        return False

    def _process(self, captured: Frame) -> None:
        frame = corrected_frame(captured, self._rig.stereo, self._rig.colour)
        arm_was_moving = not self._source_can_pause and frame.time_s < self._at_rest_since_s
        if self._observer.locator.needs_arm_at_rest(frame):
            if self._arm_pose_unknown and not self._source_can_pause:
                raise JobError(
                    "A pick did not end well, so it is not known where the camera on the arm is. "
                    "Bring the arm back to `look_from_mm`, and run again."
                )
            if arm_was_moving or self._arms.has_problem:
                self._has_work = True
                self._arms.tell_platform(False)
                return
        observation = self._observer.observe(frame, self._travel_mm(frame))
        self._pose_unit.check(observation, self._picker.map.odometry.depth_mm)
        keyframe = self._picker.map.keyframe
        fruit = self._picker.observe(observation)
        for witness in self._witnesses:
            witness.saw(captured, observation, fruit)
        if self._arms:
            self._dispatch(observation)
            unreachable = self._arms.unreachable(self._picker.scheduler.worth_stopping())
            drive_on = self._picker.may_drive_on(unreachable)
            self._has_work = self._picker.has_pick or not drive_on
            self._arms.tell_platform(drive_on)
        if self._picker.map.keyframe != keyframe:
            self._save_history(sync=False)
        if self._simulation:
            self._simulation.watch(frame, fruit)

    def _save_history(self, sync: bool) -> None:
        if self._history and self._picker.map.keyframe >= 0:
            self._history.save(self._picker.map, self._observer.front_end.index.places, sync)

    def _travel_mm(self, frame: Frame) -> np.ndarray | None:
        if self._source_can_pause or self._rig.motion.source != "odometry":
            return None
        return self._arms.travel_mm(frame.time_s)

    def _dispatch(self, observation: Observation) -> None:
        ready = self._arms.ready()
        gave_work = False
        while self._picker.has_pick:
            # After `ready` was read, so that no arm counts as ready before its result is handled.
            self._collect_results()
            if ready and self._send_next(ready, observation):
                gave_work = True
            elif not (self._source_can_pause and self._arms.wait_for_another(ready)):
                break
            ready = self._arms.ready()
        while gave_work and self._source_can_pause and self._arms.wait_for_another(ready):
            ready = self._arms.ready()
        self._collect_results()

    def _send_next(self, ready: list[int], observation: Observation) -> bool:
        check_stop()
        now_s = observation.time_s if self._source_can_pause else self._clock()
        aims_mm = self._picker.scheduler.aims(now_s) if self._arms.has_kinematics else {}
        unreachable = self._arms.unreachable(aims_mm)
        pick = self._picker.next_pick(now_s, ready, unreachable)
        for witness in self._witnesses:
            witness.could_not_reach(unreachable)
            witness.asked(now_s, ready, pick)
        if pick is None:
            return False
        self._save_history(sync=True)
        self._at_rest_since_s = math.inf
        if self._source_can_pause:
            pick = replace(pick, expires_at_s=self._clock() + self._rig.policy.max_age_s)
        self._arms.submit(pick)
        return True

    def _collect_results(self) -> None:
        for result in self._arms.results():
            self._picker.report(result)
            for witness in self._witnesses:
                witness.heard(result)
            self._at_rest_since_s = self._clock()
            self._arm_pose_unknown |= not result.at_rest
            self._save_history(sync=False)
            as_expected = result.outcome is Outcome.DONE or result.reason == ONLY_WRITTEN
            level = logging.INFO if as_expected else logging.WARNING
            reason = f" ({result.reason})" if result.reason else ""
            log.log(level, "Fruit %d: %s%s", result.fruit, result.outcome.value, reason)

    def _summary(self) -> Summary:
        tally, traits = self._picker.tally(), self._picker.policy.traits
        actions, reasons = Counter[Action](), Counter[str]()
        for decision, count in tally.decisions.most_common():
            actions[decision.action] += count
            reasons[f"{decision.action.value}: {decision.reason}"] += count
        return Summary(
            frames=self._frames,
            looked_at=self._processed,
            fruit=tally.by_class(traits[0].classes),
            traits={t.name: tally.by_class(t.classes, i) for i, t in enumerate(traits) if i},
            picks={outcome.value: self._picker.picks[outcome] for outcome in Outcome},
            after_picks={after.value: tally.after[after] for after in AfterPick},
            stopped_arms={index + 1: why for index, why in self._arms.stopped.items()},
            decisions={action.value: actions[action] for action in Action},
            reasons=dict(reasons),
            not_sent=dict(tally.waiting),
            skipped=self._source.skipped,
            interrupted=not (self._finished or self._source.live),
        )
