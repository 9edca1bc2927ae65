"""Rows of arrays, grouped by a number from 0 up."""

from collections.abc import Iterator

import numpy as np


def best_of_each(group: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """The row with the most merit in each group, in the groups' order."""
    order = np.lexsort((-merit, group))
    return order[np.flatnonzero(np.diff(group[order], prepend=-1))]


def split_by(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key, in order, with its rows."""
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    ends = [*starts[1:], len(keys)]
    for value, start, end in zip(values.tolist(), starts, ends, strict=False):
        yield value, order[start:end]
