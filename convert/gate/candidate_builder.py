"""Making candidate files from one float graph."""

from dataclasses import dataclass

from ripeline.convert.gate.accuracy_gate import Candidate
from ripeline.convert.graph.graph import Graph, Node
from ripeline.convert.quantize.layers import is_depthwise, layers_of, multiply_adds
from ripeline.convert.quantize.plan import Plan
from ripeline.convert.targets import BoardTarget
from ripeline.convert.writers.onnx import write_onnx
from ripeline.convert.writers.tflite import write_tflite
from ripeline.edge.models.card import Card, Precision


@dataclass(frozen=True, eq=False)
class CandidateBuilder:
    graph: Graph
    card: Card
    target: BoardTarget
    suffix: str

    def build(self, name: str, plan: Plan) -> Candidate:
        content = (write_onnx if self.suffix == ".onnx" else write_tflite)(plan, self.target)
        card = self.card.model_copy(update={"precision": _precision(plan)})
        return Candidate(
            name,
            self.suffix,
            content,
            card,
            plan.int8_share,
            _float_layers(plan),
            plan.has_narrow_weights,
        )


def _precision(plan: Plan) -> Precision:
    if plan.integer or plan.weights:
        return "int8" if plan.integer and not _float_layers(plan) else "int8-mixed"
    return "fp16" if plan.is_half else "fp32"


def _float_layers(plan: Plan) -> list[str]:
    if not plan.integer:
        return []
    graph = plan.graph
    layers = layers_of(graph)
    total = sum(multiply_adds(graph, node) for node in graph.nodes)
    return [
        f"{_in_words(graph, node, layers)} ({multiply_adds(graph, node) / total:.1%} of the work)"
        for node in graph.nodes
        if node not in plan.integer and multiply_adds(graph, node)
    ]


def _in_words(graph: Graph, node: Node, layers: list[Node]) -> str:
    shape = " x ".join(map(str, graph.shape(node.output)[1:]))
    if node not in layers:
        return f"{node.op} giving {shape}"
    kind = "dense" if node.op == "Dense" else "convolution"
    kind = "depthwise convolution" if is_depthwise(graph, node) else kind
    return f"Layer {layers.index(node) + 1} of {len(layers)}: {kind} giving {shape}"
