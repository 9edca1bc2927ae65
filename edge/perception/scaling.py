"""Choosing the scale at which a detector sees frames. At a wrong one it quietly finds nothing."""

import re

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.errors import InputError
from ripeline.edge.models.card import Card, InputSpec, Scale
from ripeline.edge.perception.tiling import fit_scale

FruitPx = tuple[float, float]

# Detectors bear this much error in scale, and resampling blurs, so nearer scales count as 1.
_NEAR_ONE = 1.12
MAX_ENLARGEMENT = 8


def parse_fruit_px(text: str | None) -> FruitPx | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:(?:-|\u2013|:)\s*(\d+\.?\d*))?\s*", text)
    if match:
        smallest, largest = float(match[1]), float(match[2] or match[1])
        if 1 <= smallest <= largest:
            return smallest, largest
    raise InputError(f"--fruit-px is {text!r}. Give the fruit's size in pixels, such as 40-100.")


def fruit_px_of(xyxy_px: np.ndarray) -> FruitPx:
    """The sizes of small and large fruit among these boxes, as a card states them."""
    small, large = np.percentile(boxes.sizes(xyxy_px), [2, 98])
    return round(float(small), 1), round(float(large), 1)


def factor_for(scale: Scale, frame_px: tuple[int, int], spec: InputSpec) -> float:
    """Network pixels for each pixel of this frame."""
    return scale.factor * (fit_scale(frame_px, spec) if scale.relative_to == "frame" else 1)


def known_scale(card: Card, fruit_px: FruitPx | None) -> Scale | None:
    if fruit_px is None:
        return card.scale
    if card.fruit_px is None:
        return None
    factor = sum(card.fruit_px) / sum(fruit_px)
    if factor > MAX_ENLARGEMENT:
        raise InputError(
            f"Fruit of {fruit_px[0]:g} to {fruit_px[1]:g} px are too small for a model that knows "
            f"them at {card.fruit_px[0]:g} to {card.fruit_px[1]:g} px. Move the camera closer."
        )
    return Scale(relative_to="pixels", factor=1 if 1 / _NEAR_ONE < factor < _NEAR_ONE else factor)
