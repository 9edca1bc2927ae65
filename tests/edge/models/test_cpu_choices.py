"""The runtime, the weights' range and the split of the cores that a CPU gets with no option."""

import platform
import threading

import cv2
import numpy as np
import pytest

from ripeline.edge.models import model
from ripeline.edge.models.card_store import embed_card
from ripeline.edge.models.loading import load_model, model_path
from ripeline.edge.models.runtimes import litert, onnx_int8, open_runtime
from ripeline.edge.models.runtimes.narrow_weights import narrowed, with_pairs_clipped


@pytest.mark.parametrize("shape", [(8, 3, 3, 3), (16, 1, 1, 96), (4, 1, 1, 1)])
def test_no_two_neighbouring_products_of_narrow_weights_overflow(shape):
    weights = np.random.default_rng(0).integers(-127, 128, shape, np.int8)
    weights[0], weights[1], weights[2] = 127, -127, weights[2] // 2
    narrow, factors = narrowed(weights)
    rows, wanted = narrow.reshape(shape[0], -1).astype(int), weights.reshape(shape[0], -1)
    assert np.abs(255 * (rows[:, :-1:2] + rows[:, 1::2])).max(initial=0) < 2**15
    errors = rows - wanted * factors[:, None]
    assert np.abs(errors).max() < 1 and np.abs(errors.sum(axis=1)).max() < 0.51
    np.testing.assert_array_equal(narrow[2], weights[2])  # it was narrow enough


@pytest.mark.parametrize("channels", [3, 8])
def test_weights_with_clipped_pairs_are_narrow_with_or_without_a_padded_channel(channels):
    weights = np.random.default_rng(0).integers(-70, 71, (64, 3, 3, channels), np.int8)
    clipped = with_pairs_clipped(weights)
    assert 0 < np.mean(clipped != weights) < 0.02
    for form in (clipped, np.pad(clipped, ((0, 0), (0, 0), (0, 0), (0, channels % 2)))):
        rows = form.reshape(64, -1).astype(int)
        assert np.abs(rows[:, :-1:2] + rows[:, 1::2]).max() <= 128
        np.testing.assert_array_equal(narrowed(form)[0], form)


@pytest.fixture
def _without_vnni(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(cv2, "checkHardwareSupport", lambda feature: False)
    monkeypatch.setattr(onnx_int8, "signed_sums_overflow", lambda: True)


@pytest.mark.usefixtures("_without_vnni")
def test_only_an_x86_cpu_without_vnni_narrows_a_detector(monkeypatch):
    def runtime_of(name):
        return load_model(name, threads=1).network.runtime.name

    assert runtime_of("starter:apple") == "onnxruntime with narrow weights"
    assert runtime_of("starter:oil-palm-maturity") == "LiteRT"
    with monkeypatch.context() as patch:
        patch.setattr(platform, "machine", lambda: "aarch64")
        assert runtime_of("starter:apple") == "LiteRT"
    monkeypatch.setattr(onnx_int8, "signed_sums_overflow", lambda: False)
    assert runtime_of("starter:apple") == "LiteRT"


@pytest.mark.usefixtures("_without_vnni")
@pytest.mark.parametrize("measured", [{"conversion": {}}, {}])
def test_a_file_whose_narrow_weights_nobody_measured_keeps_its_own(tmp_path, measured):
    path = tmp_path / "old.tflite"
    path.write_bytes(model_path("starter:apple").read_bytes())
    embed_card(path, load_model(path, threads=1).card.model_copy(update={"measured": measured}))
    assert load_model(path, threads=1).network.runtime.name == "LiteRT"


def test_the_sign_of_the_pixels_is_changed_outside_litert_with_the_same_result(monkeypatch):
    content = model_path("starter:apple").read_bytes()
    feeds = {"pixels": np.random.default_rng(0).integers(0, 256, (1, 48, 64, 3), np.uint8)}
    assert litert._taking_signed_bytes(content)
    outputs = litert.Session(content, 1, "cpu").run(feeds)
    monkeypatch.setattr(litert, "_taking_signed_bytes", lambda content: None)
    for own, plain in zip(outputs, litert.Session(content, 1, "cpu").run(feeds), strict=True):
        np.testing.assert_array_equal(own, plain)


@pytest.mark.parametrize(
    ("cores", "tiles", "threads"), [(4, 1, 4), (4, 2, 2), (4, 3, 1), (4, 9, 1), (16, 3, 4)]
)
def test_tiles_run_side_by_side_and_share_the_spare_cores(monkeypatch, cores, tiles, threads):
    def opened(suffix, content, threads, accelerator):
        runtime = open_runtime(suffix, content, 1, accelerator)
        runtime.threads = threads
        return runtime

    monkeypatch.setattr(model, "open_runtime", opened)
    network = load_model("starter:apple", threads=cores).network
    together = threading.Barrier(min(tiles, cores), timeout=10)

    def job(runtime, tile):
        if tile < together.parties:
            together.wait()
        return runtime.threads

    assert network.map(job, range(tiles)) == [threads] * tiles
