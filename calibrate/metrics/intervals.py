"""Intervals that respect that photos of one clip, and fruit of one photo, are alike."""

from collections.abc import Callable, Sequence

import numpy as np


def interval_by_group(
    statistic: Callable[[np.ndarray], float], groups: Sequence[str] | np.ndarray, rounds: int = 1000
) -> tuple[float, float] | None:
    """The 95% bootstrap interval of `statistic(rows)`, drawing whole groups of rows.

    None with fewer than three groups, where it would say nothing.
    """
    _, group_of_row, counts = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    if len(counts) < 3:
        return None
    members = np.split(np.argsort(group_of_row, kind="stable"), np.cumsum(counts)[:-1])
    random = np.random.default_rng(0)
    values = [
        statistic(
            np.concatenate([members[g] for g in random.integers(len(counts), size=len(counts))])
        )
        for _ in range(rounds)
    ]
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)
