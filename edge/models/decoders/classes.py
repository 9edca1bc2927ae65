"""Classifier heads. A single output unit speaks for the second of two classes."""

from collections.abc import Sequence

import numpy as np

from ripeline.edge.models.card import Card


def decode_probabilities(outputs: Sequence[np.ndarray], card: Card) -> np.ndarray:
    values = np.clip(outputs[0].ravel().astype(np.float32), 1e-9, 1)
    if len(values) == 1:
        return np.array([1 - values[0], values[0]])
    return values / values.sum()  # int8 steps leave the sum a little off


def decode_logits(outputs: Sequence[np.ndarray], card: Card) -> np.ndarray:
    logits = outputs[0].ravel().astype(np.float32)
    if len(logits) == 1:
        logits = np.array([0, logits[0]], np.float32)
    odds = np.exp(logits - logits.max())
    return odds / odds.sum()
