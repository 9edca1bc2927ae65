"""Fruit that may be a picked one under another number, because its track broke.

Two tracks near one spot are surely two fruit only if one frame has shown both.
"""

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.tracking.edges import in_or_by_frame
from ripeline.edge.tracking.fringe import outer_side
from ripeline.edge.tracking.fruit import Expected, Fruit

# In fruit sizes:
_MISTAKABLE_SIZES = 1.0
_BESIDE_SIZES = 2.0
_IN_ITS_SPOT_SHARE = 0.5


class Lookalikes:
    """Marks the fruit that one frame shows."""

    def __init__(
        self, seen: list[Fruit], seen_px: np.ndarray, frame: int, frame_px: tuple[int, int]
    ) -> None:
        self._seen, self._seen_px = seen, seen_px
        self._frame, self._frame_px = frame, frame_px

    def mark(self, expected: Expected, lost: bool) -> None:
        """`lost`: the camera has just lost its place, so any new fruit may be any missing one."""
        anywhere = np.array([lost and one.first_frame == self._frame for one in self._seen], bool)
        missing = np.array([one.firm_frame != self._frame for one in expected.fruit], bool)
        for row in np.flatnonzero(missing & in_or_by_frame(expected.xyxy_px, self._frame_px)):
            self._mark_near(expected.fruit[row], expected.xyxy_px[row], anywhere)
        for row in np.flatnonzero(missing & expected.vague):
            if expected.fruit[row].tried:
                self._mark_fringe(
                    expected.fruit[row], expected.xyxy_px[row], expected.drift_px[row]
                )
        self._note_seen_together()

    def _mark_near(self, missing: Fruit, missing_px: np.ndarray, anywhere: np.ndarray) -> None:
        suspects = [missing] if missing.wanted else missing.may_be
        if not suspects:
            return
        sizes_px = np.maximum(boxes.sizes(self._seen_px), boxes.sizes(missing_px))
        near = self._distances_px(missing_px) < _MISTAKABLE_SIZES * sizes_px
        in_its_spot = boxes.share_of_smaller(self._seen_px, missing_px) > _IN_ITS_SPOT_SHARE
        for index in np.flatnonzero(near | in_its_spot | anywhere):
            fruit = self._seen[index]
            if fruit is not missing and (in_its_spot[index] or not fruit.was_seen_beside(missing)):
                fruit.may_be = list(dict.fromkeys(fruit.may_be + suspects))

    def _mark_fringe(self, tried: Fruit, tried_px: np.ndarray, drift_px: float) -> None:
        """Further inside the frame, the tried fruit's place would have been found."""
        near = self._distances_px(tried_px) < drift_px + _MISTAKABLE_SIZES * boxes.sizes(tried_px)
        towards = np.sign(boxes.centres(tried_px) / self._frame_px - 0.5)
        on_its_side = (outer_side(self._seen_px, self._frame_px) == towards).any(axis=1)
        for index in np.flatnonzero(near & on_its_side):
            self._seen[index].by_drifted_fruit |= not self._seen[index].was_seen_beside(tried)

    def _note_seen_together(self) -> None:
        rows = [row for row, one in enumerate(self._seen) if one.firm_frame == self._frame]
        firm, firm_px = [self._seen[row] for row in rows], self._seen_px[rows]
        margins_px = np.outer(boxes.sizes(firm_px) * (_BESIDE_SIZES - 1) / 2, (-1, -1, 1, 1))
        for i, j in zip(*boxes.touching_pairs(firm_px + margins_px), strict=True):
            firm[i].note_seen_beside(firm[j])
        for fruit in firm:
            fruit.may_be = [other for other in fruit.may_be if other.firm_frame != self._frame]

    def _distances_px(self, box_px: np.ndarray) -> np.ndarray:
        return np.linalg.norm(boxes.centres(self._seen_px) - boxes.centres(box_px), axis=1)
