"""Measuring a card's `reference`: the light in a model's photos, and how much change it bears.

The tolerance is measured by relighting a few photos, so a model that was trained for many kinds
of light gets a wide one. `edge/perception/domain_shift.py` compares frames with the result.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import cv2
import numpy as np

from ripeline.core import boxes
from ripeline.core.detections import Detections
from ripeline.datasets import Dataset, Sample
from ripeline.edge.models.card import FORMAT_VERSION, Card, LightRange, Reference, Scale
from ripeline.edge.models.model import Model
from ripeline.edge.perception.classifier import Classifier, crop_for, cut_out
from ripeline.edge.perception.detector import Detector
from ripeline.edge.perception.domain_shift import LIGHT_MEASURES, light_of, relit
from ripeline.edge.perception.scale import factor_for
from ripeline.evaluate.metrics.detection import match_boxes

# From a change of light to the share of the model's results that stay the same.
_Retention = Callable[[np.ndarray], float]

_PHOTOS, _CROPS = 32, 96
_PROBED_PHOTOS, _PROBED_CROPS = 8, 16
_MAX_WINDOW_PX = 640
_MIN_RETENTION = 0.8
_NOISE_LEVELS = 2
_TRIED_STOPS = (1, 1.5, 2, 2.75, 3.5, 4.5, 6, 8)  # eight, so that a bisection needs three trials


def with_reference(model: Model, dataset: Dataset) -> Card:
    """The model's card with a `reference` from these photos. Unchanged if they show no fruit."""
    dataset = dataset.without_test()
    measure = _classifier_reference if model.card.task == "classify" else _detector_reference
    reference = measure(model, dataset)
    if reference is None:
        return model.card
    return model.card.model_copy(update={"format_version": FORMAT_VERSION, "reference": reference})


def _detector_reference(model: Model, dataset: Dataset) -> Reference | None:
    detector = Detector(model)
    lights, windows = [], []
    for sample, rgb in _spread(dataset, _PHOTOS):
        lights.append(light_of(rgb))
        windows.append(_window(sample, rgb, model.card))

    def detect(rgb: np.ndarray, scale: Scale | None) -> Detections:
        min_score = model.card.thresholds.score
        return detector.detect_at(rgb, scale or detector.scale_for(rgb), min_score)

    found = [detect(*window) for window in windows]
    with_fruit = [pair for pair in zip(windows, found, strict=True) if len(pair[1])]
    if not with_fruit:
        return None
    probed = [with_fruit[index] for index in _evenly(len(with_fruit), _PROBED_PHOTOS)]

    def retention(change: np.ndarray) -> float:
        kept = [
            match_boxes(before, detect(_photographed(rgb, change), scale).xyxy_px) >= 0
            for (rgb, scale), before in probed
        ]
        return float(np.concatenate(kept).mean())

    return _reference(lights, retention, round(Detections.join(found).confidence, 3))


def _classifier_reference(model: Model, dataset: Dataset) -> Reference | None:
    classifier, lights, crops = Classifier(model), [], []
    for sample, rgb in _spread(dataset, _CROPS):
        for xyxy_px in sample.xyxy_px[:_PROBED_CROPS]:
            lights.append(light_of(cut_out(rgb, xyxy_px)))
            crops.append(crop_for(rgb, xyxy_px, model.card.input))
    if not crops:
        return None
    crops = [crops[index] for index in _evenly(len(crops), _PROBED_CROPS)]
    before = classifier.classify_crops(crops).argmax(axis=1)

    def retention(change: np.ndarray) -> float:
        after = classifier.classify_crops([_photographed(crop, change) for crop in crops])
        return float(np.mean(after.argmax(axis=1) == before))

    return _reference(lights, retention, None)


def _photographed(rgb: np.ndarray, change: np.ndarray) -> np.ndarray:
    """In other light, and with a sensor's noise, which is what makes a dark picture hard."""
    height, width, channels = rgb.shape
    noise = _noise_patch(channels)[:height, :width]
    more = height - noise.shape[0], width - noise.shape[1]
    noise = cv2.copyMakeBorder(noise, 0, more[0], 0, more[1], cv2.BORDER_WRAP)
    return cv2.add(relit(rgb, change), noise, dtype=cv2.CV_8U)


@cache
def _noise_patch(channels: int) -> np.ndarray:
    """It is repeated over a large picture, because drawing noise takes longer than detecting."""
    noise = np.random.default_rng(0).normal(
        0, _NOISE_LEVELS, (_MAX_WINDOW_PX, _MAX_WINDOW_PX, channels)
    )
    return noise.round().astype(np.int8)


def _reference(
    lights: Sequence[np.ndarray], retention: _Retention, confidence: float | None
) -> Reference:
    low, median, high = np.percentile(lights, (0, 50, 100), axis=0).round(2).tolist()
    ranges = {
        name: LightRange(
            median=median[index],
            seen=(low[index], high[index]),
            tolerated=(_tolerated_stops(retention, -axis), _tolerated_stops(retention, axis)),
        )
        for index, (name, axis) in enumerate(zip(LIGHT_MEASURES, np.eye(3), strict=True))
    }
    return Reference(**ranges, confidence=confidence)


def _tolerated_stops(retention: _Retention, direction: np.ndarray) -> float:
    """The smallest change that loses a fifth of the results, or else the largest one."""
    index = bisect.bisect_left(
        _TRIED_STOPS[:-1], True, key=lambda stops: retention(stops * direction) < _MIN_RETENTION
    )
    return _TRIED_STOPS[index]


def _spread(dataset: Dataset, count: int) -> Iterator[tuple[Sample, np.ndarray]]:
    """Photos from all over the dataset."""
    samples = dataset.samples
    return dataset.with_samples(samples[index] for index in _evenly(len(samples), count)).photos()


def _evenly(length: int, count: int) -> Sequence[int]:
    return np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()


def _window(sample: Sample, rgb: np.ndarray, card: Card) -> tuple[np.ndarray, Scale | None]:
    """About one tile of a photo, around a labelled fruit if it has one, and its scale."""
    if card.scale is None or (card.scale.relative_to == "frame" and card.scale.factor <= 1):
        return rgb, card.scale
    size_px = np.array(rgb.shape[1::-1])
    factor = factor_for(card.scale, (rgb.shape[1], rgb.shape[0]), card.input)
    side_px = np.minimum(np.minimum(card.input.size_px, _MAX_WINDOW_PX) / factor, size_px)
    centre_px = boxes.centres(sample.xyxy_px)[0] if len(sample.xyxy_px) else size_px / 2
    left, top = np.clip(centre_px - side_px / 2, 0, size_px - side_px).astype(int)
    width, height = side_px.astype(int)
    window = rgb[top : top + height, left : left + width].copy()
    return window, card.scale.model_copy(update={"relative_to": "pixels", "factor": factor})
