"""The search for an int8 file inside the budget: plain, then repaired, then partly in float."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from tqdm import tqdm

from ripeline.convert.gate.accuracy_gate import AccuracyGate, Candidate
from ripeline.convert.gate.candidate_builder import CandidateBuilder
from ripeline.convert.graph.loading import feeds_for
from ripeline.convert.quantize.layers import (
    excitation_layers,
    last_layers,
    layers_of,
    multiply_adds,
)
from ripeline.convert.quantize.plan import Plan, QuantConfig, make_plan
from ripeline.convert.quantize.statistics import measure_statistics
from ripeline.convert.targets import TARGETS, this_board
from ripeline.core.errors import InputError

log = logging.getLogger(__name__)

_PERCENTILES = (100, 90, 60)
# Layers of these kinds stay float, if they do no more than this share of the multiply-adds.
_CHEAP_SHARES = ((last_layers, 0.03), (excitation_layers, 0.05))
_EXACT_SHARES = (0.02, 0.06, 0.15)  # of the weights
_BLOCKS, _BLOCKS_SPLIT = 16, 4
# Each step moves layers to float until only this share of the measured error is left.
_ERROR_LEFT = (0.6, 0.35, 0.18, 0.08, 0.03, 0.01)


class Int8Search:
    def __init__(
        self,
        builder: CandidateBuilder,
        gate: AccuracyGate,
        fp32: Candidate,
        pictures: list[np.ndarray],
    ) -> None:
        self._builder, self._gate = builder, gate
        graph = builder.graph
        progress = tqdm(pictures, "Calibrating", unit="picture", disable=None, leave=False)
        feeds = (feeds_for(graph, builder.card.input, picture) for picture in progress)
        self._statistics = measure_statistics(graph, feeds)
        # The meter takes its first pictures, which should not be those that correct the biases.
        held = len(self._statistics.samples)
        self._meter = gate.evaluator.error_meter(fp32.model(), pictures[held:] + pictures[:held])
        total = max(sum(multiply_adds(graph, node) for node in graph.nodes), 1)
        self._work = {node.output: multiply_adds(graph, node) / total for node in layers_of(graph)}
        # A classifier takes little of a frame's time, and has no accuracy to spare.
        is_narrow = builder.card.task != "classify" and builder.target.runs_on_cpu
        self._plain = QuantConfig(has_narrow_weights=is_narrow)
        self._error = cache(self._measure_error)
        self._tried: dict[QuantConfig, Candidate] = {}

    def add_int8(self, min_share: float) -> bool:
        """Add candidates with more and more layers in float, until one has the margin.

        At least `min_share` of the work stays int8. With 0, only one with the margin is of use,
        so hopeless ones are stopped early.
        """
        may_stop = not min_share
        self._try("plain int8", self._plain, may_stop)
        # Repairs cost almost no speed, so they are tried even if plain int8 passed.
        self._try("repaired int8", self._config, may_stop)
        if any(candidate.has_margin for candidate in self._tried.values()):
            return True
        if self._try("fully equalised int8", self._thorough, may_stop):
            return True
        for layers in self._growing_sets(min_share):
            name = f"int8 with {len(layers)} of {len(self._work)} layers in float"
            if self._try(name, replace(self._thorough, float_layers=layers), may_stop):
                return True
        return False

    def add_float(self) -> None:
        """Add candidates that compute in float but are smaller, until one has the margin."""
        all_float = replace(self._config, float_layers=frozenset(self._work))
        for share in _EXACT_SHARES:
            name = f"float with {1 - share:.0%} of the weights in 8 bits"
            if self._try(name, replace(all_float, exact_share=share), may_stop=True):
                return
        self._gate.add(self._builder.build("fp16", Plan(self._builder.graph, is_half=True)))

    def _plan(self, config: QuantConfig) -> Plan:
        return make_plan(self._builder.graph, self._statistics, config, self._builder.target)

    def _try(self, name: str, config: QuantConfig, may_stop: bool) -> bool:
        if config not in self._tried:
            self._tried[config] = self._gate.add(self._builder.build(name, self._plan(config)))
        return self._gate.evaluate(self._tried[config], may_stop).has_margin

    def _measure_error(self, config: QuantConfig) -> float:
        # Signed and unsigned files give the same numbers, so use the faster kind for this CPU.
        target = replace(self._builder.target, signed=TARGETS[this_board()].signed)
        candidate = replace(self._builder, target=target).build("trial", self._plan(config))
        try:
            return self._gate.run(self._meter, candidate)
        except InputError:
            return np.inf

    @cached_property
    def _config(self) -> QuantConfig:
        """The config with the least error."""
        config = replace(
            self._plain,
            percentile=_PERCENTILES[0],
            uses_gptq=True,
            corrects_biases=True,
            equalises=True,
        )
        for kind, share in _CHEAP_SHARES:
            names = {node.output for node in kind(self._builder.graph)}
            if sum(self._work[name] for name in names) <= share:
                config = replace(config, float_layers=config.float_layers | names)
        config = min(config, replace(config, equalises=False), key=self._error)
        # A detector's means are mostly background, so matching them can move the fruit's scores.
        config = min(config, replace(config, corrects_biases=False), key=self._error)
        for percentile in _PERCENTILES[1:]:
            narrower = replace(config, percentile=percentile)
            if self._error(narrower) >= self._error(config):
                break
            config = narrower
        return config

    @cached_property
    def _thorough(self) -> QuantConfig:
        """A slower config, if that has less error."""
        slower = replace(self._config, equalises=True, is_thorough=True)
        return min(self._config, slower, key=self._error)

    def _growing_sets(self, min_share: float) -> Iterator[frozenset[str]]:
        """Growing sets of float layers, ordered by the error removed per unit of added time."""
        config, sensitivity = self._thorough, self._sensitivity_by_layer()
        cost = {name: self._work[name] + 1 / len(self._work) for name in sensitivity}
        queue = sorted(sensitivity, key=lambda name: -sensitivity[name] / cost[name])
        kept, total = config.float_layers, sum(sensitivity.values())
        room = self._plan(config).int8_share - min_share
        for share in _ERROR_LEFT:
            before = kept
            while (
                queue and sum(sensitivity[n] for n in sensitivity if n not in kept) > share * total
            ):
                name = queue.pop(0)
                if self._work[name] < room:
                    kept, room = kept | {name}, room - self._work[name]
            if kept != before:
                yield kept

    def _sensitivity_by_layer(self) -> dict[str, float]:
        """The error with only that layer in int8. To save time, only the worst blocks are split."""
        config = self._thorough
        names = [name for name in self._work if name not in config.float_layers]
        blocks = [block.tolist() for block in np.array_split(names, _BLOCKS) if len(block)]

        def alone(block: list[str]) -> float:
            others = frozenset(self._work) - set(block)
            only = replace(config, float_layers=others, exact_share=1)
            return min(self._error(only), 1e9)

        blocks.sort(key=alone, reverse=True)
        sensitivity: dict[str, float] = {}
        for rank, block in enumerate(
            tqdm(blocks, "Finding sensitive layers", disable=None, leave=False)
        ):
            errors = np.array([alone([name]) if rank < _BLOCKS_SPLIT else 1 for name in block])
            shares = (errors + 1e-12) / (errors + 1e-12).sum()
            sensitivity.update(zip(block, alone(block) * shares, strict=True))
        return sensitivity
