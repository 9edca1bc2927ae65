"""Classifying each fruit from a crop of the full-resolution frame."""

import math
from collections.abc import Sequence

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.errors import InputError
from ripeline.edge.models.card import InputSpec
from ripeline.edge.models.decoders import CLASS_DECODERS
from ripeline.edge.models.model import Model
from ripeline.edge.models.pixels import fitted


def cut_out(rgb: np.ndarray, xyxy_px: np.ndarray, margin: float = 0) -> np.ndarray:
    """A view of one box and its margin, at least a pixel large and inside the frame."""
    height, width = rgb.shape[:2]
    grow = boxes.sides(xyxy_px) * margin
    left, top = np.clip(np.floor(xyxy_px[:2] - grow), 0, (width - 1, height - 1)).astype(int)
    right, bottom = (math.ceil(edge) for edge in xyxy_px[2:] + grow)
    return rgb[top : max(bottom, top + 1), left : max(right, left + 1)]


def crop_for(rgb: np.ndarray, xyxy_px: np.ndarray, spec: InputSpec) -> np.ndarray:
    """The picture that a classifier is shown for one box: in training, calibration and use."""
    return fitted(cut_out(rgb, xyxy_px, spec.crop_margin), spec)


class Classifier:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.card = model.card
        if self.card.head.decoder not in CLASS_DECODERS:
            raise InputError(
                f"The card of {model.network.name} names the decoder {self.card.head.decoder!r}. "
                f"Those for classifiers are: {', '.join(CLASS_DECODERS)}."
            )
        self._decode = CLASS_DECODERS[self.card.head.decoder]

    def classify(self, rgb: np.ndarray, xyxy_px: np.ndarray) -> np.ndarray:
        """(boxes, classes) probabilities."""
        return self.classify_crops([crop_for(rgb, box, self.card.input) for box in xyxy_px])

    def classify_crops(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """The same, for pictures that `crop_for` made."""
        rows = self.model.map(crops, np.asarray, self._probabilities)
        return np.array(rows, np.float32).reshape(len(crops), len(self.card.classes))

    def _probabilities(self, crop: np.ndarray, outputs: list[np.ndarray]) -> np.ndarray:
        probabilities = self._decode(outputs, self.card)
        name = self.model.network.name
        if len(probabilities) != len(self.card.classes):
            raise InputError(
                f"{name} tells {len(probabilities)} classes apart, but {len(self.card.classes)} "
                f"are named: {', '.join(self.card.classes)}."
            )
        if not np.isfinite(probabilities).all():
            raise InputError(
                f"{name} gives NaN. Its weights are damaged: train or export it again."
            )
        return probabilities
