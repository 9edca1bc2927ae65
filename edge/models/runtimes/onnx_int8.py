"""Int8 ONNX files, adapted to this CPU as they load. No value in the network changes.

On x86 without VNNI, onnxruntime adds the products of unsigned activations and signed weights in
16 bits, which overflow. Unsigned weights are right on every CPU, but slower where signed ones work:
with VNNI, and in layers with narrow weights.
"""

import re
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from google.protobuf.message import DecodeError

from ripeline.edge.models.runtimes import Damaged
from ripeline.edge.models.runtimes.narrow_weights import MAX_PAIR, largest_pairs
from ripeline.edge.models.runtimes.onnx_proto import DATA_TYPES, model_class

_UINT8, _INT8 = DATA_TYPES["uint8"], DATA_TYPES["int8"]
_WITH_INNER_GRAPHS = ("If", "Loop", "Scan")
_INTEGER_OPERATORS = re.compile(rb"uantizeLinear|QLinear|MatMulInteger|DynamicQuantize|QGemm")


def adapt_to_cpu(content: bytes, options: onnxruntime.SessionOptions) -> bytes:
    """Returns the content to load, and sets what it needs in `options`."""
    if not _INTEGER_OPERATORS.search(content):
        return content
    try:
        model = model_class().FromString(content)
    except DecodeError as error:
        raise Damaged(error) from error
    if not signed_sums_overflow():
        _make_weights_signed(model.graph, only_narrow=False)
    elif _is_unsigned(model.graph):
        _make_weights_signed(model.graph, only_narrow=True)
    else:
        options.add_session_config_entry("session.x64quantprecision", "1")
        _unshare_signed_constants(model.graph)
    return model.SerializeToString()


@cache
def signed_sums_overflow() -> bool:
    """Measured, because the CPU's listed flags do not say which kernels onnxruntime uses."""
    side = 32
    model = model_class()(ir_version=8, opset_import=[{"version": 13}])
    for name, kind, value in (("a", _UINT8, 255), ("b", _INT8, 127)):
        data = bytes([value]) * side**2
        model.graph.initializer.add(name=name, data_type=kind, dims=[side, side], raw_data=data)
    model.graph.node.add(op_type="MatMulInteger", input=["a", "b"], output=["sums"])
    model.graph.output.add(name="sums")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return bool((session.run(None, {})[0] != side * 255 * 127).any())


def _unshare_signed_constants(graph: Any) -> None:
    """Give each consuming node its own copy of an int8 weight or zero point.

    `session.x64quantprecision` makes an unsigned copy for each consumer, named after the original.
    A second copy with the same name fails with "Attempt to replace the existing tensor".
    """
    tensors = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == _INT8}
    nodes = list(graph.node)
    producers = {
        node.output[0]: node
        for node in nodes
        if node.op_type == "Constant" and any(a.t.data_type == _INT8 for a in node.attribute)
    }
    # onnxruntime repeats a DequantizeLinear for each consumer, which would share its inputs again.
    producers |= {
        node.output[0]: node
        for node in nodes
        if node.op_type == "DequantizeLinear"
        and (node.input[0] in tensors or node.input[0] in producers)
    }

    def copy_of(name: str) -> str:
        new_name = f"{name}/copy{len(graph.initializer) + len(graph.node)}"
        if name in tensors:
            graph.initializer.append(tensors[name])
            graph.initializer[-1].name = new_name
        elif name in producers:
            graph.node.append(producers[name])  # onnxruntime sorts the nodes itself
            node = graph.node[-1]
            node.name = node.output[0] = new_name
            node.input[:] = [copy_of(source) for source in node.input]
        else:
            return name
        return new_name

    read: set[str] = set()
    for node in nodes:
        for index, name in enumerate(node.input):
            if name in read:
                node.input[index] = copy_of(name)
            read.add(name)


def _is_unsigned(graph: Any) -> bool:
    """Whether no signed bytes are multiplied. A `Cast` only widens the weights of a float layer."""
    signed = {tensor.name for tensor in graph.initializer if tensor.data_type == _INT8}
    stored = {tensor.name for tensor in graph.initializer}
    from_bytes = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    to_bytes = {n.input[0] for n in graph.node if n.op_type in ("QuantizeLinear", "Relu", "Clip")}

    def brings_signed_bytes(node: Any) -> bool:
        types = [a.i if a.name in ("to", "output_dtype") else a.t.data_type for a in node.attribute]
        # onnxruntime rounds the float weights of a layer between bytes to signed ones by itself.
        is_layer = node.op_type in ("Conv", "ConvTranspose", "Gemm") and node.input[0] in from_bytes
        return (
            _INT8 in types
            or (node.op_type != "Cast" and not signed.isdisjoint(node.input))
            or (is_layer and node.input[1] in stored and node.output[0] in to_bytes)
        )

    return not any(n.op_type in _WITH_INNER_GRAPHS or brings_signed_bytes(n) for n in graph.node)


def _is_narrow(weights: Any, layer: Any) -> bool:
    """Whether unsigned weights that are centred on 128 cannot overflow as signed ones."""
    if layer.op_type != "Conv" or len(weights.dims) != 4:
        return False
    groups = next((each.i for each in layer.attribute if each.name == "group"), 1)
    if weights.dims[:2] == [groups, 1] and groups > 1:
        return True  # the depthwise kernel adds in 32 bits
    signed = (np.frombuffer(weights.raw_data, np.uint8) ^ 0x80).view(np.int8)
    return bool(largest_pairs(np.moveaxis(signed.reshape(weights.dims), 1, -1)).max() <= MAX_PAIR)


def _make_weights_signed(graph: Any, only_narrow: bool) -> None:
    """For symmetric weights that are stored unsigned, as `convert --target x86` writes them."""
    if any(node.op_type in _WITH_INNER_GRAPHS for node in graph.node):
        return  # their inner graphs may read the weights too
    tensors = {t.name: t for t in graph.initializer if t.data_type == _UINT8 and t.raw_data}
    for value in (*graph.input, *graph.output, *graph.value_info):
        tensors.pop(value.name, None)  # its type is declared a second time
    consumers: dict[str, list[tuple[str, int]]] = {}
    for node in graph.node:
        for index, name in enumerate(node.input):
            consumers.setdefault(name, []).append((node.op_type, index))
    layer_of = {name: node for node in graph.node for name in node.input}
    as_weights = ([("Conv", 1)], [("Gemm", 1)], [("MatMul", 1)])
    for node in graph.node:
        if node.op_type != "DequantizeLinear" or consumers.get(node.output[0]) not in as_weights:
            continue
        own = [tensors[n] for n in node.input[::2] if n in tensors and len(consumers[n]) == 1]
        if len(own) == 2 and set(own[1].raw_data) == {128}:
            if only_narrow and not _is_narrow(own[0], layer_of[node.output[0]]):
                continue
            for tensor in own:  # the weights and their zero points
                tensor.data_type = _INT8
                tensor.raw_data = (np.frombuffer(tensor.raw_data, np.uint8) ^ 0x80).tobytes()
