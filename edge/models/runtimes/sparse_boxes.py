"""A YOLO in TFLite, whose box branches run only around the cells that score.

Those branches are a quarter of a YOLO11n's work, and all but a few of their boxes are thrown away.
The same operators run on patches of the same features, so every box that is kept is unchanged.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ripeline.edge.models.runtimes import CPU, Runtime, SkipsBoxes, litert
from ripeline.edge.models.runtimes.tflite_parts import Branch, TfliteParts

_CORE_CELLS = 4  # a patch gives boxes for a square of this side, which holds most of one fruit's
_PATCHES_AT_ONCE = 4  # fixed, because each new shape needs a new interpreter


@dataclass(frozen=True)
class _Split:
    trunk: bytes  # gives each level's features in place of its boxes, and its class logits
    branches: list[Branch]


@lru_cache(maxsize=2)  # each core loads a copy
def _split(content: bytes) -> _Split | None:
    parts = TfliteParts(content)
    outputs = list(parts.outputs)
    branches = [branch for output in outputs[::2] if (branch := parts.local_branch(output))]
    if not branches or 2 * len(branches) != len(outputs):
        return None
    outputs[::2] = [branch.source for branch in branches]
    return _Split(parts.section(parts.inputs, outputs), branches)


def with_sparse_boxes(
    whole: Runtime, content: bytes, threads: int, open_trunk: Callable[[bytes], litert.Session]
) -> Runtime | None:
    """None unless each level's boxes come from a branch of their own."""
    if not (split := _split(content)):
        return None
    return SparseBoxes(whole, open_trunk(split.trunk), split.branches, threads)


class SparseBoxes(SkipsBoxes):
    copies_run_in_parallel = True

    def __init__(
        self, whole: Runtime, trunk: litert.Session, branches: list[Branch], threads: int
    ) -> None:
        self.name, self.metadata = trunk.name, whole.metadata
        self.inputs, self.outputs = whole.inputs, whole.outputs
        self._trunk = trunk
        self._branches = [_BoxBranch(branch, threads) for branch in branches]

    def run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return self.run_reaching(feeds, -np.inf)

    def run_reaching(self, feeds: Mapping[str, np.ndarray], min_logit: float) -> list[np.ndarray]:
        stored, outputs = self._trunk.run_stored(feeds), []
        for branch, features, stored_logits, tensor in zip(
            self._branches, stored[::2], stored[1::2], self.outputs[1::2], strict=True
        ):
            logits = litert.dequantized(stored_logits, tensor)
            outputs += [branch.run(features, logits.max(axis=3) >= min_logit), logits]
        return outputs


class _BoxBranch:
    def __init__(self, branch: Branch, threads: int) -> None:
        self._branch, self._threads = branch, threads
        self._side = _CORE_CELLS + 2 * branch.reach_cells

    @cached_property
    def _for_patches(self) -> litert.Session:
        return litert.Session(self._branch.content, 1, CPU)

    @cached_property
    def _for_maps(self) -> litert.Session:
        return litert.Session(self._branch.content, self._threads, CPU)

    def run(self, features: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """`features` is (1, rows, columns, channels), and `wanted` (1, rows, columns)."""
        size, side = np.array(wanted.shape[1:]), self._side
        sides = np.zeros((*wanted.shape, self._branch.channels), np.float32)
        if not wanted.any():
            return sides
        fits = len(wanted) == 1 and size.min() >= side
        cores = _covering_squares(wanted[0], wanted.size // side**2) if fits else None
        if cores is None:
            return _run(self._for_maps, features)
        # At the map's edge a patch is moved inwards, so that the layers pad it as they pad the map.
        corners = np.clip(cores - self._branch.reach_cells, 0, size - side)
        for start in range(0, len(cores), _PATCHES_AT_ONCE):
            batch = np.arange(start, start + _PATCHES_AT_ONCE).clip(max=len(cores) - 1)
            patches = [features[0, y : y + side, x : x + side] for y, x in corners[batch].tolist()]
            results = _run(self._for_patches, np.stack(patches))
            for result, (y, x), (top, left) in zip(
                results, cores[batch].tolist(), (cores - corners)[batch].tolist(), strict=True
            ):
                core = result[top : top + _CORE_CELLS, left : left + _CORE_CELLS]
                sides[0, y : y + _CORE_CELLS, x : x + _CORE_CELLS] = core
        return sides


def _run(session: litert.Session, features: np.ndarray) -> np.ndarray:
    return session.run({session.inputs[0].name: features})[0]


def _covering_squares(wanted: np.ndarray, most: int) -> np.ndarray | None:
    """The (row, column) of squares that cover the wanted cells, or None if that takes too many."""
    left_over, squares = wanted.copy(), list[tuple[int, int]]()
    for row, column in np.argwhere(wanted).tolist():
        if not left_over[row, column]:
            continue
        if len(squares) == most:
            return None
        rows, first = left_over[row : row + _CORE_CELLS], max(column - _CORE_CELLS + 1, 0)
        first += int(rows[:, first : column + 1].any(axis=0).argmax())
        rows[:, first : first + _CORE_CELLS] = False
        squares.append((row, first))
    return np.array(squares)
