"""Int8 weights that are narrow enough for the fast multiplication of an x86 CPU without VNNI.

That instruction adds two neighbouring products of unsigned and signed bytes in 16 bits. It cannot
overflow if the two weights add up to no more than 128, because 255 * 128 fits. This keeps more
precision than weights of 7 bits do, since large weights are seldom neighbours.
"""

import numpy as np

MAX_PAIR = 128
MAX_PAIR_BEFORE_ROUNDING = MAX_PAIR - 2  # rounding moves each weight by less than one


def largest_pairs(weights: np.ndarray) -> np.ndarray:
    """For each output, the largest magnitude of a pair's sum.

    Outputs come first, and the other axes are in the order in which the products are added.
    """
    rows = weights.reshape(len(weights), -1).astype(np.float32)
    sums = rows[:, :-1] + rows[:, 1:]
    return np.abs(sums[:, :: _pair_step(weights)]).max(axis=1, initial=0)


def _pair_step(weights: np.ndarray) -> int:
    """With an odd number of channels, the pairs depend on whether a kernel pads them."""
    return 1 if weights.shape[-1] % 2 else 2


def with_pairs_clipped(weights: np.ndarray) -> np.ndarray:
    """For int8 weights that were scaled to be narrow, and that rounding took a little over."""
    rows = weights.reshape(len(weights), -1).astype(np.int16)
    for start in range(0, 2, _pair_step(weights)):
        sums = rows[:, start:-1:2] + rows[:, start + 1 :: 2]
        rows[:, start:-1:2] -= sums - sums.clip(-MAX_PAIR, MAX_PAIR)
    return rows.astype(np.int8).reshape(weights.shape)


def narrowed(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """New weights, and the factor that each output's were multiplied by."""
    rows, largest = weights.reshape(len(weights), -1).astype(np.float32), largest_pairs(weights)
    if largest.max() <= MAX_PAIR:
        return weights, np.ones(len(weights), np.float32)
    factors = np.where(largest > MAX_PAIR, MAX_PAIR_BEFORE_ROUNDING / largest.clip(1), 1)
    steps = _rounded_without_bias(rows * factors[:, None])
    return steps.astype(np.int8).reshape(weights.shape), factors


def _rounded_without_bias(rows: np.ndarray) -> np.ndarray:
    """Each row keeps its sum, so what all inputs have in common adds no error."""
    lower = np.floor(rows)
    rounded_up = np.round((rows - lower).sum(axis=1, keepdims=True))
    order = np.argsort(lower - rows, axis=1, kind="stable")  # so that every CPU breaks ties alike
    ups = np.empty(rows.shape, bool)
    np.put_along_axis(ups, order, np.arange(rows.shape[1]) < rounded_up, axis=1)
    return lower + ups
