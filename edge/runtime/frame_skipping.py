"""Skipping the frames of a video or a live camera that show nothing new.

At video rates a frame is mostly the previous one, shifted a little. Comparing thumbnails shows this
for a small share of the cost of detection. A skipped frame gives no look and no pick, so every
position still comes from the frame in which it was detected.
"""

import cv2
import numpy as np

_THUMBNAIL_PIXELS = 240 * 135
# After a change, this many frames in a row are processed, so that new fruit get their looks.
_FRAMES_AFTER_CHANGE = 4
_MAX_FRAMES_SKIPPED = 7
# The longest time skipped, and the largest shift as a share of the frame's longer side. A live
# camera must stand still, because aiming from a moving platform needs every frame's motion.
_RECORDED_LIMITS, _LIVE_LIMITS = (1.0, 0.02), (0.5, 0.001)
# Of 255, in any channel. Noise and resampling stay well below; a fruit against leaves is far above.
_CHANGE_LEVELS = 28


class FrameSkipper:
    def __init__(self, looks: int, live: bool = False) -> None:
        self._max_gap_s, self._max_shift_share = _LIVE_LIMITS if live else _RECORDED_LIMITS
        self._settling_frames = max(looks + 1, _FRAMES_AFTER_CHANGE)
        self._processed: np.ndarray | None = None
        self._processed_at_s = 0.0
        self._processed_since_change = 0
        self._skipped = 0

    def should_process(self, rgb: np.ndarray, time_s: float, anyway: bool = False) -> bool:
        thumbnail = _thumbnail(rgb)
        shift_share, changed = _difference(self._processed, thumbnail)
        if changed:
            self._processed_since_change = 0
        # The gaps grow slowly, so a short clip is still sampled often.
        allowed = self._processed_since_change - self._settling_frames + 1
        # They also alternate: with one gap, a steady pan can show a fruit only where the
        # network's grid suits it worst.
        allowed = min(allowed, _MAX_FRAMES_SKIPPED - self._processed_since_change % 2)
        due = self._skipped >= allowed or time_s - self._processed_at_s >= self._max_gap_s
        if not (anyway or due or shift_share > self._max_shift_share):
            self._skipped += 1
            return False
        self._processed, self._processed_at_s, self._skipped = thumbnail, time_s, 0
        self._processed_since_change += 1
        return True

    def start_over(self) -> None:
        """For a frame that is processed without asking. The next one counts as a change."""
        self._processed = None


def _thumbnail(rgb: np.ndarray) -> np.ndarray:
    # A whole-number step takes OpenCV's quick path.
    step = max(round((rgb.shape[0] * rgb.shape[1] / _THUMBNAIL_PIXELS) ** 0.5), 1)
    height, width = (max(side // step, 1) for side in rgb.shape[:2])
    small = cv2.resize(
        rgb[: height * step, : width * step], (width, height), interpolation=cv2.INTER_AREA
    )
    return cv2.GaussianBlur(small.astype(np.float32), (0, 0), 1)


def _difference(old: np.ndarray | None, new: np.ndarray) -> tuple[float, bool]:
    """How far the picture has slid, and whether anything else has happened in it."""
    if old is None or old.shape != new.shape or min(new.shape[:2]) < 16:
        return 0, True
    height, width = new.shape[:2]
    greys = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (old, new)]
    (dx, dy), _ = cv2.phaseCorrelate(*greys, cv2.createHanningWindow((width, height), cv2.CV_32F))
    margin = int(max(abs(dx), abs(dy))) + 3
    if 2 * margin >= min(width, height):
        return 0, True
    slid = cv2.warpAffine(old, np.array([[1, 0, dx], [0, 1, dy]]), (width, height))
    # The shift is good to a fraction of a pixel, which against bright sky is many levels. So a
    # pixel has changed only if it is unlike all of its old neighbours.
    beyond = np.maximum(new - cv2.dilate(slid, None), cv2.erode(slid, None) - new)
    change = beyond[margin:-margin, margin:-margin].max()
    return float(np.hypot(dx, dy)) / max(width, height), bool(change > _CHANGE_LEVELS)
