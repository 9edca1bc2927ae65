"""Training a detector and measuring it."""

import logging
import time
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from ripeline.calibrate.datasets import Dataset, Sample
from ripeline.calibrate.metrics.detection import (
    AP_MIN_SCORE,
    Truth,
    average_precision,
    best_threshold,
    scored_hits,
    truths_for,
)
from ripeline.edge.detections import Detections
from ripeline.edge.models.card import Card, Scale, Thresholds
from ripeline.edge.models.pixels import resized
from ripeline.edge.perception.detector import Detector
from ripeline.edge.perception.scaling import factor_for
from ripeline.train.backbones import BACKBONES, weights_name
from ripeline.train.data.pictures import Pictures, read_pictures
from ripeline.train.data.splits import Splits, split_photos
from ripeline.train.descent import Descent, History, Schedule, predictor
from ripeline.train.detector.network import build_detector, detection_loss
from ripeline.train.detector.scenes import Scene, SceneMaker, scene_of
from ripeline.train.detector.sizing import plan_card
from ripeline.train.job import GRACE_S, Job
from ripeline.train.muon import Muon
from ripeline.train.options import DetectorOptions
from ripeline.train.report.boxes import box_page
from ripeline.train.trained import Trained, as_deployed

log = logging.getLogger(__name__)

_PEAK_RATE = 3e-3
_EPOCHS = 60
_STEP_LIMITS = (1500, 12_000)
_CHECKS = 20
_VALIDATION_BATCHES = 6
_AS_STORED = Scale(relative_to="pixels")


@dataclass(frozen=True, eq=False)
class _Looked:
    """The photos of one split that there was time for, and what is in them and was found."""

    photos: list[int]
    truths: list[Truth]
    found: list[Detections]


def fit_detector(dataset: Dataset, options: DetectorOptions, job: Job) -> Trained:
    keras.utils.set_random_seed(options.seed)
    backbone = BACKBONES[options.arch]
    weights = options.weights or backbone.default_weights
    network = build_detector(backbone, weights, len(dataset.classes))
    card = plan_card(dataset.without_test(), options.scale)

    def scaled(sample: Sample, rgb: np.ndarray) -> list[np.ndarray]:
        assert card.scale is not None
        factor = factor_for(card.scale, sample.size_px, card.input)
        width, height = (max(round(side * factor), 1) for side in sample.size_px)
        return [resized(rgb, (width, height), card.input)]

    pictures = read_pictures(dataset, scaled, job)
    splits = split_photos(pictures, options.seed, job)
    log.info("The network sees fruit at %g to %g px", *card.fruit_px or ())
    job.start_learning()
    history = _learn(network, card, pictures, splits, options, job)

    model = as_deployed(network, card)
    looked = {
        name: _look(Detector(model), pictures, splits.photos(name), job)
        for name in ("val", "test")
        if splits.counts[splits.photos(name)].any()
    }
    threshold = best_threshold(looked["val"].truths, looked["val"].found)
    measured = {name: _scores(split, card, threshold) for name, split in looked.items()}
    provenance = {"weights": weights_name(weights), "steps": history.steps}
    update = {"thresholds": Thresholds(score=threshold), "measured": measured}
    card = card.model_copy(update=update | {"provenance": provenance})
    shown = looked.get("test", looked["val"])
    page = box_page(pictures, shown.photos, shown.truths, shown.found, threshold, history.curve)
    return Trained(model.network.content, card, pictures, splits, page)


def _learn(
    network: keras.Model,
    card: Card,
    pictures: Pictures,
    splits: Splits,
    options: DetectorOptions,
    job: Job,
) -> History:
    def photos(name: str) -> list[Scene]:
        samples = pictures.dataset.samples
        return [scene_of(samples[i], pictures.cuts[i][0]) for i in splits.photos(name)]

    def values_in(*names: str) -> int:
        return sum(photo.rgb.size for name in names for photo in photos(name))

    validation = SceneMaker(photos("val"), card)
    batches = [validation.batch(np.random.default_rng(i)) for i in range(_VALIDATION_BATCHES)]
    predict = predictor(network)

    def validate() -> float:
        return float(np.mean([detection_loss(predict(x), *targets) for x, *targets in batches]))

    batch = batches[0][0]
    predict(batch)
    start_s = time.monotonic()
    predict(batch)
    # Twice the bare time, for overlapping tiles and merging.
    measuring_s = 2 * (time.monotonic() - start_s) * values_in("val", "test") / batch.size
    reserve_s = job.saving_s + min(measuring_s, job.left_s / 4)

    steps = options.steps or int(np.clip(_EPOCHS * values_in("train") / batch.size, *_STEP_LIMITS))
    descent = Descent(job, network, Muon(), detection_loss, options.seed)
    schedule = Schedule(steps, _PEAK_RATE, _CHECKS, reserve_s=reserve_s)
    history = descent.run(SceneMaker(photos("train"), card).batch, validate, schedule)
    if history.steps < steps:
        job.note(f"--minutes allowed {history.steps} of {steps} steps. More would train it better.")
    return history


def _look(detector: Detector, pictures: Pictures, photos: np.ndarray, job: Job) -> _Looked:
    dataset = pictures.dataset
    looked = _Looked([], [], [])
    for photo in np.random.default_rng(0).permutation(photos).tolist():
        if job.left_s < -GRACE_S / 4 and any(len(truth.labelled) for truth in looked.truths):
            job.note(f"Time ran out after measuring {len(looked.photos)} of {len(photos)} photos.")
            break
        sample, (rgb,) = dataset.samples[photo], pictures.cuts[photo]
        found = detector.detect_at(rgb, _AS_STORED, AP_MIN_SCORE)
        to_photo = np.tile(np.divide(sample.size_px, rgb.shape[1::-1]), 2)
        looked.photos.append(photo)
        looked.truths.extend(truths_for(dataset, [sample], dataset.classes))
        looked.found.append(found.with_boxes(found.xyxy_px * to_photo))
    return looked


def _scores(looked: _Looked, card: Card, threshold: float) -> dict[str, Any]:
    precision = average_precision(looked.truths, looked.found)
    _, hits = scored_hits(looked.truths, [one[one.score >= threshold] for one in looked.found])
    labelled = sum(len(truth.labelled) for truth in looked.truths)
    return {
        "photos": len(looked.photos),
        "boxes": labelled,
        "ap": precision.ap,
        "ap50": precision.ap50,
        "ap_by_class": {card.classes[i]: ap for i, ap in precision.ap_by_class.items()},
        "precision": float(hits.mean()) if len(hits) else None,
        "recall": int(hits.sum()) / labelled,
    }
