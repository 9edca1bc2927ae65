"""Comparing classifiers on crops."""

from collections.abc import Callable

import numpy as np

from ripeline.calibrate.datasets import Dataset
from ripeline.calibrate.metrics.intervals import interval_by_group
from ripeline.calibrate.sampling import covering
from ripeline.calibrate.thresholds import default_pick_threshold
from ripeline.convert.gate.comparison import (
    NEAR_LINE,
    Change,
    Comparison,
    Estimate,
    recall_by_class,
    share_of,
)
from ripeline.convert.gate.crops import collect_crops
from ripeline.edge.models.model import Model
from ripeline.edge.perception.classifier import Classifier

_CHECK_CROPS, _POOL_CROPS, _CALIBRATION_CROPS = 1000, 600, 128
_FIRST_CROPS, _RANKING_CROPS = 300, 16


class ClassifierTrial:
    def __init__(self, original: Model, check: Dataset, sets_thresholds: bool) -> None:
        self.card = original.card
        self._crops = collect_crops(check, self.card, _CHECK_CROPS)
        self.samples = list(dict.fromkeys(self._crops.samples))
        self._before = Classifier(original).classify_crops(self._crops.pictures)
        self._has_labels = check.kind != "photos"
        if self._has_labels and sets_thresholds:
            unseen = np.array([sample.split == "val" for sample in self._crops.samples])
            rows = unseen if unseen.any() else ~unseen
            pick = default_pick_threshold(self._crops.truth[rows], self._before[rows])
            thresholds = self.card.thresholds.model_copy(update={"pick": pick})
            self.card = self.card.model_copy(update={"thresholds": thresholds})

    def compare(self, model: Model, most_flipped: float = 1) -> Comparison:
        classifier, pictures = Classifier(model), self._crops.pictures
        first = classifier.classify_crops(pictures[:_FIRST_CROPS])
        so_far = self._comparison(first)
        if so_far.flipped.value * len(first) > most_flipped * len(pictures):
            return so_far
        return self._comparison(
            np.vstack([first, classifier.classify_crops(pictures[_FIRST_CROPS:])])
        )

    def _comparison(self, after: np.ndarray) -> Comparison:
        """On the first crops, as many as `after` has rows."""
        crops, line, before = self._crops, self.card.thresholds.pick, self._before[: len(after)]
        top = before.argmax(axis=1)
        runner_up, best = np.sort(before, axis=1)[:, -2:].T
        nearly_tied = best - runner_up < 2 * NEAR_LINE
        renamed = after.argmax(axis=1) != top
        crossed = (before >= line) != (after >= line)
        flipped = (renamed & ~nearly_tied) | (crossed & (abs(before - line) >= NEAR_LINE)).any(
            axis=1
        )
        changed = renamed | crossed.any(axis=1)

        judged = np.flatnonzero(self._has_labels | ~nearly_tied | nearly_tied.all())
        truth = (crops.truth if self._has_labels else top)[judged]
        right_before, right_after = (p[judged].argmax(axis=1) == truth for p in (before, after))
        lost = right_before.astype(float) - right_after
        groups = [crops.samples[row].group for row in judged]
        shift = after[np.arange(len(top)), top] - best
        return Comparison(
            metric="accuracy" if self._has_labels else "agreement with the original",
            original=float(right_before.mean()),
            candidate=float(right_after.mean()),
            loss=Estimate(
                float(lost.mean()), interval_by_group(lambda r: lost[r].mean(), groups, 300)
            ),
            fruit=len(top),
            flipped=share_of(flipped, crops.samples[: len(after)]),
            flipped_near_line=float((changed & ~flipped).mean()),
            score_shift=float(shift.mean()),
            score_error=float(abs(shift).mean()),
            box_error=0,
            recall=recall_by_class(self.card.classes, truth, right_before, right_after),
            changes=[
                Change(
                    crops.samples[row],
                    crops.xyxy_px[row],
                    self._in_words(before[row]),
                    self._in_words(after[row]),
                    not flipped[row],
                )
                for row in np.flatnonzero(changed)
            ],
        )

    def _in_words(self, probabilities: np.ndarray) -> str:
        return f"{self.card.classes[probabilities.argmax()]} {probabilities.max():.2f}"

    def typical_work(self, model: Model) -> Callable[[], object]:
        classifier = Classifier(model)
        return lambda: classifier.classify_crops(self._crops.pictures[:1])

    def calibration_pictures(
        self, pool: Dataset, model: Model
    ) -> tuple[list[np.ndarray], list[str]]:
        crops = collect_crops(pool, model.card, _POOL_CROPS)
        kinds = crops.truth
        if not self._has_labels:
            kinds = Classifier(model).classify_crops(crops.pictures).argmax(axis=1)
        chosen = covering(crops.pictures, kinds.tolist(), _CALIBRATION_CROPS)
        missing = [
            name for index, name in enumerate(self.card.classes) if index not in kinds[chosen]
        ]
        return [crops.pictures[index] for index in chosen], missing

    def error_meter(self, model: Model, pictures: list[np.ndarray]) -> Callable[[Model], float]:
        def softened(other: Model) -> np.ndarray:
            """On pictures that it was trained on a model is sure, which would hide any error."""
            weights = Classifier(other).classify_crops(pictures[:_RANKING_CROPS]) ** 0.25
            return np.sqrt(weights / weights.sum(axis=1, keepdims=True))

        wanted = softened(model)
        return lambda other: float(np.square(softened(other) - wanted).sum(axis=1).mean())
