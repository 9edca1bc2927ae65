"""Candidate files, and the accuracy gate that measures, times and chooses among them."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from ripeline.convert.gate.comparison import Comparison
from ripeline.convert.gate.evaluator import Evaluator
from ripeline.convert.isolation import ChildProcess, Crash
from ripeline.convert.options import Budget
from ripeline.core.errors import InputError
from ripeline.edge.models.card import Card
from ripeline.edge.models.model import Model, Network
from ripeline.edge.models.runtimes.without_vnni import NarrowSession, narrow_graph

log = logging.getLogger(__name__)

Result = TypeVar("Result")

MIN_INT8_SHARE = 0.8  # of the multiply-adds, for a file to count as int8
_MIN_TIMING_ROUNDS, _MIN_TIMING_S = 5, 1.0
_SPEED_TIE = 1.1  # costs within this factor of the lowest are a tie
_SIZE_TIE = 1.3


@dataclass(eq=False)
class Candidate:
    name: str
    suffix: str
    content: bytes
    card: Card
    int8_share: float = 0
    float_layers: list[str] = field(default_factory=list)  # of one that is partly int8
    has_narrow_weights: bool = False
    milliseconds: float | None = None
    comparison: Comparison | None = None
    breaches: list[str] | None = None  # None until it is evaluated
    has_margin: bool = False  # inside the budget even with the safety margin
    narrow_graph: bytes | None = None  # if so, it runs as on an x86 CPU without VNNI

    @property
    def is_int8(self) -> bool:
        return self.int8_share >= MIN_INT8_SHARE

    @property
    def cost(self) -> float:
        """Relative running time, if int8 halves it. Times on this machine never decide, because
        the file is usually copied to another."""
        return 1 - self.int8_share / 2

    @property
    def distance(self) -> float:
        return self.comparison.distance if self.comparison else 0

    def model(self, threads: int | None = None) -> Model:
        graph, name = self.narrow_graph, f"the candidate{self.suffix}"
        open_copy = partial(NarrowSession, self.content, graph) if graph else None
        return Model(Network(name, self.content, threads, open_copy=open_copy), self.card)


class AccuracyGate:
    """Candidates run in a child process, so one that crashes its runtime is only a failed one."""

    def __init__(self, evaluator: Evaluator, original: Candidate, budget: Budget) -> None:
        self.evaluator, self.original, self.budget = evaluator, original, budget
        self.baseline = original  # the reference for reported sizes and speeds
        self.candidates: list[Candidate] = []
        self._child = ChildProcess("Its runtime", evaluator, quiet=True)

    def close(self) -> None:
        self._child.close()

    def add(self, candidate: Candidate) -> Candidate:
        self.candidates.append(candidate)
        return candidate

    def run(self, function: Callable[[Model], Result], candidate: Candidate) -> Result:
        """Call `function` on the candidate's model. Raises InputError if that does not run."""
        return self._call(lambda _: function(candidate.model()))

    def runs(self, candidate: Candidate) -> bool:
        try:
            self._call(lambda evaluator: evaluator.timing_workload(candidate.model())())
        except InputError:
            return False
        return True

    def evaluate(self, candidate: Candidate, may_stop: bool = False) -> Candidate:
        """If `may_stop`, it is refused as soon as it cannot keep the margin, which saves time."""
        if candidate.breaches is not None:
            return candidate
        stop_over = self.budget if may_stop else None
        try:
            found = self._call(lambda evaluator: evaluator.compare(candidate.model(), stop_over))
        except InputError as error:  # it does not load or run, or gives NaN
            candidate.breaches = [str(error)]
            log.info("%s: %s", candidate.name, error)
            return candidate
        candidate.comparison, candidate.breaches = found, found.breaches(self.budget)
        candidate.has_margin = not candidate.breaches and self.budget.covers(found.bounds)
        log.info(
            "%s: %s %+.2f points, %.1f%% flipped%s.",
            candidate.name,
            found.metric,
            -100 * found.loss.value,
            100 * found.flipped.value,
            "" if candidate.has_margin else ": refused" if candidate.breaches else ": no margin",
        )
        return candidate

    def choose(self, eligible: list[Candidate]) -> Candidate | None:
        """The fastest that has the margin. Ties go to smaller files, then to lower output error.

        If none has it, the data cannot tell, so the one closest to the original that passed.
        """
        while left := [each for each in eligible if each.has_margin or each.breaches is None]:
            fastest = min(each.cost for each in left)
            tied = [each for each in left if each.cost <= _SPEED_TIE * fastest]
            smallest = min(len(each.content) for each in tied)
            tied = [self.evaluate(e) for e in tied if len(e.content) <= _SIZE_TIE * smallest]
            if all(each.has_margin for each in tied):
                return min(tied, key=lambda each: each.distance)
        passed = [each for each in eligible if not each.breaches]
        return min(passed, key=lambda each: each.distance, default=None)

    def allows_narrow_weights(self, chosen: Candidate) -> bool:
        """Whether an x86 CPU without VNNI may narrow its weights: only if that is as safe."""
        is_tflite_detector = (chosen.suffix, chosen.card.task) == (".tflite", "detect")
        if not (is_tflite_detector and chosen.is_int8 and (graph := narrow_graph(chosen.content))):
            return False
        name = "The same with narrow weights, for x86 without VNNI"
        narrow = self.evaluate(
            Candidate(name, chosen.suffix, chosen.content, chosen.card, narrow_graph=graph)
        )
        # Weights that were written narrow stay as they are, so the margin is already theirs.
        needs_margin = chosen.has_margin and not chosen.has_narrow_weights
        return narrow.has_margin if needs_margin else not narrow.breaches

    def time(self, candidates: list[Candidate]) -> None:
        """Set their times, for the report. They must be known to run."""
        times = self._child.call(_best_times_ms, candidates)
        for candidate, milliseconds in zip(candidates, times, strict=True):
            candidate.milliseconds = milliseconds

    def _call(self, function: Callable[[Evaluator], Result]) -> Result:
        try:
            return self._child.call(function)
        except Crash as error:
            raise InputError(str(error)) from error


def _best_times_ms(evaluator: Evaluator, candidates: list[Candidate]) -> list[float]:
    """CPU time on one core. Candidates take turns, to cancel other load."""
    jobs = [evaluator.timing_workload(candidate.model(threads=1)) for candidate in candidates]
    best = [float("inf")] * len(jobs)
    rounds, end_s = 0, time.monotonic() + _MIN_TIMING_S
    while (rounds := rounds + 1) <= _MIN_TIMING_ROUNDS or time.monotonic() < end_s:
        for index, job in enumerate(jobs):
            start_s = time.thread_time()
            job()
            best[index] = min(best[index], max(1000 * (time.thread_time() - start_s), 1e-3))
    return best
