"""Whether a fruit is worth picking. A pick cannot be undone, so doubt means no pick."""

import math
from collections import deque
from dataclasses import dataclass
from enum import Enum

import numpy as np

# Only recent looks decide, so a fruit that comes into better light is judged afresh.
MAX_LOOKS = 15
_CUT_LOOK_WEIGHT = 0.2


class Action(str, Enum):
    PICK = "pick"
    LEAVE = "leave"
    LOOK_AGAIN = "look_again"


@dataclass(frozen=True)
class Decision:
    action: Action
    reason: str


class Maturity:
    """What the frames have said about one fruit's class."""

    def __init__(self, class_count: int) -> None:
        self.totals = np.zeros(class_count)
        self.looks: deque[np.ndarray] = deque(maxlen=MAX_LOOKS)

    def add(self, probabilities: np.ndarray, clear: bool) -> None:
        self.totals += probabilities * (1 if clear else _CUT_LOOK_WEIGHT)
        if clear:
            self.looks.append(probabilities)

    @property
    def likeliest(self) -> int:
        return int(self.totals.argmax())


@dataclass(frozen=True)
class Policy:
    classes: tuple[str, ...]
    pick_ids: tuple[int, ...]  # these classes pool their probability
    threshold: float
    min_looks: int

    def decide(self, maturity: Maturity) -> Decision:
        if not self.pick_ids:
            return Decision(Action.LEAVE, "no class is to be picked")
        # With every class wanted there is no maturity to judge.
        needed = 1 if len(self.pick_ids) == len(self.classes) else self.min_looks
        if len(maturity.looks) < needed:
            return Decision(Action.LOOK_AGAIN, "too few clear looks")
        pooled = [sum(float(look[index]) for index in self.pick_ids) for look in maturity.looks]
        mean = math.fsum(pooled) / len(pooled)
        # Asking after every frame would sooner or later catch a lucky streak, so looks that
        # disagree must clear the threshold by their standard error.
        error = math.sqrt(math.fsum((p - mean) ** 2 for p in pooled)) / len(pooled)
        # The newest look must agree too, in case the track has slipped onto a neighbour.
        if mean - error >= self.threshold - 1e-6 and pooled[-1] >= min(self.threshold, 0.5):
            return Decision(Action.PICK, f"it is {self.classes[self.pick_class(maturity)]}")
        if mean + error < min(self.threshold, 0.5) and maturity.likeliest not in self.pick_ids:
            return Decision(Action.LEAVE, f"it is {self.classes[maturity.likeliest]}")
        if len(pooled) == MAX_LOOKS:
            return Decision(Action.LEAVE, "its class stays in doubt")
        return Decision(Action.LOOK_AGAIN, "its class is in doubt")

    def pick_class(self, maturity: Maturity) -> int:
        return max(self.pick_ids, key=lambda index: maturity.totals[index])
