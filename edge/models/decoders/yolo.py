"""Ultralytics YOLO heads, from v8 on."""

from collections.abc import Sequence

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.detections import Detections
from ripeline.edge.models.card import Card


def decode_raw(
    outputs: Sequence[np.ndarray], card: Card, size_px: tuple[int, int], min_score: float
) -> Detections:
    """(1, 4 + classes, cells): centre and size, then each class's score."""
    cells = outputs[0][0]
    scores = cells[4 : 4 + len(card.classes)]
    kept = np.flatnonzero(scores.max(axis=0) >= min_score)
    scores = scores[:, kept]
    return Detections(
        boxes.from_centres(cells[:4, kept].T), scores.max(axis=0), scores.argmax(axis=0)
    )


def decode_end_to_end(
    outputs: Sequence[np.ndarray], card: Card, size_px: tuple[int, int], min_score: float
) -> Detections:
    """(1, rows, 6): corners, score, class."""
    rows = outputs[0][0]
    rows = rows[rows[:, 4] >= min_score]
    return Detections(rows[:, :4], rows[:, 4], np.round(rows[:, 5]))
