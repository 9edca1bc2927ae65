"""Tracking, deciding and dispatching as one pure state machine, which is handed time and events.

Deciding and dispatching are apart: a fruit worth picking still waits while it is out of reach, its
position is stale or too uncertain, or the arm is busy.
"""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.geometry.motion import Aim, Platform, Whereabouts
from ripeline.edge.geometry.ranging import UNKNOWN_MM
from ripeline.edge.geometry.settings import MotionTable
from ripeline.edge.harvest.observation import Observation
from ripeline.edge.harvest.policy import Action, Decision, Maturity, Policy
from ripeline.edge.tracking.fruit import Fruit
from ripeline.edge.tracking.tracker import Tracker
from ripeline.firmware_bridge.arm import Outcome, Pick, PickResult
from ripeline.firmware_bridge.settings import Workspace

_MAX_REFUSALS = 3
_SAME_SPOT_MM = 40
# In fruit sizes. Two fruit that touch are one size apart.
_SAME_FRUIT_SIZES = 0.7
_USUAL_TOLERANCE_SIZES = 1 / 3
_MAX_TRIED_PLACES = 10_000
_MOVING_MM_PER_S = 10
_TRIED_EARLIER = Decision(Action.LEAVE, "an earlier run tried it")
_UNSEEN = Decision(Action.LOOK_AGAIN, "not seen yet")


@dataclass(frozen=True)
class Dispatch:
    unit: Literal["mm", "px"] = "px"
    workspace: Workspace | None = None
    max_age_s: float = 2.0
    earlier_unknown: Sequence[Pick] = ()  # of runs that ended with a pick in flight
    motion: MotionTable = field(default_factory=MotionTable)
    tolerance_mm: float | None = None  # by default, a third of the fruit's size


@dataclass(eq=False)
class Case:
    """What is known and was done about one fruit."""

    fruit: Fruit
    maturity: Maturity
    decision: Decision = _UNSEEN
    xyxy_px: np.ndarray = field(default_factory=lambda: np.zeros(4))  # in its latest frame
    position: tuple[float, float, float] = (0, 0, 0)
    whereabouts: Whereabouts = field(default_factory=Whereabouts)
    diameter_mm: float = 0.0
    tried_earlier: bool = False
    sent: bool = False  # for good, unless the arm says that it never started
    outcome: Outcome | None = None
    refusals: int = 0
    waits_for: str = ""  # why a fruit worth picking has not been sent


@dataclass
class Tally:
    fruit: Counter[str] = field(default_factory=Counter)  # by likeliest class
    decisions: Counter[Decision] = field(default_factory=Counter)
    waiting: Counter[str] = field(default_factory=Counter)


class Picker:
    """`single_look` is for unrelated photos, where no second look will come."""

    def __init__(self, policy: Policy, dispatch: Dispatch, single_look: bool = False) -> None:
        self.policy = policy
        self.dispatch = dispatch
        self.picks: Counter[Outcome] = Counter()
        self._single_look = single_look
        self._tracker = Tracker()
        self._cases: dict[int, Case] = {}
        self._closed = Tally()
        self._queue: list[Case] = []
        self._seen_at_s = -math.inf
        self._unfit = ""
        self._platform = Platform(MotionTable(source="still") if single_look else dispatch.motion)
        self._placed: set[Case] = set()  # those with a position in the newest frame
        self._tried: deque[tuple[int, np.ndarray]] = deque(maxlen=_MAX_TRIED_PLACES)

    def observe(self, observation: Observation) -> list[Case]:
        """Take in one frame. Returns the fruit in it, each with its decision."""
        found = observation.sightings.found
        tracked = self._tracker.update(
            found, observation.view, observation.frame_px, observation.time_s
        )
        for fruit in tracked.gone:
            self._count(self._cases.pop(fruit.number), self._closed)
        self._unfit = observation.unfit
        clear = tracked.clear & (not self._unfit)
        seen: dict[int, Case] = {}
        for index, one in enumerate(tracked.fruit):
            if one is None:
                continue
            if one.number not in self._cases:
                self._cases[one.number] = Case(one, Maturity(len(self.policy.classes)))
            case = self._cases[one.number]
            case.maturity.add(observation.sightings.probabilities[index], clear[index])
            case.xyxy_px = found.xyxy_px[index]
            case.position = tuple(observation.positions[index].tolist())
            case.tried_earlier |= _lies_on(case.xyxy_px, observation.tried_px)
            seen[index] = case
        if self.dispatch.unit == "mm":
            self._place({i: case for i, case in seen.items() if clear[i]}, observation)
        for index, case in seen.items():
            if not case.sent:
                case.decision = self._decide(case)
                case.waits_for = self._obstacle(case, clear[index], observation.time_s)
                ripe = case.decision.action is Action.PICK or case.decision == _TRIED_EARLIER
                case.fruit.wanted |= ripe
        # Only the newest frame's fruit are offered, so a position always comes from a fresh look.
        self._queue = [
            case
            for case in reversed(seen.values())
            if case.decision.action is Action.PICK and not (case.sent or case.waits_for)
        ]
        if self._platform.speed_mm_per_s > _MOVING_MM_PER_S:  # those about to pass go first
            heading = self._platform.velocity_mm_per_s
            self._queue.sort(key=lambda case: -math.fsum(heading * case.position))
        self._seen_at_s = observation.time_s
        return list(seen.values())

    def case(self, fruit: int) -> Case:
        return self._cases[fruit]

    @property
    def has_pick(self) -> bool:
        return bool(self._queue)

    def next_pick(self, now_s: float) -> Pick | None:
        """The surest fruit that can go now, on the frames' clock. It counts as sent from here."""
        expires_at_s = self._seen_at_s + self.dispatch.max_age_s
        if now_s >= expires_at_s:
            for case in self._queue:
                case.waits_for = "its position is stale"
            self._queue.clear()
        while self._queue:
            case = self._queue.pop()
            case.decision = self._decide(case)  # a pick since the frame may have been at its place
            case.waits_for = self._obstacle(case, True, now_s)
            if case.decision.action is Action.PICK and not case.waits_for:
                return self._send(case, now_s, expires_at_s)
        return None

    def report(self, result: PickResult) -> None:
        self.picks[result.outcome] += 1
        if case := self._cases.get(result.fruit):
            case.outcome = result.outcome
            if result.outcome is Outcome.REFUSED:
                case.refusals += 1
                case.sent = case.refusals >= _MAX_REFUSALS
        if result.outcome is Outcome.REFUSED:
            kept = (tried for tried in self._tried if tried[0] != result.fruit)
            self._tried = deque(kept, maxlen=_MAX_TRIED_PLACES)

    def tally(self) -> Tally:
        closed = self._closed
        tally = Tally(closed.fruit.copy(), closed.decisions.copy(), closed.waiting.copy())
        for case in self._cases.values():
            self._count(case, tally)
        return tally

    def _place(self, clear: dict[int, Case], observation: Observation) -> None:
        """Follow the platform, and add this look to where each fruit is on the ground."""
        count = len(observation.positions)
        errors_mm = np.zeros(count) if observation.errors_mm is None else observation.errors_mm
        ranged = {index: case for index, case in clear.items() if errors_mm[index] < UNKNOWN_MM}
        by_fruit_mm = [
            case.whereabouts.ground_mm - observation.positions[index]
            for index, case in ranged.items()
            if case in self._placed
        ]
        platform = self._platform
        platform.advance(observation.time_s, observation.travel_mm, by_fruit_mm)
        for index, case in ranged.items() if platform.known else ():
            if case not in self._placed:
                case.whereabouts.clear()
            ground_mm = observation.positions[index] + platform.travel_mm
            case.whereabouts.add(ground_mm, float(errors_mm[index]), platform.blur_mm)
            if observation.diameters_mm is not None:
                case.diameter_mm = float(observation.diameters_mm[index])
        self._placed = set(ranged.values()) if platform.known else set()

    def _send(self, case: Case, now_s: float, expires_at_s: float) -> Pick:
        case.sent = True
        position = case.position
        if self.dispatch.unit == "mm":
            aim = self._platform.aim(case.whereabouts, now_s)
            position = aim.position_mm
            if self._platform.speed_mm_per_s > _MOVING_MM_PER_S:  # a late start would miss
                slack_mm = math.sqrt(self._tolerance_mm(case) ** 2 - aim.error_mm**2)
                expires_at_s = min(expires_at_s, now_s + slack_mm / self._platform.speed_mm_per_s)
            if self._platform.keeps_count and not self._single_look:
                self._tried.append((case.fruit.number, case.whereabouts.ground_mm))
        label = self.policy.classes[self.policy.pick_class(case.maturity)]
        return Pick(case.fruit.number, label, position, self.dispatch.unit, expires_at_s)

    def _decide(self, case: Case) -> Decision:
        decision = self.policy.decide(case.maturity)
        if decision.action is Action.LOOK_AGAIN and self._unfit:
            return Decision(Action.LOOK_AGAIN, self._unfit)
        if decision.action is not Action.PICK:
            return decision
        if not (case.fruit.confirmed or self._single_look):
            return Decision(Action.LOOK_AGAIN, "not yet sure that it is a fruit")
        if case.fruit.only_in_fringe:
            return Decision(
                Action.LOOK_AGAIN, "it may have been tried before the camera lost its place"
            )
        if case.tried_earlier:
            return _TRIED_EARLIER
        twins = (self._cases.get(other.number) for other in case.fruit.may_be)
        if self._on_tried_ground(case) or any(
            twin is None or twin.sent or twin.tried_earlier for twin in twins
        ):
            return Decision(Action.LEAVE, "it may be a fruit that was tried already")
        radius = _SAME_SPOT_MM if self.dispatch.unit == "mm" else float(boxes.sizes(case.xyxy_px))
        if any(
            pick.unit == self.dispatch.unit and math.dist(pick.position, case.position) < radius
            for pick in self.dispatch.earlier_unknown
        ):
            return Decision(Action.LEAVE, "an earlier run may have tried it")
        return decision

    def _on_tried_ground(self, case: Case) -> bool:
        if not (self._tried and case.whereabouts.known):
            return False
        tried_mm = np.array([ground_mm for _, ground_mm in self._tried])
        nearest_mm = np.linalg.norm(tried_mm - case.whereabouts.ground_mm, axis=1).min()
        return bool(nearest_mm < (_SAME_FRUIT_SIZES * case.diameter_mm or _SAME_SPOT_MM))

    def _obstacle(self, case: Case, clear: bool, now_s: float) -> str:
        if case.decision.action is not Action.PICK:
            return ""
        if not clear:
            return self._unfit or case.waits_for or "the frame's edge cuts it"
        if self.dispatch.unit == "px":
            return ""
        if not self._platform.known:
            return "the controller reports no odometry"
        if case not in self._placed:
            return "its distance is unknown"
        return self._why_not_at(self._platform.aim(case.whereabouts, now_s), case)

    def _why_not_at(self, aim: Aim, case: Case) -> str:
        workspace = self.dispatch.workspace
        if workspace and not workspace.contains(aim.position_mm):
            return "it is out of reach"
        if aim.error_mm > self._tolerance_mm(case):
            return "its position is less sure than the gripper's tolerance"
        return ""

    def _tolerance_mm(self, case: Case) -> float:
        usual_mm = _USUAL_TOLERANCE_SIZES * (case.diameter_mm or _SAME_SPOT_MM)
        return self.dispatch.tolerance_mm or usual_mm

    def _count(self, case: Case, tally: Tally) -> None:
        if case.fruit.counted or self._single_look:
            tally.fruit[self.policy.classes[case.maturity.likeliest]] += 1
            tally.decisions[case.decision] += 1
            if case.waits_for and not case.sent:
                tally.waiting[case.waits_for] += 1


def _lies_on(xyxy_px: np.ndarray, others_px: np.ndarray) -> bool:
    apart_px = np.linalg.norm(boxes.centres(others_px) - boxes.centres(xyxy_px), axis=1)
    sizes_px = np.maximum(boxes.sizes(others_px), boxes.sizes(xyxy_px))
    return bool((apart_px < _SAME_FRUIT_SIZES * sizes_px).any())
