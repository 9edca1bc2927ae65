"""Weights in 8 bits, with a scale for each output channel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ripeline.edge.models.runtimes.narrow_weights import (
    MAX_PAIR_BEFORE_ROUNDING,
    largest_pairs,
    with_pairs_clipped,
)

_LARGEST_BIAS_STEPS = 2**30


@dataclass(frozen=True, eq=False)
class QuantizedWeights:
    stored: np.ndarray  # int8, output channels first
    scales: np.ndarray

    @property
    def real(self) -> np.ndarray:
        return self.stored * self.scales.reshape(-1, *[1] * (self.stored.ndim - 1))

    def stored_bias(self, bias: np.ndarray, input_scale: float) -> tuple[np.ndarray, np.ndarray]:
        """The bias as int32, and its scales: those of the products of input and weights."""
        scales = self.scales * np.float32(input_scale)
        return np.round(bias.astype(np.float64) / scales).astype(np.int32), scales


def quantize_weights(
    weights: np.ndarray,
    bias: np.ndarray,
    input_scale: float | None,
    rounded: Callable[[np.ndarray], np.ndarray] = np.round,
    is_narrow: bool = False,
) -> QuantizedWeights:
    """`is_narrow` is for a convolution that a CPU without VNNI is to run without overflow."""
    rows = weights.reshape(len(weights), -1)
    scales = np.maximum(np.abs(rows).max(axis=1) / 127, 1e-12)
    if is_narrow:
        pairs = largest_pairs(np.moveaxis(weights, 1, -1))
        scales = np.maximum(scales, pairs / MAX_PAIR_BEFORE_ROUNDING)
    if input_scale:  # the bias of a channel with near-zero weights must still fit int32
        scales = np.maximum(scales, np.abs(bias) / input_scale / _LARGEST_BIAS_STEPS)
    scales = scales.astype(np.float32)
    stored = rounded(rows / scales[:, None]).astype(np.int8, copy=False).reshape(weights.shape)
    if is_narrow:
        stored = np.moveaxis(with_pairs_clipped(np.moveaxis(stored, 1, -1)), -1, 1).copy()
    return QuantizedWeights(stored, scales)
