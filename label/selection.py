"""Choosing the frames that are most worth labelling, and proposing their boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import simplejpeg
from scipy.spatial.distance import cdist
from tqdm import tqdm

from ripeline.core.class_names import find_class
from ripeline.core.pages import jpeg_bytes
from ripeline.core.schema import FruitPx
from ripeline.datasets.duplicates import thumbnail
from ripeline.edge.models.loading import load_model
from ripeline.edge.models.model import Model
from ripeline.edge.perception.classifier import Classifier
from ripeline.edge.perception.detector import Detector
from ripeline.edge.perception.perceiver import Perceiver
from ripeline.edge.rig.names import STARTER_PREFIX
from ripeline.edge.sources.frame import Frame
from ripeline.label.folder import NO_STAGE, Box, boxes_within

_SPARE_CANDIDATES = 24  # the model sees this many frames more than are wanted
# In grey levels, as an RMS over a thumbnail. A smaller difference is noise or compression.
_MIN_DIFFERENCE = 2
_DOUBT_WEIGHT = 2  # a frame of the most doubtful boxes counts as three times as different


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    jpeg: bytes  # upright, with no EXIF tag, so that every tool shows the same pixels
    appearance: np.ndarray


def load_proposer(
    detector: str,
    classifier: str | None = None,
    min_score: float | None = None,
    fruit_px: FruitPx | None = None,
) -> Perceiver:
    model = load_model(detector, "detect")
    if detector.startswith(STARTER_PREFIX):  # its scale is another camera's, so search for one
        model = Model(model.network, model.card.model_copy(update={"scale": None}))
    classifiers = [Classifier(load_model(classifier, "classify"))] if classifier else []
    # The warning of domain shift would only tell the user to run this command.
    return Perceiver(Detector(model, fruit_px), classifiers, min_score, warns_of_shift=False)


def appearance_of(rgb: np.ndarray) -> np.ndarray:
    """A vector, scaled so that the distance between two is their RMS difference."""
    small = thumbnail(rgb)
    return small.ravel() / np.sqrt(small.size)


def choose_frames(
    frames: Iterable[Frame],
    count: int,
    held: Sequence[np.ndarray],
    perceiver: Perceiver,
    classes: Sequence[str],
) -> list[tuple[Candidate, list[Box]]]:
    """Up to `count` frames with their proposed boxes. `held` are the appearances already there."""
    candidates = most_varied(frames, count + _SPARE_CANDIDATES, held)
    if perceiver.detector:  # or the first frames would be seen at a scale that is not settled
        perceiver.detector.scale_for_photos(simplejpeg.decode_jpeg(one.jpeg) for one in candidates)
    proposals = [
        propose(simplejpeg.decode_jpeg(candidate.jpeg), perceiver, classes)
        for candidate in tqdm(candidates, "Proposing boxes", disable=None, leave=False)
    ]
    appearances = [candidate.appearance for candidate in candidates]
    order = varied_and_doubtful(appearances, [doubt for _, doubt in proposals], held)
    return [(candidates[index], proposals[index][0]) for index in order[:count]]


def most_varied(frames: Iterable[Frame], count: int, held: Sequence[np.ndarray]) -> list[Candidate]:
    """One pass in bounded memory: when the pool is full, one of its two most alike frames goes."""
    pool: list[Candidate] = []
    gaps: list[float] = []  # from each to the nearest of the frames before it, or of `held`
    for frame in frames:
        appearance = appearance_of(frame.rgb)
        levels = appearance.reshape(-1, 3) * np.sqrt(appearance.size)
        is_blank = levels.std(axis=0).max() < _MIN_DIFFERENCE
        gap = _gap(appearance, [*held, *(one.appearance for one in pool)])
        if is_blank or gap < _MIN_DIFFERENCE or (len(pool) == count and gap <= min(gaps)):
            continue
        pool.append(Candidate(frame.name, jpeg_bytes(frame.rgb, quality=95), appearance))
        gaps.append(gap)
        if len(pool) > count:
            dropped = int(np.argmin(gaps))
            del pool[dropped]
            seen = [*held, *(one.appearance for one in pool)]
            gaps[dropped:] = [
                _gap(seen[index], seen[:index]) for index in range(len(held) + dropped, len(seen))
            ]
    return pool


def varied_and_doubtful(
    appearances: Sequence[np.ndarray], doubts: Sequence[float], held: Sequence[np.ndarray]
) -> list[int]:
    """Farthest-point order, with each frame's distance weighted by the model's doubt."""
    weights = 1 + _DOUBT_WEIGHT * np.array(doubts)
    gaps = np.array([_gap(appearance, held) for appearance in appearances])
    order = []
    for _ in appearances:
        order.append(int(np.argmax(gaps * weights)))
        gaps = np.minimum(gaps, cdist([appearances[order[-1]]], appearances)[0])
    return order


def propose(
    rgb: np.ndarray, perceiver: Perceiver, classes: Sequence[str]
) -> tuple[list[Box], float]:
    """The model's boxes under the dataset's classes, and its doubt about them, from 0 to 1."""
    sightings = perceiver.see(rgb)
    found = sightings.found
    ids = [0 if len(classes) == 1 else find_class(name, classes) for name in perceiver.classes]
    class_ids = np.array([NO_STAGE if index is None else index for index in ids])[found.class_id]
    certainty = found.score * sightings.probabilities.max(axis=1)
    xyxy = found.xyxy_px / np.tile(rgb.shape[1::-1], 2)
    return boxes_within(xyxy, class_ids.tolist()), float(1 - certainty.mean()) if len(found) else 0


def _gap(appearance: np.ndarray, others: Sequence[np.ndarray]) -> float:
    return float(cdist([appearance], others).min()) if others else 255
