"""Weights in 8 bits, with a step for each output channel."""

from dataclasses import dataclass

import numpy as np

_LARGEST_BIAS_STEPS = 2**30


@dataclass(frozen=True, eq=False)
class ByteWeights:
    stored: np.ndarray  # int8, output channels first
    scales: np.ndarray

    @property
    def real(self) -> np.ndarray:
        return self.stored * self.scales.reshape(-1, *[1] * (self.stored.ndim - 1))

    def stored_bias(self, bias: np.ndarray, input_scale: float) -> tuple[np.ndarray, np.ndarray]:
        """The bias as int32 on the grid of the products, and that grid's steps."""
        scales = self.scales * np.float32(input_scale)
        return np.round(bias.astype(np.float64) / scales).astype(np.int32), scales


def to_bytes(
    weights: np.ndarray, bias: np.ndarray, input_scale: float | None, balanced: bool
) -> ByteWeights:
    rows = weights.reshape(len(weights), -1)
    scales = np.maximum(np.abs(rows).max(axis=1) / 127, 1e-12)
    if input_scale:  # a channel whose weights have died must still hold its bias
        scales = np.maximum(scales, np.abs(bias) / input_scale / _LARGEST_BIAS_STEPS)
    scales = scales.astype(np.float32)
    steps = (rows / scales[:, None]).reshape(*weights.shape[:2], -1)
    rounded = _rounded_in_balance(steps) if balanced and steps.shape[2] > 1 else np.round(steps)
    return ByteWeights(np.clip(rounded, -127, 127).astype(np.int8).reshape(weights.shape), scales)


def _rounded_in_balance(steps: np.ndarray) -> np.ndarray:
    """Round so that the errors of each kernel cancel, since neighbouring pixels are alike."""
    rounded = np.round(steps)
    errors = rounded - steps
    excess = np.round(errors.sum(axis=2, keepdims=True))
    rank = np.argsort(np.argsort(-errors * np.sign(excess), axis=2), axis=2)
    return rounded - np.sign(excess) * (rank < np.abs(excess))
