"""Make a `.keras` file with its card from the weights that `fruit.py` or `maturity.py` saved.

    python -m benchmarks.starters.package fruit DATA WEIGHTS FOLDER
    python -m benchmarks.starters.package oil-palm-maturity DATA WEIGHTS FOLDER

`fruit` also writes FOLDER/fruit, a dataset of all crops for `ripeline convert`.
"""

import argparse
from importlib.metadata import version
from pathlib import Path

import cv2
import keras
import numpy as np
from scipy.special import softmax

from benchmarks.starters.fruit_photos import CARD, SOURCES
from benchmarks.starters.maturity_crops import SPEC, opened_crops
from ripeline.core import boxes
from ripeline.datasets import Dataset, load_dataset
from ripeline.datasets.splits import NO_FOLD
from ripeline.edge.models.card import Card, Thresholds
from ripeline.edge.models.card_store import embed_card
from ripeline.edge.perception.detector import Detector
from ripeline.evaluate.metrics.detection import AP_MIN_SCORE, best_threshold, truths_for
from ripeline.evaluate.reference import with_reference
from ripeline.train.backbones import BACKBONES
from ripeline.train.classifier.metrics import CropPredictions, new_card, with_scores
from ripeline.train.classifier.network import build_extractor, with_head
from ripeline.train.data.photometric import degrade
from ripeline.train.detector.network import build_detector
from ripeline.train.options import NO_WEIGHTS, Arch, ClassifierOptions, DetectorOptions
from ripeline.train.trained import as_deployed

PALM_CREDIT = (
    "Suharjito et al. 2023, labelled in Roboflow Universe palmoil-njvos/palm-oil-vjznz, CC BY 4.0"
)
FRUIT_CREDIT = (
    "AppleBBCH81, AppleBBCH76, Pear640, CherryBBCH81 and CherryBBCH72, Institute of Horticulture "
    "(LatHort), CC BY 4.0; Wu, Wang, Liu and Sun 2023, doi:10.17632/8h3s6jkyff.1, CC BY 4.0; "
    f"{PALM_CREDIT}; tomatoes by Sriram Mahendran, MIT; Fruits-360, Horea Muresan and Mihai "
    "Oltean, MIT"
)
TRAIN_PHOTOS_PER_SOURCE = 16  # they only calibrate the int8 ranges


def write_dataset(data: Path, root: Path) -> Dataset:
    """Half of the photos are degraded, so that the threshold and int8 ranges suit poor light."""
    random = np.random.default_rng(0)
    # The others have no val split, or fruit that are too large at the starter's scale.
    for source in sorted(set(SOURCES) - {"tomatoes", "palm"}):
        dataset = load_dataset(data / source)
        train = dataset.split("train").samples
        samples = [*train[:: len(train) // TRAIN_PHOTOS_PER_SOURCE], *dataset.split("val").samples]
        for number, (sample, rgb) in enumerate(dataset.with_samples(samples).photos()):
            name = f"{Path(source).name}-{number}x"
            images, labels = (root / kind / str(sample.split) for kind in ("images", "labels"))
            for folder in (images, labels):
                folder.mkdir(parents=True, exist_ok=True)
            rgb = degrade(rgb, random, 0.4) if number % 2 else rgb
            cv2.imwrite(str(images / f"{name}.jpg"), rgb[..., ::-1])
            rows = np.hstack([boxes.centres(sample.xyxy_px), boxes.sides(sample.xyxy_px)])
            rows /= np.tile(sample.size_px, 2)
            np.savetxt(labels / f"{name}.txt", rows, "0 %.5f %.5f %.5f %.5f")
    (root / "data.yaml").write_text("names: [fruit]\n")
    return load_dataset(root)


def save(network: keras.Model, card: Card, dataset: Dataset, arch: Arch, out: Path) -> None:
    provenance = {
        "trained_by": f"ripeline {version('ripeline')}",
        "arch": arch.value,
        "weights": BACKBONES[arch].default_weights,
        "teacher": "facebook/dinov2-small",
        "credit": FRUIT_CREDIT if card.task == "detect" else PALM_CREDIT,
    }
    model = as_deployed(network, card.model_copy(update={"provenance": provenance}))
    out.write_bytes(model.network.content)
    embed_card(out, with_reference(model, dataset))


def fruit(data: Path, weights: Path, folder: Path) -> None:
    dataset = write_dataset(data, folder / "fruit")
    network = build_detector(BACKBONES[DetectorOptions.arch], NO_WEIGHTS, 1)
    network.load_weights(weights)
    detector, val = Detector(as_deployed(network, CARD)), dataset.split("val")
    found = [detector.detect(rgb, AP_MIN_SCORE) for _, rgb in val.photos()]
    threshold = best_threshold(truths_for(val, val.samples, CARD.classes), found)
    card = CARD.model_copy(update={"thresholds": Thresholds(score=threshold)})
    save(network, card, dataset, DetectorOptions.arch, folder / "fruit.keras")


def maturity(data: Path, weights: Path, folder: Path) -> None:
    dataset, options = load_dataset(data / "palm").without_test(), ClassifierOptions()
    extractor = build_extractor(options, SPEC.width_px, NO_WEIGHTS)
    networks = with_head(extractor, options, 0.2, len(dataset.classes))
    networks.to_logits.load_weights(weights)
    logits = np.load(str(weights).replace("weights.h5", "logits.npy"))
    with opened_crops(dataset) as (crops, fold, splits, job):
        held = np.flatnonzero(fold != NO_FOLD)
        predictions = {"cross_validation": CropPredictions(held, softmax(logits[held], axis=1))}
        card = with_scores(new_card(dataset.classes, SPEC), predictions, crops, splits, job)
    save(networks.to_probabilities, card, dataset, options.arch, folder / "oil-palm-maturity.keras")


def main() -> None:
    makers = {"fruit": fruit, "oil-palm-maturity": maturity}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=makers)
    for name in ("data", "weights", "folder"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    makers[arguments.name](arguments.data, arguments.weights, arguments.folder)


if __name__ == "__main__":
    main()
