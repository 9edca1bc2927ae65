"""The fringe of the frame, where picked fruit can come back unrecognised.

After a blackout the camera may be somewhere that overlaps its earlier path by a strip too narrow
to match. A fruit in that strip looks new. Once a fruit has been seen further inside the frame,
the strip would have been wide enough, so the fruit really is new.
"""

from collections import deque

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.tracking.view import View

_BREAKS_KEPT = 16
# As shares of the frame:
_FRINGE_SHARE = 0.3
_MOVING_SHARE = 0.02
_LEG_SHARE = 0.5  # more than a bump moves it


class Fringe:
    def __init__(self) -> None:
        # For each break in the path, the places before it, until one of them is found again.
        self._cut_off: deque[set[int]] = deque(maxlen=_BREAKS_KEPT)
        self._leg = np.zeros(2)  # the way travelled since a heading was last noted, in frames
        self._headings: set[tuple[int, bool]] = set()  # an axis, and which way along it

    def follow(self, last: View, view: View, frame_px: tuple[int, int], cut_off: bool) -> None:
        """`cut_off`: the path has just broken, and fruit were picked before the break."""
        if cut_off:
            self._cut_off.append(set(last.frame_from_place))
        if view.located:
            self._note_heading(last, view, frame_px)
            apart = [places for places in self._cut_off if not places & set(view.frame_from_place)]
            self._cut_off = deque(apart if view.adrift else (), maxlen=_BREAKS_KEPT)

    def holds(self, xyxy_px: np.ndarray, frame_px: tuple[int, int]) -> np.ndarray:
        axes = self._axes_to_path() if self._cut_off else []
        return np.count_nonzero(outer_side(xyxy_px, frame_px)[:, axes], axis=1) > 0

    def _axes_to_path(self) -> list[int]:
        if len(self._headings) > 1:  # a camera that turns may be running beside its path
            return [0, 1]
        if self._headings:
            return [axis for axis, _ in self._headings]
        return [int(np.abs(self._leg).argmax())] if np.abs(self._leg).max() > _MOVING_SHARE else []

    def _note_heading(self, last: View, view: View, frame_px: tuple[int, int]) -> None:
        if (motion := view.frame_from(last)) is None:
            return
        self._leg += (motion @ (*np.divide(frame_px, 2), 1))[:2] / frame_px - 0.5
        axis = int(np.abs(self._leg).argmax())
        if abs(self._leg[axis]) > _LEG_SHARE:
            self._headings.add((axis, bool(self._leg[axis] > 0)))
            self._leg = np.zeros(2)


def outer_side(xyxy_px: np.ndarray, frame_px: tuple[int, int]) -> np.ndarray:
    """(N, 2): for each axis, -1 or 1 for a box in the fringe on that side, and else 0."""
    offsets = boxes.centres(xyxy_px) / frame_px - 0.5
    return np.sign(offsets) * (np.abs(offsets) > 0.5 - _FRINGE_SHARE)
