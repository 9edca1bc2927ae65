"""Moving the scaling of pixels into the first layer's weights, so that bytes go straight in."""

import numpy as np

from ripeline.convert.graph.graph import PIXELS, Graph, Node


def fold_pixel_scaling(graph: Graph) -> None:
    chain, conv = _steps_to_first_conv(graph)
    if conv is None:
        return
    channels = graph.shape(PIXELS)[-1]
    gain, offset = np.ones(channels), np.zeros(channels)
    for node in chain:
        if node.op == "Mul":
            factor = graph.constants[node.inputs[1]].ravel()
            gain, offset = gain * factor, offset * factor
        elif node.op == "Add":
            offset = offset + graph.constants[node.inputs[1]].ravel()
    if not gain.all():
        return
    weights, bias = (graph.constants[name] for name in conv.inputs[1:])
    fed = conv.inputs[0]
    steps = [Node("Transpose", [PIXELS], [fed], {"perm": [0, 3, 1, 2]})]
    if not any(conv.attributes["pads"]):
        bias = bias + weights.sum(axis=(2, 3)) @ offset
    elif offset.any():  # the border must stay zero after the offset, so the bias cannot take it
        steps[0].outputs = [graph.new_name(like=fed)]
        shift = graph.add_constant((offset / gain)[:, None, None])
        steps.append(Node("Add", [steps[0].output, shift], [fed]))
    conv.inputs[1:] = map(graph.add_constant, (weights * gain[:, None, None], bias))
    graph.nodes = steps + [node for node in graph.nodes if node not in chain]


def _steps_to_first_conv(graph: Graph) -> tuple[list[Node], Node | None]:
    """The convolution is None unless each step before it acts on every channel by itself."""
    consumers = graph.consumers()
    chain: list[Node] = []
    name, channel_axis = PIXELS, -1
    while len(consumers[name]) == 1:
        node = consumers[name][0]
        constant = graph.constants.get(node.inputs[-1])
        if node.op == "Conv" and constant is not None and channel_axis == -3:
            return chain, node if node.attributes["group"] == 1 else None
        if node.op == "Transpose" and channel_axis == -1:
            fits, channel_axis = node.attributes["perm"] == [0, 3, 1, 2], -3
        elif node.op in ("Add", "Mul") and not node.bounds and constant is not None:
            fits = constant.size == (1, 1, 1, *constant.shape)[channel_axis]
        else:
            fits = False
        if not fits:
            break
        chain.append(node)
        name = node.output
    return chain, None
