"""The loop of `ripeline run`: the only part of the line that reads a clock or touches the arm."""

import contextlib
import logging
import time
from collections import Counter
from dataclasses import dataclass, replace

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ripeline.edge.errors import InputError, JobError
from ripeline.edge.geometry.plane import PlaneLocator
from ripeline.edge.harvest.observation import Observer
from ripeline.edge.harvest.picker import Dispatch, Picker
from ripeline.edge.harvest.policy import Action, Policy
from ripeline.edge.names import class_index
from ripeline.edge.perception.perceiver import Perceiver
from ripeline.edge.rig.tables import PolicyTable, Rig
from ripeline.edge.sources.frame import Frame, Source
from ripeline.edge.sources.opening import open_source
from ripeline.firmware_bridge.arm import Arm, Outcome
from ripeline.firmware_bridge.connect import open_arm

log = logging.getLogger(__name__)

# How long a recording is held still for one pick to end, or for the arm to come back.
_ARM_PATIENCE_S = 120


@dataclass(frozen=True)
class Summary:
    frames: int
    fruit: dict[str, int]  # by likeliest class
    picks: dict[str, int]  # by outcome
    decisions: dict[str, int]  # each fruit's last, by action
    reasons: dict[str, int]
    not_sent: dict[str, int]  # fruit worth picking, by what held them back
    skipped: list[str]
    interrupted: bool


def run_rig(rig: Rig, allow_motion: bool = False) -> Summary:
    """Pick until the source ends or Ctrl-C is pressed."""
    if rig.camera.source is None or rig.models.detector is None:
        raise InputError(
            "Give a source and a detector, as --source and --detector or in a rig file."
        )
    source = open_source(rig.camera.source, rig.camera.sequence)
    perceiver = Perceiver.load(
        rig.models.detector,
        rig.models.classifier,
        min_score=rig.models.min_score,
        fruit_px=rig.camera.fruit_px,
    )
    policy = make_policy(rig.policy, perceiver, source.sequence)
    locator = PlaneLocator(rig.geometry) if rig.geometry else None
    dispatch = Dispatch("mm" if locator else "px", rig.arm.workspace, rig.policy.max_age_s)
    arm = None
    if rig.arm.port:
        arm = open_arm(rig.arm, unit=dispatch.unit, may_move=source.live or allow_motion)
    with contextlib.closing(arm) if arm else contextlib.nullcontext():
        dispatch = replace(dispatch, earlier_unknown=arm.earlier_unknown if arm else ())
        picker = Picker(policy, dispatch, single_look=not source.sequence)
        run = _Run(source, Observer(perceiver, locator, source.sequence), picker, arm)
        with contextlib.suppress(KeyboardInterrupt):
            run.to_the_end()
    return run.summary()


def make_policy(table: PolicyTable, perceiver: Perceiver, sequence: bool) -> Policy:
    pick_ids = tuple(sorted({class_index(name, perceiver.classes) for name in table.pick}))
    if not pick_ids:
        log.info("No --pick class is given, so fruit are only counted.")
    threshold = table.threshold or perceiver.card.thresholds.pick
    return Policy(perceiver.classes, pick_ids, threshold, table.looks if sequence else 1)


class _Run:
    def __init__(self, source: Source, observer: Observer, picker: Picker, arm: Arm | None) -> None:
        self._source = source
        self._observer = observer
        self._picker = picker
        self._arm = arm
        self._frames = 0
        self._finished = False

    def to_the_end(self) -> None:
        frames = tqdm(self._source, "Running", self._source.length, unit="frame", disable=None)
        with frames, logging_redirect_tqdm([logging.getLogger("ripeline")]):
            for frame in frames:
                self._picker.observe(self._observer.observe(frame))
                self._frames += 1
                if self._arm:
                    self._dispatch(self._arm, frame)
        self._finished = True

    def _dispatch(self, arm: Arm, frame: Frame) -> None:
        """A live camera never waits for the arm. A recording can, so it loses no pick."""
        live = self._source.live
        if not live and self._picker.has_pick:
            self._wait_for(arm)
        while arm.ready:
            now_s = time.monotonic() if live else frame.time_s
            pick = self._picker.next_pick(now_s)
            if pick is None:
                break
            arm.submit(replace(pick, expires_at_s=pick.expires_at_s - now_s + time.monotonic()))
            if not live:
                self._wait_for(arm)
        self._collect_results()

    def _wait_for(self, arm: Arm) -> None:
        if not arm.wait(_ARM_PATIENCE_S):
            raise JobError(
                f"The arm was not ready for {_ARM_PATIENCE_S} s: {arm.problem or 'it is busy'}."
            )

    def _collect_results(self) -> None:
        for result in self._arm.results() if self._arm else ():
            self._picker.report(result)
            level = logging.INFO if result.outcome is Outcome.DONE else logging.WARNING
            reason = f" ({result.reason})" if result.reason else ""
            log.log(level, "Fruit %d: %s%s", result.fruit, result.outcome.value, reason)

    def summary(self) -> Summary:
        self._collect_results()
        tally = self._picker.tally()
        actions, reasons = Counter[Action](), Counter[str]()
        for decision, count in tally.decisions.most_common():
            actions[decision.action] += count
            reasons[f"{decision.action.value}: {decision.reason}"] += count
        return Summary(
            frames=self._frames,
            fruit={name: tally.fruit[name] for name in self._picker.policy.classes},
            picks={outcome.value: self._picker.picks[outcome] for outcome in Outcome},
            decisions={action.value: actions[action] for action in Action},
            reasons=dict(reasons),
            not_sent=dict(tally.waiting),
            skipped=self._source.skipped,
            interrupted=not self._finished,
        )
