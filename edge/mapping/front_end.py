"""The visual front end: from pictures to feature tracks and recognised places.

It knows nothing of the map, and all that it finds goes into the observation. So the map never
reads a picture, and a recording replays without any.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from ripeline.core import boxes
from ripeline.edge.geometry.depth import image_reader
from ripeline.edge.geometry.lens import Lens
from ripeline.edge.mapping.optical_flow import Corners, find_corners, follow
from ripeline.edge.mapping.place_recognition import (
    MIN_PLACE_INLIERS,
    OrbFeatures,
    PlaceIndex,
    PlaceMatch,
    find_features,
    is_another_view,
    match_features,
)
from ripeline.edge.sources.frame import Frame

# Small, because motion blur spoils the finest detail first. Lengths below are in these pixels.
_WORKING_PIXELS = 320 * 180
_STILL_PX, _MOVING_PX = 0.3, 1.5
_MIN_FOLLOWED, _UNCHECKED_SHARE, _WELL_FOLLOWED_SHARE = 6, 0.35, 0.5
_MIN_INLIERS = 7  # few, because optical flow checks the result
# After a gap of so many frames, the last picture is only one more place that may be recognised. A
# few corners would find a look-alike fruit. The gap's length is kept within these times.
_GAP_FRAMES, _SHORTEST_GAP_S, _LONGEST_GAP_S = 3, 0.7, 1.5
_MAX_JUMP_SHARE = 0.5  # of the picture
_TEXTURED_SHARE = 0.4
_NEW_PLACE_SHARE = 0.25  # of the picture's shorter side
_RECENT_PLACES = 4  # these overlap the frame in any case, and the odometry knows where they are
_DEPTH_PATCH_PX = np.array([(0, 0), (-3, -3), (-3, 3), (3, -3), (3, 3)])
_MAX_DEPTH_STEP = 0.06  # a corner on a larger step is on the outline of something, at no one depth
_DECIMALS = 5  # enough for a hundredth of a pixel, and short in a recording


@dataclass(frozen=True, eq=False)
class ImageMotion:
    """What the picture says about the camera. Points are rays: x and y at a depth of 1."""

    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # of the features followed
    old_rays: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))  # in the frame before
    rays: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    depths_mm: np.ndarray = field(default_factory=lambda: np.zeros(0))  # 0 for no reading
    # Rows of the frame before's boxes that were followed, and how far their rays moved.
    box_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    box_shifts: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    pixel: float = 0.004  # the size of a working pixel
    still: bool = False  # most of the picture has not moved
    textured: bool = False  # it has enough detail to be recognised by
    place: int | None = None  # if the frame shows just what this place's features show
    matches: tuple[PlaceMatch, ...] | None = None  # None if places were not searched
    another_view: bool = False  # a run's first picture, and surely not the last run's last

    @property
    def moving(self) -> bool:
        """A picture with no tracked corners is neither moving nor still."""
        return len(self.ids) > 0 and not self.still

    @property
    def blank(self) -> bool:
        return not (len(self.ids) or self.textured)


@dataclass(eq=False)
class _Picture:
    time_s: float
    grey: np.ndarray
    ids: np.ndarray
    points_px: np.ndarray
    steps_px: np.ndarray  # how far each point moved into this picture
    boxes_px: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    orb: OrbFeatures | None = None
    period_s: float = np.inf  # since the picture before

    def is_gap_until(self, time_s: float) -> bool:
        usual_s = np.clip(_GAP_FRAMES * self.period_s, _SHORTEST_GAP_S, _LONGEST_GAP_S)
        return bool(time_s - self.time_s > usual_s)

    @property
    def features(self) -> OrbFeatures:
        self.orb = self.orb or find_features(self.grey)
        return self.orb


class FrontEnd:
    """Call `track` and then `keep` for each frame. `earlier` are the places of earlier runs."""

    def __init__(self, sequence: bool, earlier: Sequence[OrbFeatures | None] = ()) -> None:
        self.index = PlaceIndex()
        for place, features in enumerate(earlier):
            if features:
                self.index.add(place, features)
        self._sequence = sequence
        self._last_run_view = earlier[-1] if earlier else None
        self._next_place = len(earlier)
        self._unbroken_since = self._next_place  # the first place since tracking was last lost
        self._next_id = 0
        self._last: _Picture | None = None
        self._newest: _Picture | None = None
        self._zoom = np.ones(2)  # from working pixels to the frame's
        self._moved_px = np.full(2, np.inf)  # the nearest things, since the last place

    def track(self, frame: Frame, lens: Lens) -> ImageMotion:
        grey = _small_grey(frame.rgb)
        self._zoom = np.divide(frame.size_px, grey.shape[::-1])
        corners = find_corners(grey)
        new = self._newest = _Picture(
            frame.time_s, grey, np.zeros(0, int), *np.zeros((2, 0, 2), np.float32)
        )
        last = self._last if self._last and self._last.grey.shape == grey.shape else None
        old_px = found_px = box_px = np.zeros((0, 2))
        box_rows, still = np.zeros(0, int), False
        new.period_s = new.time_s - last.time_s if last else np.inf
        if last and len(corners.points_px):
            found_px, box_px = _follow_all(last, new)
            kept, still = _of_the_scene(found_px - last.points_px)
            kept = _verified(kept, last.points_px, found_px)
            # A narrow strip of overlap cannot tell a shift from a turn, and would set the depths
            # of all later features wrongly.
            moved_px = np.abs(found_px - last.points_px)[kept]
            jumped = (moved_px > _MAX_JUMP_SHARE * np.array(grey.shape[::-1])).any(axis=1)
            kept &= 2 * jumped.sum() <= len(jumped)
            if last.is_gap_until(new.time_s) and not still:
                kept &= kept.sum() >= MIN_PLACE_INLIERS
            still &= bool(kept.any())
            old_px, found_px = last.points_px[kept], found_px[kept]
            new.ids, new.points_px, new.steps_px = last.ids[kept], found_px, found_px - old_px
            box_rows = np.flatnonzero(np.isfinite(box_px[:, 0]) & kept.any())
            box_px = np.array([last.boxes_px[box_rows], box_px[box_rows]])

        def rays(points_px: np.ndarray) -> np.ndarray:
            return lens.rays((points_px + 0.5) * self._zoom)[..., :2].round(_DECIMALS)

        place, matches, another_view = None, None, False
        if self._needs_place(new, corners.share):
            features = OrbFeatures(rays(new.features.points).astype("f4"), new.features.descriptors)
            before = max(self._next_place - _RECENT_PLACES, self._unbroken_since)
            matches = self.index.search(features, before)
            if self._last_run_view and not self._last:
                another_view = is_another_view(self._last_run_view, features)
            self.index.add(self._next_place, features)
            self._next_place, self._moved_px = self._next_place + 1, np.zeros(2)
        if np.abs(self._moved_px).max() < _MOVING_PX:
            place = self._next_place - 1
        motion = ImageMotion(
            new.ids,
            rays(old_px),
            rays(found_px),
            self._depths_mm(frame, found_px),
            box_rows,
            np.diff(rays(box_px), axis=0)[0].round(_DECIMALS)
            if len(box_rows)
            else np.zeros((0, 2)),
            round(float(self._zoom[0] / lens.focal_px), 2 * _DECIMALS),
            still,
            corners.share >= _TEXTURED_SHARE,
            place,
            matches,
            another_view,
        )
        self._add_corners(new, corners)
        return motion

    def keep(self, motion: ImageMotion, xyxy_px: np.ndarray) -> None:
        """Follow this frame's corners and boxes into the next. A blank frame is passed over."""
        if self._newest and self._sequence and (len(xyxy_px) or not motion.blank):
            self._newest.boxes_px = boxes.centres(xyxy_px) / self._zoom - 0.5
            self._last = self._newest

    def _needs_place(self, new: _Picture, corner_share: float) -> bool:
        if len(new.ids):
            # The nearest things move most, and they are what a later view will lack.
            order = np.argsort(np.linalg.norm(new.steps_px, axis=1))
            self._moved_px = self._moved_px + new.steps_px[order[len(order) * 8 // 10]]
        else:
            self._moved_px, self._unbroken_since = np.full(2, np.inf), self._next_place
        far = np.abs(self._moved_px).max() > _NEW_PLACE_SHARE * min(new.grey.shape)
        return bool(far and corner_share >= _TEXTURED_SHARE / 2)

    def _add_corners(self, new: _Picture, corners: Corners) -> None:
        """Leave one point in each cell: the oldest, or else a new corner."""
        taken, kept = np.unique(corners.cells_of(new.points_px), return_index=True)
        kept, corners_px = np.sort(kept), corners.points_px[~np.isin(corners.cells, taken)]
        steps_px = _nearest_steps(new.points_px, new.steps_px, corners_px)
        new.ids = np.concatenate([new.ids[kept], self._next_id + np.arange(len(corners_px))])
        new.points_px = np.concatenate([new.points_px[kept], corners_px])
        new.steps_px = np.concatenate([new.steps_px[kept], steps_px])
        self._next_id += len(corners_px)

    def _depths_mm(self, frame: Frame, points_px: np.ndarray) -> np.ndarray:
        if frame.depth_mm is None or not len(points_px):
            return np.zeros(len(points_px))
        patches_px = (points_px[:, None] + 0.5 + _DEPTH_PATCH_PX) * self._zoom
        readings_mm = image_reader(frame.depth_mm, frame.size_px)(patches_px)
        nearest_mm, farthest_mm = (f.reduce(readings_mm, axis=1) for f in (np.fmin, np.fmax))
        smooth = farthest_mm - nearest_mm < _MAX_DEPTH_STEP * nearest_mm
        smooth &= np.isfinite(readings_mm).sum(axis=1) >= 3
        return np.where(smooth, (nearest_mm + farthest_mm) / 2, 0).round(1)


def _small_grey(rgb: np.ndarray) -> np.ndarray:
    height, width = rgb.shape[:2]
    scale = min((_WORKING_PIXELS / (width * height)) ** 0.5, 1)
    size_px = (max(round(width * scale), 2), max(round(height * scale), 2))
    if 2 * scale < 1:  # four samples a pixel are nearly as good as all of them, and far quicker
        rgb = cv2.resize(rgb, (2 * size_px[0], 2 * size_px[1]), interpolation=cv2.INTER_LINEAR)
    grey = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size_px, interpolation=cv2.INTER_AREA)
    # Optical flow needs steady brightness. The gain is limited, so that noise stays noise.
    return cv2.convertScaleAbs(grey, alpha=min(110 / (cv2.mean(grey)[0] + 1), 3))


def _follow_all(last: _Picture, new: _Picture) -> tuple[np.ndarray, np.ndarray]:
    """The last picture's corners and boxes in the new one; NaN for those that are lost."""
    count = len(last.points_px)
    points_px = np.concatenate([last.points_px, last.boxes_px])
    steps_px = np.concatenate(
        [last.steps_px, _nearest_steps(last.points_px, last.steps_px, last.boxes_px)]
    )
    found_px = follow(last.grey, new.grey, points_px, points_px + steps_px)

    if np.isfinite(found_px[:count, 0]).sum() < _WELL_FOLLOWED_SHARE * count:
        # The camera has jerked or turned. Descriptors say how, and the old picture is turned too.
        blackout = last.is_gap_until(new.time_s)
        match = match_features(
            last.features, new.features, MIN_PLACE_INLIERS if blackout else _MIN_INLIERS
        )
        new_from_old = match[0] if match else np.eye(2, 3)
        size_px = new.grey.shape[::-1]
        turned = cv2.warpAffine(last.grey, new_from_old, size_px, borderMode=cv2.BORDER_REPLICATE)
        lost = np.isnan(found_px[:, 0])
        guesses_px = points_px[lost] @ new_from_old[:, :2].T + new_from_old[:, 2]
        found_px[lost] = follow(turned, new.grey, guesses_px, guesses_px)
    return found_px[:count], found_px[count:]


def _of_the_scene(steps_px: np.ndarray) -> tuple[np.ndarray, bool]:
    """Which corners tell of the camera's motion, and whether the picture is still.

    In a still picture, what moves is an arm or a leaf. In a moving one, what stays is a gripper.
    """
    lengths_px = np.linalg.norm(steps_px, axis=1)
    unmoved = lengths_px < _STILL_PX
    if len(steps_px) and unmoved.mean() >= _TEXTURED_SHARE:
        return lengths_px < _MOVING_PX, True
    slow = (lengths_px < _MOVING_PX).sum() >= _TEXTURED_SHARE * len(steps_px)
    return np.isfinite(lengths_px) & (slow | ~unmoved), False


def _verified(kept: np.ndarray, old_px: np.ndarray, new_px: np.ndarray) -> np.ndarray:
    """Some corners find a match in any picture, so a few must also agree with each other."""
    if kept.sum() >= max(_UNCHECKED_SHARE * len(kept), _MIN_FOLLOWED):
        return kept
    agree = np.zeros(len(kept), bool)
    if kept.sum() >= _MIN_FOLLOWED:
        _, inliers = cv2.estimateAffinePartial2D(
            old_px[kept], new_px[kept], ransacReprojThreshold=4
        )
        agree[kept] = inliers[:, 0] > 0
    return agree & (agree.sum() >= max(_MIN_FOLLOWED, kept.sum() / 2))


def _nearest_steps(points_px: np.ndarray, steps_px: np.ndarray, at_px: np.ndarray) -> np.ndarray:
    if not len(points_px):
        return np.zeros(at_px.shape)
    return steps_px[cdist(at_px, points_px, "cityblock").argmin(axis=1)]
