"""The fringe of the frame, where picked fruit can come back unrecognised.

After a blackout the camera may be somewhere that overlaps its earlier path by a strip too narrow
to match. A fruit in that strip looks new. Once a fruit has been seen further inside the frame,
the strip would have been wide enough, so the fruit really is new.
"""

from collections import deque

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.tracking.view import View

_FRINGE_SHARE = 0.3
_MOVING_SHARE = 0.005  # of the frame, in one frame
_BREAKS_KEPT = 16


class Fringe:
    def __init__(self) -> None:
        # For each break in the path, the places before it, until one of them is found again.
        self._cut_off: deque[set[int]] = deque(maxlen=_BREAKS_KEPT)
        self._behind: int | None = None  # the side that the camera moves away from
        self._sides: set[int] = set()  # of left, top, right, bottom: those the path may lie beyond

    def follow(self, last: View, view: View, frame_px: tuple[int, int], cut_off: bool) -> None:
        """`cut_off`: the path has just broken, and fruit were picked before the break."""
        if view.located:
            self._note_heading(last, view, frame_px)
            apart = [places for places in self._cut_off if not places & set(view.frame_from_place)]
            self._cut_off = deque(apart if view.adrift else (), maxlen=_BREAKS_KEPT)
        elif cut_off:
            self._cut_off.append(set(last.frame_from_place))
        if not self._cut_off:
            self._sides = set()
        elif self._behind is not None:
            self._sides.add(self._behind)

    def holds(self, xyxy_px: np.ndarray, frame_px: tuple[int, int]) -> np.ndarray:
        shares = boxes.centres(xyxy_px) / frame_px
        to_sides = np.concatenate([shares, 1 - shares], axis=1)
        return to_sides[:, sorted(self._sides)].min(axis=1, initial=1) < _FRINGE_SHARE

    def _note_heading(self, last: View, view: View, frame_px: tuple[int, int]) -> None:
        if (motion := view.frame_from(last)) is None:
            return
        drift = (motion @ (*np.divide(frame_px, 2), 1))[:2] / frame_px - 0.5
        axis = int(np.abs(drift).argmax())
        if abs(drift[axis]) > _MOVING_SHARE:
            self._behind = axis + 2 * int(drift[axis] > 0)
