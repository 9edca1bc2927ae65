"""Check each decoder against its maker's own output, as exported and after each writer.

    python benchmarks/convert_decoders.py FOLDER [NAME ...]

FOLDER is what `convert_peer_exports.py` made. Exits with 1 if any result differs.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from ripeline.convert.gate.workshop import Workshop
from ripeline.convert.graph.loading import feeds_for, load_graph
from ripeline.convert.graph.yolo_head import cut_yolo_head
from ripeline.convert.quantize.plan import Plan, Recipe, make_plan
from ripeline.convert.quantize.statistics import measure_spreads
from ripeline.convert.targets import SUFFIXES, TARGETS
from ripeline.convert.writers import Unsupported
from ripeline.edge import boxes
from ripeline.edge.models.decoders import BOX_DECODERS
from ripeline.edge.models.foreign import readings_of
from ripeline.edge.models.loading import open_network
from ripeline.edge.models.model import Model
from ripeline.edge.models.reading import SCALINGS, ForeignFile
from ripeline.edge.perception.classifier import Classifier
from ripeline.edge.sources.photos import read_photo

MAX_PX, MAX_SCORE = 0.5, 0.002


def differences(model: Model, rgb: np.ndarray, expected: dict) -> tuple[float, float]:
    """The worst miss, in pixels and in score, among the maker's best boxes."""
    if "probabilities" in expected:
        found = Classifier(model).classify_crops([rgb])[0]
        return 0, abs(found - expected["probabilities"]).max()
    rows, size_px = np.array(expected["boxes"]), (rgb.shape[1], rgb.shape[0])
    (outputs,) = model.map([rgb], np.asarray, lambda _, outputs: outputs)
    found = BOX_DECODERS[model.card.head.decoder](outputs, model.card, size_px, 0)
    ours, theirs = (boxes.clip(xyxy, *size_px) for xyxy in (found.xyxy_px, rows[:, :4]))
    # Makers list a box again under its lesser classes; here it has only its best.
    _, firsts = np.unique(theirs.round(1), axis=0, return_index=True)
    theirs, rows = theirs[firsts], rows[firsts]
    px = abs(theirs[:, None] - ours).max(axis=2)
    score = abs(rows[:, 4:5] - found.score) + (rows[:, 5:] != found.class_id)
    nearest = (px / MAX_PX + score / MAX_SCORE).argmin(axis=1)
    return tuple(values[np.arange(len(rows)), nearest].max() for values in (px, score))


def check(folder: Path) -> bool:
    path = next(path for suffix in SUFFIXES for path in folder.glob(f"model*{suffix}"))
    rgb = read_photo(folder / "picture.png")
    expected = json.loads((folder / "expected.json").read_text())
    network = open_network(path)
    file = ForeignFile(path, network.whole, network.content)
    # Where a file leaves several readings, `convert` chooses by labels; here, one must be right.
    cards = [
        replace(reading, scaling=scaling).card(file)
        for reading in readings_of(file)
        for scaling in ([reading.scaling] if reading.scaling else SCALINGS.values())
        if not reading.head.options.get("first_label") or reading.head.decoder == "faster-rcnn"
    ]
    card = min(cards, key=lambda card: _miss(Model(network, card), rgb, expected))
    models: dict[str, Model | str] = {"as exported": Model(network, card)}
    graph, own_card = load_graph(network.content, card, rgb)
    feeds = feeds_for(graph, own_card.input, rgb)
    graph, own_card = cut_yolo_head(graph, own_card, feeds)
    int8 = make_plan(
        graph, measure_spreads(graph, [feeds]), Recipe(100, True, True), TARGETS["x86"]
    )
    for suffix in SUFFIXES:
        workshop = Workshop(graph, own_card, TARGETS["x86"], suffix)
        try:
            models[suffix] = workshop.build("fp32", Plan(graph)).model()
            # Random weights make int8 results meaningless, but the file must run.
            workshop.build("int8", int8).model().map([rgb], np.asarray, lambda _, outputs: outputs)
        except Unsupported as error:
            models[suffix] = str(error)
    print(f"{folder.name}: {card.head.decoder}, written as {own_card.head.decoder}")
    for name, model in models.items():
        said = (
            model
            if isinstance(model, str)
            else "{:.3f} px, {:.5f} in score".format(*differences(model, rgb, expected))
        )
        print(f"    {name}: {said}")
    return all(isinstance(m, str) or _miss(m, rgb, expected) <= 1 for m in models.values())


def _miss(model: Model, rgb: np.ndarray, expected: dict) -> float:
    try:
        px, score = differences(model, rgb, expected)
    except IndexError:  # a reading with too few columns for the classes
        return np.inf
    return max(px / MAX_PX, score / MAX_SCORE)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    folders = [root / name for name in sys.argv[2:]] or sorted(root.iterdir())
    wrong = [folder.name for folder in folders if not check(folder)]
    sys.exit(f"These differ: {', '.join(wrong)}" if wrong else 0)
