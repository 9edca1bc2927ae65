"""Detector and classifier together: what every command calls to see fruit."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ripeline.edge.detections import Detections
from ripeline.edge.models.loading import load_model
from ripeline.edge.models.model import Model
from ripeline.edge.models.runtimes import CPU
from ripeline.edge.perception.classifier import Classifier
from ripeline.edge.perception.detector import Detector
from ripeline.edge.perception.scaling import FruitPx


@dataclass(frozen=True, eq=False)
class Sightings:
    """The fruit in one frame. `found.class_id` is each one's likeliest class."""

    found: Detections
    probabilities: np.ndarray  # (fruit, classes)


class Perceiver:
    def __init__(
        self,
        detector: Detector,
        classifier: Classifier | None = None,
        min_score: float | None = None,
    ) -> None:
        self.detector = detector
        self.classifier = classifier
        self.min_score = detector.card.thresholds.score if min_score is None else min_score
        # The card of the model that names the fruit.
        self.card = (classifier or detector).card
        self.classes = self.card.classes

    @property
    def models(self) -> dict[str, Model]:
        parts = {"detector": self.detector, "classifier": self.classifier}
        return {role: part.model for role, part in parts.items() if part}

    @classmethod
    def load(
        cls,
        detector: str | Path,
        classifier: str | Path | None = None,
        *,
        min_score: float | None = None,
        fruit_px: FruitPx | None = None,
        accelerator: str = CPU,
        threads_per_tile: int = 1,
    ) -> "Perceiver":
        """The last two are for the detector. Crops are small, and are classified on the CPU."""
        return cls(
            Detector(load_model(detector, "detect", None, accelerator, threads_per_tile), fruit_px),
            Classifier(load_model(classifier, "classify")) if classifier else None,
            min_score,
        )

    def see(self, rgb: np.ndarray) -> Sightings:
        found = self.detector.detect(rgb, self.min_score)
        if self.classifier is None:
            return Sightings(found, np.eye(len(self.classes), dtype=np.float32)[found.class_id])
        probabilities = self.classifier.classify(rgb, found.xyxy_px)
        named = Detections(found.xyxy_px, found.score, probabilities.argmax(axis=1))
        return Sightings(named, probabilities)
