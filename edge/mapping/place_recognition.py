"""Recognising a place that the camera saw before, by ORB features and a bag of binary words."""

from collections import OrderedDict
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import cKDTree

MAX_PLACES = 1000  # of about 20 kB each. Older places are still found by their fruit.
_FEATURE_COUNT, _PADDING_PX = 500, 12
# Unrelated frames full of look-alike fruit agree on up to 15 features.
MIN_PLACE_INLIERS = 16
# Generous, because things at different depths do not move quite alike.
_INLIER_SHARE_OF_FRAME = 0.022
_MAX_ZOOM = 2.5
_CELLS = 8  # along each side
_FIXED_PATCH_SHARE = 0.35
# With fewer bits all pictures share words, and with more, two views of one thing share none.
_WORD_BITS = 22
# So that the same bits from different parts of a descriptor are different words.
_SALTS = np.arange(8, dtype=np.uint32) * 0x7_9E37
_VERIFIED, _NEIGHBOURS = 3, 5
# Of 256 bits. Unrelated features differ in about half, and hardly ever in as few as this.
_SAME_FEATURE_BITS, _SAME_VIEW_SHARE = 64, 0.2
_LIKENESS_POWER = 4


@dataclass(frozen=True, eq=False)
class OrbFeatures:
    points: np.ndarray  # (N, 2) float32
    descriptors: np.ndarray  # (N, 32) uint8


@dataclass(frozen=True, eq=False)
class PlaceMatch:
    place: int
    new_from_old: np.ndarray  # (2, 3): the shift, turn and zoom of the rays
    inliers: int


def find_features(grey: np.ndarray) -> OrbFeatures:
    """Points are in pixels."""
    # ORB leaves out a border, but two views may share only a strip along their edges.
    orb = cv2.ORB_create(_FEATURE_COUNT, nlevels=4, edgeThreshold=16, fastThreshold=7)
    padded = cv2.copyMakeBorder(grey, *[_PADDING_PX] * 4, cv2.BORDER_REPLICATE)
    points, descriptors = orb.detectAndCompute(padded, None) if min(grey.shape) > 32 else ((), None)
    if descriptors is None:
        return OrbFeatures(np.zeros((0, 2), np.float32), np.zeros((0, 32), np.uint8))
    return OrbFeatures(cv2.KeyPoint_convert(points) - _PADDING_PX, descriptors)


def match_features(
    old: OrbFeatures, new: OrbFeatures, min_inliers: int = MIN_PLACE_INLIERS
) -> tuple[np.ndarray, int] | None:
    """The similarity transform that most features agree on, and how many do."""
    if min(len(old.points), len(new.points)) < min_inliers:
        return None
    distances, nearest = cv2.batchDistance(
        new.descriptors, old.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2
    )
    rows = np.flatnonzero(distances[:, 0] < 0.85 * distances[:, 1])
    # Many features that all match one would agree on a zoom to a point.
    old_rows, first = np.unique(nearest[rows, 0], return_index=True)
    before, after = old.points[old_rows], new.points[rows[first]]
    extent = float(np.ptp(new.points, axis=0).max())
    # A gripper or a bracket lies in the same spot of every frame, whatever is behind it.
    fixed = np.abs(after - before).max(axis=1, initial=0) < 0.01 * extent
    if _cells(after[fixed], extent) < _FIXED_PATCH_SHARE * _cells(new.points, extent):
        before, after = before[~fixed], after[~fixed]
    if len(before) < min_inliers:
        return None
    transform, inliers = cv2.estimateAffinePartial2D(
        before, after, ransacReprojThreshold=_INLIER_SHARE_OF_FRAME * extent, maxIters=1000
    )
    if transform is None or inliers.sum() < min_inliers:
        return None
    plausible = 1 / _MAX_ZOOM < np.hypot(*transform[:, 0]) < _MAX_ZOOM
    return (transform, int(inliers.sum())) if plausible else None


def is_another_view(old: OrbFeatures, new: OrbFeatures) -> bool:
    """Whether an unmoved camera surely shows something else.

    Shadows and wind can spoil a match. But each feature has few rivals in its own spot, so a weak
    likeness there still tells.
    """
    if min(len(old.points), len(new.points)) < MIN_PLACE_INLIERS:
        return False
    extent = float(np.ptp(new.points, axis=0).max())
    near = cKDTree(new.points).sparse_distance_matrix(
        cKDTree(old.points), _INLIER_SHARE_OF_FRAME * extent, output_type="ndarray"
    )
    bits = _differing_bits(new.descriptors[near["i"]], old.descriptors[near["j"]])
    alike = new.points[near["i"][bits < _SAME_FEATURE_BITS]]
    return _cells(alike, extent) < _SAME_VIEW_SHARE * _cells(new.points, extent)


class PlaceIndex:
    """An inverted index from each word to the last feature with it. A query takes fixed time."""

    def __init__(self) -> None:
        self.places: OrderedDict[int, OrbFeatures] = OrderedDict()  # their points are rays
        self._descriptors = np.zeros((MAX_PLACES + 1, _FEATURE_COUNT, 32), np.uint8)  # by slot
        self._feature_of_word = np.zeros(2**_WORD_BITS, np.uint32)  # slot 0 stays empty
        self._place_in_slot = np.full(MAX_PLACES + 1, -1)
        self._added = 0

    def add(self, place: int, features: OrbFeatures) -> None:
        slot = self._added % MAX_PLACES + 1
        self._added += 1
        self.places.pop(int(self._place_in_slot[slot]), None)
        count = min(len(features.points), _FEATURE_COUNT)
        self._descriptors[slot, :count] = features.descriptors[:count]
        kept = OrbFeatures(features.points[:count], self._descriptors[slot, :count])
        self.places[place], self._place_in_slot[slot] = kept, place
        self._feature_of_word[_words(kept)] = slot * _FEATURE_COUNT + np.arange(count)[:, None]

    def search(self, features: OrbFeatures, before: int) -> tuple[PlaceMatch, ...]:
        """Among the places numbered below `before`, best first."""
        hits = self._feature_of_word[_words(features)]
        own, word = np.nonzero(hits)
        slots, others = np.divmod(hits[own, word], _FEATURE_COUNT)
        # Most shared words are chance, and in a large index they would outvote the true ones.
        bits = _differing_bits(features.descriptors[own], self._descriptors[slots, others])
        likeness = np.maximum(1 - bits / _SAME_FEATURE_BITS, 0) ** _LIKENESS_POWER
        votes = np.bincount(slots, likeness, MAX_PLACES + 1)
        votes[(self._place_in_slot < 0) | (self._place_in_slot >= before)] = 0
        matches = []
        for _ in range(_VERIFIED):
            place = int(self._place_in_slot[votes.argmax()])
            if not votes.any():
                break
            found = match_features(self.places[place], features)
            if found:
                matches.append(PlaceMatch(place, *found))
            # Its neighbours would only say the same, and keep other ground from its turn.
            votes[np.abs(self._place_in_slot - place) <= _NEIGHBOURS * bool(found)] = 0
        return tuple(sorted(matches, key=lambda match: -match.inliers))


def _differing_bits(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.unpackbits(a ^ b, axis=1).sum(axis=1, dtype=np.int16)


def _words(features: OrbFeatures) -> np.ndarray:
    return (features.descriptors.view(np.uint32) >> (32 - _WORD_BITS)) ^ _SALTS


def _cells(points: np.ndarray, extent: float) -> int:
    return len(np.unique(np.floor(points / extent * _CELLS) @ (1, 4 * _CELLS)))
