"""Whether a frame is good enough to judge fruit by."""

import cv2
import numpy as np

from ripeline.edge.perception.classifier import cut_out

# Of the brightest twentieth of the frame. Daylight photos of fruit reach 195 or more.
_MIN_BRIGHTNESS = 48
# Across a sharp edge, pixels six apart differ little more than neighbours do; across a smear,
# up to six times more. Real photos of apples, palm and tomatoes stay under 3.8, and a smear of a
# fifth of a fruit gives about 4.4.
_LAG_PX = 6
_MAX_SMEAR = 4.4
_CROP_PX = 40
_FRUIT_JUDGED = 5


def why_unfit(rgb: np.ndarray, xyxy_px: np.ndarray) -> str:
    """Empty for a good frame. Blur is judged on the first few fruit, against their size."""
    crops = [cut_out(rgb, box, margin=0.15) for box in xyxy_px[:_FRUIT_JUDGED]]
    # Either will do: lamps light only the fruit, and some fruit are black by day.
    if all(_brightness(picture) < _MIN_BRIGHTNESS for picture in (rgb, *crops)):
        return "the frame is too dark"
    smears = [_smear(crop) for crop in crops if min(crop.shape[:2]) > 3 * _LAG_PX]
    return "the frame is too blurred" if smears and np.median(smears) > _MAX_SMEAR else ""


def _brightness(rgb: np.ndarray) -> float:
    step = max(max(rgb.shape) // 160, 1)
    return float(np.percentile(rgb[::step, ::step].max(axis=2), 95))


def _smear(rgb: np.ndarray) -> float:
    size_px = (min(rgb.shape[1], _CROP_PX), min(rgb.shape[0], _CROP_PX))
    small = cv2.resize(rgb, size_px, interpolation=cv2.INTER_AREA).astype(np.float32)
    # The worse axis, because motion smears only one.
    return max(
        float(
            np.sqrt(
                np.mean((rows[_LAG_PX:] - rows[:-_LAG_PX]) ** 2)
                / np.mean(np.diff(rows, axis=0) ** 2 + 1e-3)
            )
        )
        for rows in (small, small.swapaxes(0, 1))
    )
