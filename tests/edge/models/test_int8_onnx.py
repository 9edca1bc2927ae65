"""Int8 ONNX files give right sums on every CPU, whatever constants their layers share."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ripeline as api
from ripeline.edge.models.loading import model_path
from ripeline.edge.models.model import Network
from ripeline.edge.models.runtimes import onnx_int8, onnx_providers
from ripeline.edge.models.runtimes.without_vnni import narrow_session
from ripeline.simulate.scenes.discs import foliage, with_fruit

STORED = Path(__file__).parents[2] / "stored/v1/models"
SHAPE = (1, 16, 4, 4)
# Bright pixels and large weights, so that two products do not fit in 16 bits.
PIXELS = np.random.default_rng(0).integers(200, 256, SHAPE, np.uint8)
WEIGHTS = np.random.default_rng(1).integers(90, 128, (16, 16, 1, 1), np.int8)
WANTED = np.einsum("oi,nihw->nohw", WEIGHTS[..., 0, 0].astype(int), PIXELS.astype(int)) / 2000

GRAPHS = {
    "zero point": """
        w = DequantizeLinear(weights, one, zero)
        v = DequantizeLinear(twin, one, zero)""",
    "weights": """
        w = DequantizeLinear(weights, one, zero)
        v = DequantizeLinear(weights, one, zero)""",
    "constant node": """
        nought = Constant <value = int8 {0}> ()
        w = DequantizeLinear(weights, one, nought)
        v = DequantizeLinear(twin, one, nought)""",
    "all unsigned": """
        w = DequantizeLinear(unsigned, one, middle)
        v = DequantizeLinear(unsigned_twin, one, middle_twin)""",
    "unsigned": """
        w = DequantizeLinear(unsigned, one, middle)
        v = DequantizeLinear(twin, one, zero)""",
}
LAYERS = """
    x = DequantizeLinear(pixels, one, black)
    sum_a = Conv(x, w)
    sum_b = Conv <dilations = [2, 2]> (x, v)
    a = QuantizeLinear(sum_a, step, black)
    b = QuantizeLinear(sum_b, step, black)"""
GRAPHS = {name: text + LAYERS for name, text in GRAPHS.items()}
GRAPHS["dequantized weights"] = "w = DequantizeLinear(weights, one, zero)" + LAYERS.replace(
    "(x, v)", "(x, w)"
)
GRAPHS["integer operators"] = """
    a = QLinearConv(pixels, one, black, weights, one, zero, step, black)
    b = QLinearConv(pixels, one, black, twin, one, zero, step, black)"""


def two_layers(body):
    head = '<ir_version: 8, opset_import: ["" : 13]> layers (uint8[1, 16, 4, 4] pixels)'
    model = onnx.parser.parse_model(f"{head} => (uint8[1,16,4,4] a, uint8[1,16,4,4] b) {{{body}}}")
    constants = {"weights": WEIGHTS, "twin": WEIGHTS, "zero": np.int8(0), "black": np.uint8(0)}
    constants |= {"unsigned": WEIGHTS.view(np.uint8) + 128, "middle": np.uint8(128)}
    constants |= {f"{name}_twin": constants[name] for name in ("unsigned", "middle")}
    constants |= {"one": np.float32(1), "step": np.float32(2000)}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return model.SerializeToString()


@pytest.fixture(params=["as if sums overflow", "as this CPU is"])
def _each_path(request, monkeypatch):
    if request.param == "as if sums overflow":
        monkeypatch.setattr(onnx_int8, "signed_sums_overflow", lambda: True)


@pytest.mark.usefixtures("_each_path")
@pytest.mark.parametrize("shared", GRAPHS)
def test_layers_that_share_constants_give_right_sums(shared):
    network = Network("m.onnx", two_layers(GRAPHS[shared]), 1)
    for output in network.runtime.run({"pixels": PIXELS}):
        np.testing.assert_allclose(output, WANTED, atol=1)


@pytest.mark.usefixtures("_each_path")
@pytest.mark.parametrize("name", ["colour-bytes.onnx", "colour-int8.onnx"])
def test_released_files_run(name):
    crop = with_fruit(foliage(32, 32), [(16, 16, 16, "ripe")])
    assert api.Perceiver.load(None, STORED / name).see(crop).probabilities[0, 0] > 0.8


def test_unsigned_weights_are_made_signed_where_that_is_safe(monkeypatch):
    monkeypatch.setattr(onnx_int8, "signed_sums_overflow", lambda: False)
    content = onnx_int8.adapt_to_cpu(two_layers(GRAPHS["unsigned"]), onnxruntime.SessionOptions())
    tensors = {t.name: t for t in onnx.load_from_string(content).graph.initializer}
    np.testing.assert_array_equal(numpy_helper.to_array(tensors["unsigned"]), WEIGHTS, strict=True)


def test_weights_whose_type_is_declared_twice_still_load():
    model = onnx.load_from_string(two_layers(GRAPHS["unsigned"]))
    declared = helper.make_tensor_value_info("unsigned", onnx.TensorProto.UINT8, WEIGHTS.shape)
    model.graph.value_info.append(declared)
    network = Network("m.onnx", model.SerializeToString(), 1)
    np.testing.assert_allclose(network.runtime.run({"pixels": PIXELS})[0], WANTED, atol=1)


ON_HASWELL = """
import sys, numpy as np, onnxruntime
from ripeline.edge.models.runtimes import open_runtime
feeds = {"pixels": np.load("pixels.npy")}
ours = [open_runtime(".onnx", open(name, "rb").read(), 1).run(feeds) for name in sys.argv[1:]]
plain = onnxruntime.InferenceSession("unsigned").run(None, feeds)
starter = open_runtime(".tflite", open("starter", "rb").read(), 1)
assert "narrow" in starter.name
np.savez("outputs", ours=ours, plain=plain, boxes=starter.run({"pixels": np.load("sky.npy")})[0])
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
def test_sums_are_right_on_an_emulated_cpu_without_vnni(tmp_path):
    np.save(tmp_path / "pixels.npy", PIXELS)
    for name, body in GRAPHS.items():
        (tmp_path / name).write_bytes(two_layers(body))
    sky = with_fruit(np.full((48, 48, 3), 255, np.uint8), [(24, 24, 16, "ripe")])[None]
    np.save(tmp_path / "sky.npy", sky)
    starter = model_path("starter:apple").read_bytes()
    (tmp_path / "starter").write_bytes(starter)
    boxes = narrow_session(starter, 1).run({"pixels": sky})[0]
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", ON_HASWELL, *GRAPHS]
    subprocess.run(command, cwd=tmp_path, check=True)
    with np.load(tmp_path / "outputs.npz") as outputs:
        assert np.abs(outputs["ours"] - WANTED).max() <= 1
        np.testing.assert_allclose(outputs["boxes"], boxes, atol=1e-3)
        unsigned, signed = np.abs(outputs["plain"] - WANTED).max(axis=(1, 2, 3, 4))
    assert unsigned <= 1 < signed  # without ripeline, only unsigned weights are right


@pytest.mark.parametrize(("accelerator", "rounded"), [("cpu", True), ("tensorrt", False)])
def test_tensorrt_is_given_float_biases(accelerator, rounded, tmp_path, monkeypatch):
    """The CPU stands in for the GPU. The passes that run before either gets the graph are real."""
    model = onnx.load_from_string(two_layers(GRAPHS["zero point"]))
    next(node for node in model.graph.node if node.op_type == "Conv").input.append("bias")
    model.graph.initializer.append(helper.make_tensor("bias", 1, [16], np.ones(16)))
    real_session = onnxruntime.InferenceSession

    def saving_session(content, options, providers, **more):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(tmp_path / "given.onnx")
        return real_session(content, options, ["CPUExecutionProvider"], **more)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(onnx_providers.PROVIDERS, "tensorrt", ("CPUExecutionProvider",))
    monkeypatch.setattr(onnxruntime, "InferenceSession", saving_session)
    Network("m.onnx", model.SerializeToString(), 1, accelerator)
    graph = onnx.load(tmp_path / "given.onnx").graph
    assert any(t.data_type == onnx.TensorProto.INT32 for t in graph.initializer) == rounded
