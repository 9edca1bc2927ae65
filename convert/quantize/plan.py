"""From a quantization config to a plan, which holds every number that a writer needs."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ripeline.convert.graph.graph import Graph, Node
from ripeline.convert.graph.optimisation import HARD_SIGMOID
from ripeline.convert.quantize.bias_correction import correct_biases
from ripeline.convert.quantize.equalisation import Equalisation
from ripeline.convert.quantize.layers import (
    has_weights,
    integer_nodes,
    is_depthwise,
    layers_of,
    multiply_adds,
)
from ripeline.convert.quantize.quant_params import QuantParams, choose_quant_params
from ripeline.convert.quantize.statistics import ActivationStats, Statistics
from ripeline.convert.quantize.weights import QuantizedWeights, quantize_weights
from ripeline.convert.targets import BoardTarget

_ALWAYS_EXACT_WEIGHTS = 2048
_GATE_STEPS = 254


@dataclass(frozen=True)
class QuantConfig:
    percentile: float | None = None  # of the pictures whose extremes a tensor's range covers
    uses_gptq: bool = False
    corrects_biases: bool = False
    equalises: bool = False
    is_thorough: bool = False  # in equalising
    has_narrow_weights: bool = False  # which an x86 CPU without VNNI multiplies faster
    float_layers: frozenset[str] = frozenset()
    # Float layers store their weights in 8 bits too, except the smallest, the most sensitive.
    exact_share: float = 0.02  # of all weights


@dataclass(frozen=True, eq=False)
class Plan:
    """With only a graph, it is the float model."""

    graph: Graph
    integer: set[Node] = field(default_factory=set)
    quant_params: dict[str, QuantParams] = field(default_factory=dict)
    weights: dict[Node, QuantizedWeights] = field(default_factory=dict)
    is_half: bool = False
    has_narrow_weights: bool = False

    @property
    def int8_share(self) -> float:
        """Of the multiply-adds."""
        work = {node: multiply_adds(self.graph, node) for node in self.graph.nodes}
        return sum(work[node] for node in self.integer) / max(sum(work.values()), 1)


def make_plan(
    graph: Graph, statistics: Statistics, config: QuantConfig, target: BoardTarget
) -> Plan:
    graph, activations = graph.copy(), dict(statistics.activations)

    def chosen() -> set[Node]:
        return integer_nodes(graph, config.float_layers)

    _split_hard_swishes(graph, activations, chosen())
    means = dict(statistics.layer_means)
    equalisation = Equalisation(graph, activations, means, config.is_thorough)
    if config.equalises:
        equalisation.equalise(chosen())
    integer = chosen()
    quant_params = choose_quant_params(
        graph, integer, activations, config.percentile, target.symmetric
    )
    _decompose_hard_sigmoids(graph, integer, quant_params, target.symmetric)

    weights = {}
    quantized = integer | _large_float_layers(graph, integer, config.exact_share)
    for node in (node for node in graph.nodes if node in quantized and has_weights(graph, node)):
        real, bias = (graph.constants[name] for name in node.inputs[1:])
        input_scale = quant_params[node.inputs[0]].scale if node in integer else None
        inputs = statistics.layer_inputs.get(node.output)
        gain = equalisation.gains.get(node.output, 1.0)
        rounded = partial(inputs.rounded, gain=gain) if inputs and config.uses_gptq else np.round
        # The kernel for one output from each channel adds in 32 bits.
        is_channelwise = is_depthwise(graph, node) and len(real) == node.attributes["group"]
        adds_pairs = node in integer and node.op == "Conv" and not is_channelwise
        is_narrow = config.has_narrow_weights and adds_pairs
        weights[node] = quantize_weights(real, bias, input_scale, rounded, is_narrow)
    if config.corrects_biases:
        correct_biases(graph, integer, quant_params, weights, statistics.samples, means)
    graph.prune()
    return Plan(graph, integer, quant_params, weights, has_narrow_weights=config.has_narrow_weights)


def _large_float_layers(graph: Graph, integer: set[Node], exact_share: float) -> set[Node]:
    sizes = {node: graph.constants[node.inputs[1]].size for node in layers_of(graph)}
    room = exact_share * sum(sizes.values())
    bulky = set()
    for node in sorted((node for node in sizes if node not in integer), key=sizes.__getitem__):
        room -= sizes[node]
        if room < 0 and sizes[node] > _ALWAYS_EXACT_WEIGHTS:
            bulky.add(node)
    return bulky


def _split_hard_swishes(
    graph: Graph, activations: dict[str, ActivationStats], integer: set[Node]
) -> None:
    """Neither runtime has a fast int8 hard-swish, and as x * gate(x) it can be equalised."""
    for node in [node for node in graph.nodes if node.op == "HardSwish" and node in integer]:
        gate = graph.new_name(like=node.output)
        activations[gate] = ActivationStats.between(0, 1)
        graph.replace_node(
            node,
            Node("HardSigmoid", node.inputs[:1], [gate], dict(HARD_SIGMOID)),
            Node("Mul", [node.inputs[0], gate], node.outputs),
        )


def _decompose_hard_sigmoids(
    graph: Graph, integer: set[Node], quant_params: dict[str, QuantParams], symmetric: bool
) -> None:
    """As a product and a sum, which both runtimes have in int8."""
    for node in [node for node in graph.nodes if node.op == "HardSigmoid" and node in integer]:
        slope, offset = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
        sloped = graph.new_name(like=node.output)
        factor, term = graph.add_constant(slope), graph.add_constant(offset)
        parts = (
            Node("Mul", [node.inputs[0], factor], [sloped]),
            # The ranges end where the gate is 1, which clips as the operator does.
            Node("Add", [sloped, term], node.outputs, bounds=(0, float("inf"))),
        )
        ranges = {factor: (0, slope), term: (0, offset), sloped: (-offset, 1 - offset)}
        ranges[node.output] = (0, 1)
        quant_params |= {
            name: QuantParams.covering(*ends, symmetric) for name, ends in ranges.items()
        }
        if not symmetric:
            # With 255 steps, adding one half makes every sum a tie, which TFLite rounds up.
            top = round((1 - offset) * _GATE_STEPS)
            quant_params[sloped] = QuantParams(1 / _GATE_STEPS, 127 - top)
            quant_params[node.output] = QuantParams(1 / _GATE_STEPS, -128)
        graph.replace_node(node, *parts)
        integer.remove(node)
        integer.update(parts)
