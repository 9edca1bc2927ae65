"""A YOLO's box branches, run only around the cells that score."""

import numpy as np
import pytest

from ripeline.convert.gate.candidate_builder import CandidateBuilder
from ripeline.convert.graph.loading import feeds_for, load_graph
from ripeline.convert.quantize.plan import QuantConfig, make_plan
from ripeline.convert.quantize.statistics import measure_statistics
from ripeline.convert.targets import TARGETS
from ripeline.edge.models.card import Card, Head, InputSpec
from ripeline.edge.models.card_store import embed_card
from ripeline.edge.models.decoders.activations import sigmoid
from ripeline.edge.models.loading import load_model
from ripeline.edge.models.runtimes import SkipsBoxes, litert, without_vnni
from tests.convert.standins import Net

RGB = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
SPEC = InputSpec(width_px=128, height_px=96, layout="nchw", mean=(128,) * 3, std=(70,) * 3)
CARD = Card(task="detect", classes=("a", "b"), input=SPEC, head=Head(decoder="yolo-maps"))


def two_layers(net, x):
    return net.silu(net.conv(net.silu(net.conv(x, 8, 8)), 8, 8))


def pooled(net, x):
    return net.Mul(x, net.GlobalAveragePool(net.conv(x, 8, 8)))


def saved_yolo(path, box_branch):
    net, maps = Net(1, 3, 96, 128), []
    fine = net.silu(net.conv(net.input, 3, 8, strides=[2, 2]))
    for x in (fine, net.silu(net.conv(fine, 8, 8, strides=[8, 8]))):
        maps += [net.conv(box_branch(net, x), 8, 4, 1), net.conv(x, 8, 2)]
    content = net.content(*(net.Transpose(each, perm=[0, 2, 3, 1]) for each in maps))
    graph, card = load_graph(content, CARD, RGB)
    seen = measure_statistics(graph, [feeds_for(graph, card.input, RGB)])
    builder = CandidateBuilder(graph, card, TARGETS["x86"], ".tflite")
    plan = make_plan(graph, seen, QuantConfig(has_narrow_weights=True), builder.target)
    int8 = builder.build("", plan)
    path.write_bytes(int8.content)
    measured = {"conversion": {"narrow_weights": True}}
    embed_card(path, int8.card.model_copy(update={"measured": measured}))
    return path


@pytest.mark.parametrize("lacks_vnni", [False, True])
def test_the_boxes_that_score_are_those_of_the_whole_network(tmp_path, monkeypatch, lacks_vnni):
    monkeypatch.setattr(without_vnni, "lacks_vnni", lambda: lacks_vnni)
    model = load_model(saved_yolo(tmp_path / "m.tflite", two_layers), threads=1)
    assert ("narrow" in model.network.runtime.name) == lacks_vnni
    whole = model.network.runtime.run(model.feeds(RGB))
    plain = litert.Session(model.network.content, 1, "cpu").run(model.feeds(RGB))
    for own, wanted in zip(whole, plain, strict=True):
        assert np.std(own - wanted) <= 0.05 * lacks_vnni * wanted.std()
    scores = sigmoid(whole[1]).max(axis=3)
    on_edges = [edge.max() for edge in (*scores[0, [0, -1]], *scores[0].T[[0, -1]])]
    for min_score in (0, np.quantile(scores, 0.995), *on_edges, 1):
        (outputs,) = model.map([RGB], np.asarray, lambda _, own: own, 0.9999 * min_score)
        for level in (0, 2):
            np.testing.assert_array_equal(outputs[level + 1], whole[level + 1])
            kept = sigmoid(whole[level + 1]).max(axis=3) >= min_score
            np.testing.assert_array_equal(outputs[level][kept], whole[level][kept])
        if min_score >= np.quantile(scores, 0.995):
            assert outputs[0].any(axis=3).mean() < 0.1


def test_a_branch_that_looks_at_the_whole_map_is_not_run_in_patches(tmp_path):
    model = load_model(saved_yolo(tmp_path / "m.tflite", pooled), threads=1)
    assert not isinstance(model.network.runtime, SkipsBoxes)
