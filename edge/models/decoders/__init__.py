"""Reading a network's outputs. A card's `head.decoder` names one of these."""

from collections.abc import Callable, Sequence

import numpy as np

from ripeline.edge.detections import Detections
from ripeline.edge.models.card import Card
from ripeline.edge.models.decoders import classes, yolo

# (outputs, card, the tile's (width, height), min_score) -> boxes in the tile's pixels.
# They may overlap and overshoot: merging deals with both.
BoxDecoder = Callable[[Sequence[np.ndarray], Card, tuple[int, int], float], Detections]
# (outputs, card) -> one probability for each class.
ClassDecoder = Callable[[Sequence[np.ndarray], Card], np.ndarray]

BOX_DECODERS: dict[str, BoxDecoder] = {
    "yolo": yolo.decode_raw,
    "yolo-end-to-end": yolo.decode_end_to_end,
}
CLASS_DECODERS: dict[str, ClassDecoder] = {
    "probabilities": classes.decode_probabilities,
    "logits": classes.decode_logits,
}
