"""Tracking, deciding and dispatching as one pure state machine, which is handed time and events.

Deciding and dispatching are apart: a fruit worth picking still waits while it is out of reach, its
position is stale, or the arm is busy.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.harvest.observation import Observation
from ripeline.edge.harvest.policy import Action, Decision, Maturity, Policy
from ripeline.edge.tracking.fruit import Fruit
from ripeline.edge.tracking.tracker import Tracker
from ripeline.firmware_bridge.arm import Outcome, Pick, PickResult
from ripeline.firmware_bridge.settings import Workspace

_MAX_REFUSALS = 3
_SAME_SPOT_MM = 40
_UNSEEN = Decision(Action.LOOK_AGAIN, "not seen yet")


@dataclass(frozen=True)
class Dispatch:
    unit: Literal["mm", "px"] = "px"
    workspace: Workspace | None = None
    max_age_s: float = 2.0
    earlier_unknown: Sequence[Pick] = ()  # of runs that ended with a pick in flight


@dataclass(eq=False)
class Case:
    """What is known and was done about one fruit."""

    fruit: Fruit
    maturity: Maturity
    decision: Decision = _UNSEEN
    xyxy_px: np.ndarray = field(default_factory=lambda: np.zeros(4))  # in its latest frame
    position: tuple[float, float, float] = (0, 0, 0)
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

    def observe(self, observation: Observation) -> list[Case]:
        """Take in one frame. Returns the fruit in it, each with its decision."""
        found = observation.sightings.found
        tracked = self._tracker.update(
            found, observation.view, observation.frame_px, observation.time_s
        )
        for fruit in tracked.gone:
            self._count(self._cases.pop(fruit.number), self._closed)
        seen = []
        for index, one in enumerate(tracked.fruit):
            if one is None:
                continue
            if one.number not in self._cases:
                self._cases[one.number] = Case(one, Maturity(len(self.policy.classes)))
            case = self._cases[one.number]
            case.maturity.add(observation.sightings.probabilities[index], tracked.clear[index])
            case.xyxy_px = found.xyxy_px[index]
            case.position = tuple(observation.positions[index].tolist())
            if not case.sent:
                case.decision = self._decide(case)
                case.waits_for = self._obstacle(case, tracked.clear[index])
                one.wanted |= case.decision.action is Action.PICK
            seen.append(case)
        # Only the newest frame's fruit are offered, so a position always comes from a fresh look.
        self._queue = [
            case
            for case in reversed(seen)
            if case.decision.action is Action.PICK and not (case.sent or case.waits_for)
        ]
        self._seen_at_s = observation.time_s
        return seen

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
        if not self._queue:
            return None
        case = self._queue.pop()
        case.sent = True
        label = self.policy.classes[self.policy.pick_class(case.maturity)]
        return Pick(case.fruit.number, label, case.position, self.dispatch.unit, expires_at_s)

    def report(self, result: PickResult) -> None:
        self.picks[result.outcome] += 1
        if case := self._cases.get(result.fruit):
            case.outcome = result.outcome
            if result.outcome is Outcome.REFUSED:
                case.refusals += 1
                case.sent = case.refusals >= _MAX_REFUSALS

    def tally(self) -> Tally:
        closed = self._closed
        tally = Tally(closed.fruit.copy(), closed.decisions.copy(), closed.waiting.copy())
        for case in self._cases.values():
            self._count(case, tally)
        return tally

    def _decide(self, case: Case) -> Decision:
        decision = self.policy.decide(case.maturity)
        if decision.action is not Action.PICK:
            return decision
        if not (case.fruit.confirmed or self._single_look):
            return Decision(Action.LOOK_AGAIN, "not yet sure that it is a fruit")
        twins = (self._cases.get(other.number) for other in case.fruit.may_be)
        if any(twin is None or twin.sent for twin in twins):
            return Decision(Action.LEAVE, "it may be a fruit that was tried already")
        radius = _SAME_SPOT_MM if self.dispatch.unit == "mm" else float(boxes.sizes(case.xyxy_px))
        if any(
            pick.unit == self.dispatch.unit and math.dist(pick.position, case.position) < radius
            for pick in self.dispatch.earlier_unknown
        ):
            return Decision(Action.LEAVE, "an earlier run may have tried it")
        return decision

    def _obstacle(self, case: Case, clear: bool) -> str:
        if case.decision.action is not Action.PICK:
            return ""
        if not clear:
            return "the frame's edge cuts it"
        workspace = self.dispatch.workspace
        if self.dispatch.unit == "mm" and workspace and not workspace.contains(case.position):
            return "it is out of reach"
        return ""

    def _count(self, case: Case, tally: Tally) -> None:
        if case.fruit.counted or self._single_look:
            tally.fruit[self.policy.classes[case.maturity.likeliest]] += 1
            tally.decisions[case.decision] += 1
            if case.waits_for and not case.sent:
                tally.waiting[case.waits_for] += 1
