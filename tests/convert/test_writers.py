"""Whatever is rewritten or written must compute what onnxruntime computes for the original."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnxruntime import SessionOptions

from ripeline.convert.gate.candidate_builder import CandidateBuilder
from ripeline.convert.graph.dynamic_shapes import with_dynamic_batch, with_dynamic_size
from ripeline.convert.graph.loading import feeds_for, load_graph
from ripeline.convert.graph.protos import probe
from ripeline.convert.quantize.equalisation import Equalisation
from ripeline.convert.quantize.layers import excitation_layers, layers_of
from ripeline.convert.quantize.plan import Plan, QuantConfig, make_plan
from ripeline.convert.quantize.statistics import measure_statistics
from ripeline.convert.targets import SUFFIXES, TARGETS
from ripeline.convert.writers import Unsupported
from ripeline.edge.models.card import Card, Head, InputSpec
from ripeline.edge.models.model import Model, Network
from ripeline.edge.models.runtimes import onnx_int8
from ripeline.edge.models.runtimes.without_vnni import narrow_graph
from tests.convert.standins import Net

PICTURES = np.random.default_rng(0).integers(0, 256, (4, 16, 24, 3), np.uint8)
SPEC = InputSpec(width_px=24, height_px=16, layout="nchw", mean=(120, 110, 100), std=(60, 55, 65))
CARD = Card(task="classify", classes=("a",), input=SPEC, head=Head(decoder="logits"))
UNEVEN = np.geomspace(0.05, 20, 8)
REPAIRED = QuantConfig(100, uses_gptq=True, corrects_biases=True, equalises=True)


def attention(net, x, rows=16, columns=24):
    q, k = net.Split(net.Reshape(x, [1, 2, 4, rows * columns]), outputs=2, axis=1)
    weights = net.Softmax(net.MatMul(net.Transpose(q, perm=[0, 1, 3, 2]), k))
    mixed = net.MatMul(net.Reshape(x, [1, 1, 8, rows * columns]), weights)
    return net.Add(x, net.Reshape(mixed, [1, 8, rows, columns]))


def excite(net, x, gate):
    return net.Mul(x, gate(net.conv(net.GlobalAveragePool(x), 8, 8, 1)))


def tokens(net, x):
    rows = net.Transpose(net.Reshape(x, [1, 8, -1]), perm=[0, 2, 1])
    rows = net.LayerNormalization(rows, np.linspace(0.5, 2, 8), np.linspace(-1, 1, 8))
    rows = net.Erf(net.Add(net.MatMul(rows, net.random.normal(size=(8, 8)) / 3), np.ones(8)))
    return net.Reshape(net.Transpose(rows, perm=[0, 2, 1]), [1, 8, 16, 24])


def across_a_layer(net, x):
    """A list of tensors, as PyTorch exports `chunk`, that is read before and after a layer."""
    halves = net.SplitToSequence(x, [4, 4], axis=1)
    return net.Concat(net.conv(net.SequenceAt(halves, 0), 4, 4), net.SequenceAt(halves, 1), axis=1)


# Each takes and gives a map of 8 channels.
BLOCKS = {
    "strided": lambda n, x: n.conv(x, 8, 8, strides=[2, 2]),
    "same padding": lambda n, x: n.conv(x, 8, 8, strides=[2, 2], pads=[0, 0, 1, 1]),
    "dilated": lambda n, x: n.conv(x, 8, 8, dilations=[2, 2], pads=[2] * 4),
    "grouped": lambda n, x: n.Clip(n.conv(x, 8, 8, group=2), 0.0, 6.0),
    "depthwise": lambda n, x: n.conv(n.conv(x, 8, 16, 5, group=8), 16, 8, 1),
    "max pool": lambda n, x: n.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "pyramid pool": lambda n, x: n.MaxPool(x, kernel_shape=[5, 5], strides=[1, 1], pads=[2] * 4),
    "rounded-up pool": lambda n, x: n.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "average": lambda n, x: n.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "average with padding": lambda n, x: n.AveragePool(
        x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1
    ),
    "nearest": lambda n, x: n.Resize(
        x, "", [1.0, 1, 2, 2], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "nearest centre": lambda n, x: n.Resize(x, "", [1.0, 1, 3, 3]),
    "linear": lambda n, x: n.Resize(x, "", [1.0, 1, 2, 2], mode="linear"),
    "transposed": lambda n, x: n.ConvTranspose(
        x, n.random.normal(size=(8, 8, 2, 2)) / 3, np.ones(8), strides=[2, 2]
    ),
    "split": lambda n, x: n.Concat(*n.Split(x, [3, 5], outputs=2, axis=1)[::-1], axis=1),
    "unlike ranges": lambda n, x: n.conv(n.Concat(x, n.Mul(x, 0.1), axis=1), 16, 8),
    "slice": lambda n, x: n.Slice(x, [1, 0], [99, -2], [2, 3], [2, 1]),
    "reversed": lambda n, x: n.Slice(x, [-1], [-99], [1], [-1]),
    "pad": lambda n, x: n.Pad(
        n.Pad(x, [0, 0, 1, 2, 0, 0, 0, 1], 0.5), [0, 0, 1, 1] * 2, mode="reflect"
    ),
    "batch norm": lambda n, x: n.BatchNormalization(n.Relu(x), *[np.linspace(0.5, 2, 8)] * 4),
    "leaky": lambda n, x: n.Sub(1.0, n.LeakyRelu(x, alpha=0.1)),
    "silu": lambda n, x: excite(n, n.silu(x), n.Sigmoid),
    "hard swish": lambda n, x: excite(n, n.HardSwish(x), n.HardSigmoid),
    "spelled-out hard swish": lambda n, x: n.Mul(x, n.Div(n.Clip(n.Add(x, 3.0), 0.0, 6.0), 6.0)),
    "relu that never fires": lambda n, x: n.Add(
        x, n.conv(n.Relu(n.Conv(x, np.full((8, 8, 1, 1), 0.5), np.full(8, -99.0))), 8, 8, 1)
    ),
    "reciprocal": lambda n, x: n.Reciprocal(n.Add(n.Abs(x), 1.0)),
    "softmax": lambda n, x: n.Softmax(x, axis=1),
    "gather": lambda n, x: n.Gather(x, [-1, 0, 3], axis=2),
    "mean": lambda n, x: n.Sub(x, n.ReduceMean(x, axes=[1])),
    "attention": attention,
    "tokens": tokens,
    "tokens twice": lambda n, x: tokens(n, tokens(n, x)),
}


def network(block, opset=17):
    net = Net(1, 3, 16, 24, opset=opset)
    return net.content(net.conv(block(net, net.conv(net.input, 3, 8)), 8, 8, 1))


def outputs(model, pictures=PICTURES):
    return np.array(model.map(list(pictures), np.asarray, lambda _, outputs: outputs[0]))


def error(found, wanted):
    return np.sqrt(np.square(found - wanted).mean()) / wanted.std()


def opened(content):
    wanted = outputs(Model(Network("original.onnx", content, 1), CARD))
    graph, card = load_graph(content, CARD, PICTURES[0])
    seen = measure_statistics(graph, [feeds_for(graph, card.input, rgb) for rgb in PICTURES])
    return graph, card, seen, wanted


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("block", BLOCKS)
def test_float_and_int8_files_compute_the_original(block, suffix):
    graph, card, seen, wanted = opened(network(BLOCKS[block]))
    builder = CandidateBuilder(graph, card, TARGETS["x86"], suffix)
    assert error(outputs(builder.build("", Plan(graph)).model(1)), wanted) < 2e-4
    for config in (QuantConfig(), REPAIRED):
        int8 = builder.build("", make_plan(graph, seen, config, builder.target))
        assert 1e-3 < error(outputs(int8.model(1)), wanted) < 0.08
        if suffix == ".onnx":
            onnx.checker.check_model(onnx.load_from_string(int8.content), full_check=True)


DETECTOR_BLOCKS = {
    *("strided", "same padding", "grouped", "depthwise", "pyramid pool", "nearest"),
    *("split", "unlike ranges", "attention"),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_a_tflite_file_with_narrow_weights_computes_the_original_or_is_left_to_litert(block):
    graph, card, seen, wanted = opened(network(BLOCKS[block]))
    builder = CandidateBuilder(graph, card, TARGETS["x86"], ".tflite")
    first = frozenset([layers_of(graph)[0].output])
    for config in (QuantConfig(), QuantConfig(float_layers=first)):
        int8 = builder.build("", make_plan(graph, seen, config, builder.target))
        if narrow := narrow_graph(int8.content):
            assert error(outputs(replace(int8, narrow_graph=narrow).model(1)), wanted) < 0.08
        assert narrow or block not in DETECTOR_BLOCKS


@pytest.mark.parametrize("block", ["strided", "grouped", "depthwise"])
def test_weights_that_are_written_narrow_need_no_change_without_vnni(block, monkeypatch):
    graph, card, seen, wanted = opened(network(BLOCKS[block]))
    builder = CandidateBuilder(graph, card, TARGETS["x86"], ".onnx")
    monkeypatch.setattr(onnx_int8, "signed_sums_overflow", lambda: True)

    def unsigned_weights(config):
        int8 = builder.build("", make_plan(graph, seen, config, builder.target))
        assert error(outputs(int8.model(1)), wanted) < 0.08
        loaded = onnx.load_from_string(onnx_int8.adapt_to_cpu(int8.content, SessionOptions()))
        weights = [each for each in loaded.graph.initializer if len(each.dims) == 4]
        return sum(each.data_type == onnx.TensorProto.UINT8 for each in weights)

    assert unsigned_weights(REPAIRED) >= 3
    assert unsigned_weights(replace(REPAIRED, has_narrow_weights=True)) == 0


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_fp16_is_close_but_not_exact(suffix):
    graph, card, _, wanted = opened(network(BLOCKS["silu"]))
    half = CandidateBuilder(graph, card, TARGETS["x86"], suffix).build(
        "", Plan(graph, is_half=True)
    )
    assert 1e-5 < error(outputs(half.model(1)), wanted) < 5e-3


def test_an_old_opset_is_brought_up_to_date():
    graph, card, _, wanted = opened(network(BLOCKS["max pool"], opset=9))
    written = CandidateBuilder(graph, card, TARGETS["x86"], ".tflite").build("", Plan(graph))
    assert error(outputs(written.model(1)), wanted) < 1e-5


@pytest.mark.parametrize("activation", ["Relu", "silu", "HardSwish"])
def test_equalising_keeps_the_float_result_and_reduces_int8_error(activation):
    def block(net, x):
        x = getattr(net, activation)(net.conv(x, 8, 8, 1, gain=UNEVEN))
        return net.conv(x, 8, 8, group=8, gain=1 / UNEVEN)

    graph, card, seen, wanted = opened(network(block))
    builder = CandidateBuilder(graph, card, TARGETS["x86"], ".tflite")

    def error_of(plan):
        return error(outputs(builder.build("", plan).model(1)), wanted)

    plain, corrected = (
        make_plan(graph, seen, QuantConfig(100, equalises=on), builder.target)
        for on in (False, True)
    )
    assert error_of(corrected) < error_of(plain) / 4
    Equalisation(graph, seen.activations, {}).equalise(layers_of(graph))
    assert error_of(Plan(graph)) < 1e-5


def int8_outputs(graph, card, seen, config, suffix=".tflite"):
    plan = make_plan(graph, seen, config, TARGETS["x86"])
    return outputs(CandidateBuilder(graph, card, TARGETS["x86"], suffix).build("", plan).model(1))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_bias_correction_removes_the_drift_of_values_that_lie_within_a_step(suffix):
    def block(net, x):
        # One channel sets a step of about 0.4, and the others stay near 0.15, which rounds to 0.
        weights = net.random.normal(size=(8, 8, 1, 1)) * 0.001
        x = net.Conv(x, weights, [100.0] + [0.15] * 7)
        reader = np.ones((8, 8, 1, 1)) * (np.arange(8) > 0)[:, None, None]
        return net.Relu(net.Conv(x, reader, np.linspace(-1, 1, 8)))

    graph, card, seen, wanted = opened(network(block))
    plain, corrected = (
        error(int8_outputs(graph, card, seen, QuantConfig(corrects_biases=on), suffix), wanted)
        for on in (False, True)
    )
    assert corrected < 0.03 and plain > 0.5


def test_an_int8_layer_behind_a_float_one_gets_an_equalised_input():
    def block(net, x):
        x = net.HardSwish(net.conv(x, 8, 8, 1, gain=UNEVEN))
        return net.conv(x, 8, 8, group=8, gain=1 / UNEVEN)

    graph, card, seen, wanted = opened(network(block))
    config = QuantConfig(100, float_layers=frozenset([layers_of(graph)[1].output]))
    plain, equalised = (
        error(int8_outputs(graph, card, seen, replace(config, equalises=on)), wanted)
        for on in (False, True)
    )
    assert equalised < plain / 3


def test_bias_correction_runs_past_a_list_of_tensors():
    graph, card, seen, wanted = opened(network(across_a_layer))
    assert error(int8_outputs(graph, card, seen, REPAIRED, ".onnx"), wanted) < 0.08


def test_a_float_excitation_raises_the_channels_that_it_turns_down():
    def block(net, x):
        weights = net.random.normal(size=(8, 8, 1, 1)) * 0.1
        gate = net.Sigmoid(net.Conv(net.GlobalAveragePool(x), weights, [3.0] + [-4.0] * 7))
        reader = np.eye(8)[..., None, None] * (np.arange(8) > 0)[:, None, None]
        return net.Conv(net.Mul(x, gate), reader * 50, np.zeros(8))

    graph, card, seen, wanted = opened(network(block))
    (layer,) = excitation_layers(graph)
    config = QuantConfig(100, float_layers=frozenset([layer.output]))
    plan = make_plan(graph, seen, config, TARGETS["x86"])
    assert [node.op for node in plan.graph.nodes if node not in plan.integer] == ["Conv", "Sigmoid"]
    plain, raised = (
        error(int8_outputs(graph, card, seen, replace(config, equalises=on)), wanted)
        for on in (False, True)
    )
    assert raised < plain / 3


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_int8_hard_sigmoid_is_unbiased_and_closes_fully(suffix):
    def block(net, x):
        return net.Mul(net.HardSigmoid(net.Mul(x, 3.0), alpha=1 / 6), 1.0001)

    graph, card, seen, _ = opened(network(block))
    plan = make_plan(graph, seen, QuantConfig(100), TARGETS["x86"])
    gate = next(node.output for node in graph.nodes if node.op == "HardSigmoid")
    wanted = np.array([probe(graph, [gate])(feeds)[gate] for feeds in seen.samples])
    plan.graph.outputs = [gate]
    found = outputs(CandidateBuilder(graph, card, TARGETS["x86"], suffix).build("", plan).model(1))
    assert abs((found - wanted).mean()) < 0.1 / 255
    assert found[wanted == 0].mean() < 0.1 / 255


def test_onnxruntime_leaves_a_float_layer_between_int8_ones_in_float():
    """Its own rounding has one step for all channels, which would wipe out the small ones."""

    def block(net, x):
        weights = net.random.normal(size=(8, 8, 1, 1)) / 3
        weights[0] *= 1000
        return net.Relu(net.Conv(x, weights, [-1e6] + [0.0] * 7))

    graph, card, seen, wanted = opened(network(block))
    config = QuantConfig(float_layers=frozenset([layers_of(graph)[1].output]))
    plan = make_plan(graph, seen, config, TARGETS["x86"])
    written = CandidateBuilder(graph, card, TARGETS["x86"], ".onnx").build("", plan)
    assert error(outputs(written.model(1)), wanted) < 0.08


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_graph_with_dynamic_size_matches_an_export_at_the_other_size(suffix):
    def export(rows, columns):
        net = Net(1, 3, rows, columns)
        x = net.conv(net.input, 3, 8, strides=[2, 2])
        x = net.Resize(attention(net, x, rows // 2, columns // 2), "", "", [1, 8, rows, columns])
        return net.content(net.conv(x, 8, 8))

    graph, card, seen, _ = opened(export(16, 24))
    taller = np.random.default_rng(1).integers(0, 256, (2, 32, 8, 3), np.uint8)
    wanted = outputs(Model(Network("other.onnx", export(32, 8), 1), CARD), taller)
    builder = CandidateBuilder(with_dynamic_size(graph), card, TARGETS["x86"], suffix)
    int8 = make_plan(builder.graph, seen, QuantConfig(), builder.target)
    for plan, limit in ((Plan(builder.graph), 1e-5), (int8, 0.1)):
        assert error(outputs(builder.build("", plan).model(1), taller), wanted) < limit


def test_attention_with_dynamic_batch_keeps_pictures_apart():
    graph, _, _, wanted = opened(network(attention))
    found = probe(with_dynamic_batch(graph), graph.outputs)({"pixels": PICTURES.astype("f4")})
    assert error(found[graph.outputs[0]], wanted[:, 0]) < 1e-5


def test_rounding_errors_cancel_where_inputs_are_correlated():
    def block(net, x):
        return net.conv(net.conv(net.conv(x, 8, 64, 1), 64, 64), 64, 8, 1)

    graph, card, seen, wanted = opened(network(block))
    builder = CandidateBuilder(graph, card, TARGETS["x86"], ".onnx")
    only_weights = frozenset(layer.output for layer in layers_of(graph))
    plain, corrected = (
        make_plan(graph, seen, QuantConfig(uses_gptq=on, float_layers=only_weights), TARGETS["x86"])
        for on in (False, True)
    )
    errors = [
        error(outputs(builder.build("", plan).model(1)), wanted) for plan in (plain, corrected)
    ]
    assert errors[1] < errors[0] / 1.5


def test_channels_that_never_change_can_be_rounded():
    def block(net, x):
        constant = net.Conv(x, np.zeros((8, 8, 1, 1)), np.geomspace(0.1, 900, 8))
        return net.conv(constant, 8, 8, group=8, pads=[0] * 4)

    graph, card, _, wanted = opened(network(block))
    seen = measure_statistics(graph, [feeds_for(graph, card.input, PICTURES[0])] * 40)
    plan = make_plan(graph, seen, QuantConfig(100, uses_gptq=True), TARGETS["x86"])
    written = CandidateBuilder(graph, card, TARGETS["x86"], ".onnx").build("", plan)
    assert error(outputs(written.model(1)), wanted) < 0.08


def test_a_pooled_map_is_not_transposed_twice():
    def block(net, x):
        transposed = net.Reshape(net.ReduceMean(x, axes=[2, 3]), [1, 1, 1, 8])
        return net.Mul(x, net.Transpose(transposed, perm=[0, 3, 1, 2]))

    graph, card, _, wanted = opened(network(block))
    assert [node.op for node in graph.nodes[-4:]] == ["Conv", "GlobalAveragePool", "Mul", "Conv"]
    written = CandidateBuilder(graph, card, TARGETS["x86"], ".onnx").build("", Plan(graph))
    assert error(outputs(written.model(1)), wanted) < 1e-5


def test_an_operator_that_tflite_lacks_is_named():
    graph, card, _, _ = opened(network(lambda net, x: net.LRN(x, size=3)))
    with pytest.raises(Unsupported, match="LRN"):
        CandidateBuilder(graph, card, TARGETS["x86"], ".tflite").build("", Plan(graph))
