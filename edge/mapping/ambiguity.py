"""Pairs of tracks that may be one fruit.

A track that starts while a fruit near it is missing may be that fruit, swung or knocked aside. Two
boxes that overlap at one depth may be one fruit that a twig cuts in two. Only a frame that shows
both, clearly apart, proves them to be two. Until then a pick of one counts against the other.
Where two tracks may have changed boxes, no later frame can tell, and the doubt stays.
"""

from collections import defaultdict
from collections.abc import Container

import numpy as np
from scipy.spatial import cKDTree

from ripeline.core import boxes
from ripeline.edge.mapping.association import TrackedBoxes
from ripeline.edge.mapping.bundle import indices_in
from ripeline.edge.mapping.keyframe_views import Projection
from ripeline.edge.mapping.tracks import State, Tracks

# In fruit sizes. Two fruit that touch are one size apart.
_SAME_SIZES, _APART_SIZES, _TOUCHING_SIZES = 0.55, 0.65, 1.2
# By state: how far from its place a missing fruit may turn up.
_REACH_SIZES = np.array([1.0, 4.0, 1.6, 0.0, 1.0])
# A fruit that has settled gets no new links from afar, but those from before it settled hold.
_VETO_SIZES = np.where(np.arange(len(State)) == State.STAYED, _REACH_SIZES.max(), _REACH_SIZES)
_COVERING_SIZES = 2.0
_ONE_FRUIT_GROWTH, _CROSSING_SWAYS = 1.3, 5
_ERROR_SIGMAS = 2.5
_ALIKE_SIZE = 0.3  # between their logarithms
_YOUNG_SIGHTINGS = 2


class Ambiguities:
    def __init__(self, tracks: Tracks) -> None:
        self._tracks = tracks
        self.sway = 0.0  # in fruit sizes
        # By track and other track: how far the newer was from the older's place, less the error.
        self._apart_sizes: dict[int, dict[int, float]] = defaultdict(dict)
        # The pairs, newer track first, that have been linked ever since that track started.
        self._since_start: set[tuple[int, int]] = set()
        # Those whose newer track began in open view, just as a grip had made the older one vanish.
        # If that one shows again it proves nothing, because it may have taken a neighbour's box.
        self._knocked: set[tuple[int, int]] = set()
        # By untried track: the tried ones with which it may have changed boxes, as they crossed.
        self._exchanged: dict[int, set[int]] = defaultdict(set)
        # By track of this frame: a fruit near it that a grip has made vanish. That one may have
        # been knocked in front of it, and have its box.
        self._beside_lost: dict[int, int] = {}
        # By track: the missing ones that it was out of reach of. Their error grows as the camera
        # moves on, which is no reason to doubt that again.
        self._out_of_reach: dict[int, set[int]] = defaultdict(set)

    def tried_twins(self, row: int) -> list[int]:
        """The tried tracks that this one may be. A fruit that a gripper has sensed is gone."""
        states = self._tracks.table["state"]
        near = [
            other
            for other, apart in self._apart_sizes.get(row, {}).items()
            if apart < _VETO_SIZES[states[other]]
        ]
        if (lost := self._beside_lost.get(row)) is not None and states[lost] == State.TRIED:
            near.append(lost)
        twins = (*self._exchanged.get(row, ()), *near)
        return [other for other in twins if states[other] not in (State.UNTRIED, State.GONE)]

    def may_have_moved(self, row: int) -> bool:
        """Whether the arm may have knocked this fruit aside, and another track may now be it."""
        return self._tracks.table["state"][row] == State.TRIED and row in self._apart_sizes

    def duplicates(self, rows: np.ndarray) -> np.ndarray:
        """Which of these are probably an older fruit under a second number, and so do not count."""
        suspects = np.isin(rows, [newer for newer, _ in self._since_start])
        suspects[suspects] = [self._is_duplicate(row) for row in rows[suspects].tolist()]
        return suspects

    def merge(self, kept: int, dropped: int) -> None:
        """The dropped track is now known, so only boxes in its very place stay in doubt."""
        for other, apart in list(self._apart_sizes.get(dropped, {}).items()):
            if other != kept and not apart:
                self._link(kept, other, 0)
        if dropped in self._exchanged:
            self._exchanged[kept] |= self._exchanged[dropped] - {kept}
        self.forget(dropped)

    def forget(self, row: int) -> None:
        self._exchanged.pop(row, None)
        self._out_of_reach.pop(row, None)
        for other in list(self._apart_sizes.get(row, ())):
            self._unlink(row, other)

    def compare_seen(
        self, seen: TrackedBoxes, xyxy_px: np.ndarray, whole_px: np.ndarray, ranged: np.ndarray
    ) -> None:
        """`whole_px` is how large each fruit would be unhidden, by its earlier sightings."""
        rows, values, variances = seen
        index = {row: i for i, row in enumerate(rows.tolist())}
        linked = [
            (i, index[other])
            for row, i in index.items()
            for other in self._apart_sizes.get(row, ())
            if other in index
        ]
        touching = _TOUCHING_SIZES + 2 * self.sway
        near = _near_pairs(values, values, max(touching, _CROSSING_SWAYS * self.sway))
        i, j = np.concatenate([near, np.reshape(linked, (-1, 2)).astype(int)]).T
        across, along, error = _separations(values[i], values[j], variances[i] + variances[j])
        # A fruit that comes out from behind a touching one may have taken over that one's track.
        # With no range, only their sizes can say that they do not touch.
        tracks = self._tracks.table[rows[i]]
        emerged = (tracks["sightings"] == 1) & ~tracks["came_into_view"]
        emerged &= (ranged[i] & ranged[j]) | _alike(values[i], values[j])
        reach = np.maximum(_CROSSING_SWAYS * self.sway, touching * emerged)
        crossing = (i != j) & (np.hypot(across, along) < reach)
        self._note_crossings(rows[i[crossing]], rows[j[crossing]])
        across -= np.minimum(error / _ERROR_SIGMAS, 0.2)
        # With no range, one fruit may hang partly behind another. Then the two boxes together are
        # clearly larger than a fruit.
        both_px = np.hstack(
            [np.minimum(xyxy_px[i], xyxy_px[j])[:, :2], np.maximum(xyxy_px[i], xyxy_px[j])[:, 2:]]
        )
        union_px, sizes_px = boxes.sizes(both_px), boxes.sizes(xyxy_px)
        growth = union_px / np.maximum(sizes_px[i], sizes_px[j])
        # With a range, two boxes that fit into one whole fruit are its two sides, around a leaf.
        spread = union_px / np.maximum(whole_px[i], whole_px[j])
        across = np.where(
            ranged[i] & ranged[j],
            np.minimum(across, _SAME_SIZES + spread - _ONE_FRUIT_GROWTH),
            _SAME_SIZES + growth - _ONE_FRUIT_GROWTH,
        )
        for a, b, apart in zip(rows[i], rows[j], np.hypot(across.clip(min=0), along), strict=True):
            if a < b and apart < _SAME_SIZES:
                self._link(int(a), int(b), 0)
            elif a < b and apart > _APART_SIZES and (b, a) not in self._knocked:
                self._unlink(int(a), int(b))

    def compare_missing(
        self, seen: TrackedBoxes, unseen: Projection, ended: Container[int]
    ) -> None:
        """`ended` holds the tried tracks whose grip is over."""
        (rows, values, variances), missing = seen, unseen.rows
        i, j = _near_pairs(values, unseen.values, _REACH_SIZES.max() + 2).T
        across, along, error = _separations(
            values[i], unseen.values[j], variances[i] + unseen.variances[j]
        )
        new, old = self._tracks.table[rows[i]], self._tracks.table[missing[j]]
        apart = np.hypot(np.maximum(across - np.minimum(error, 2), 0), along)
        # A leaf in front can give a box a false depth, so a new box in a fruit's very place may
        # be that fruit at any depth.
        apart[(across < _SAME_SIZES) & (new["sightings"] <= _YOUNG_SIGHTINGS)] = 0
        # A track that came back unconfirmed counts as new, but only against a tried fruit.
        since = np.where(old["state"] > 0, new["found_frame"], new["first_frame"])
        started_since = since > old["last_frame"]
        reaches = apart < _REACH_SIZES[old["state"]]
        knocked = (old["state"] == State.TRIED) & (new["sightings"] <= _YOUNG_SIGHTINGS)
        knocked &= ~new["came_into_view"] & _alike(values[i], unseen.values[j])
        crossing = np.hypot(across, along) < max(_APART_SIZES, _CROSSING_SWAYS * self.sway)
        self._note_crossings(rows[i[crossing]], missing[j[crossing]])
        for k in np.flatnonzero(started_since).tolist():
            a, b = int(rows[i[k]]), int(missing[j[k]])
            if reaches[k] and b not in self._out_of_reach.get(a, ()):
                self._link(a, b, float(apart[k]))
                if knocked[k]:
                    self._knocked.add((max(a, b), min(a, b)))
            elif new["sightings"][k] > _YOUNG_SIGHTINGS:
                self._out_of_reach[a].add(b)
        lost = (old["state"] == State.TRIED) & (np.hypot(across, along) < _COVERING_SIZES)
        lost[lost] = [
            row in ended and not self._has_turned_up(row) for row in missing[j[lost]].tolist()
        ]
        self._beside_lost = dict(
            zip(rows[i[lost]].tolist(), missing[j[lost]].tolist(), strict=True)
        )

    def compare_earlier(self, seen: TrackedBoxes, earlier: Projection) -> None:
        """A track can slip onto a neighbour, but its earlier sightings stay where the fruit is.

        So a box that fits one of them, where the track's own box does not, may be that fruit.
        The values are the boxes' own, because a track that has slipped has a false depth.
        """
        (rows, values, variances), states = seen, self._tracks.table["state"]
        earlier, untried = earlier[states[earlier.rows] > 0], np.flatnonzero(states[rows] == 0)
        i, j = _near_pairs(values[untried], earlier.values, _SAME_SIZES).T
        i, earlier = untried[i], earlier[j]

        def apart_sizes(box: np.ndarray) -> np.ndarray:
            across, along, _ = _separations(
                values[box], earlier.values, variances[box] + earlier.variances
            )
            return np.hypot(across, along)

        own = indices_in(earlier.rows, rows)
        fits = (apart_sizes(i) < _SAME_SIZES) & _alike(values[i], earlier.values)
        fits &= (own < 0) | (apart_sizes(own) > _SAME_SIZES)
        self._note_crossings(rows[i[fits]], earlier.rows[fits])

    def _has_turned_up(self, row: int) -> bool:
        return any((other, row) in self._knocked for other in self._apart_sizes.get(row, ()))

    def _note_crossings(self, rows: np.ndarray, others: np.ndarray) -> None:
        """Tracks this close may change boxes, and a later view does not tell which is which."""
        states = self._tracks.table["state"]
        for pair in zip(rows.tolist(), others.tolist(), strict=True):
            for untried, tried in (pair, pair[::-1]):
                if not states[untried] and states[tried] not in (State.UNTRIED, State.GONE):
                    self._exchanged[untried].add(tried)

    def _is_duplicate(self, row: int) -> bool:
        for older, apart in self._apart_sizes.get(row, {}).items():
            if (row, older) in self._since_start and self._tracks.counted(np.array([older]))[0]:
                new, old = self._tracks.table[[row, older]]
                if old["state"] == State.GONE and new["first_frame"] > old["last_frame"]:
                    continue  # it hung behind the taken one
                knocked = old["state"] == State.TRIED
                # A fruit can be in several boxes in its own place, but moves to only one other.
                if not apart or (knocked and apart == min(self._apart_sizes[older].values())):
                    return True
        return False

    def _link(self, a: int, b: int, apart_sizes: float) -> None:
        nearest = min(apart_sizes, self._apart_sizes[a].get(b, np.inf))
        self._apart_sizes[a][b] = self._apart_sizes[b][a] = nearest
        if self._tracks.table["sightings"][max(a, b)] <= _YOUNG_SIGHTINGS:
            self._since_start.add((max(a, b), min(a, b)))

    def _unlink(self, a: int, b: int) -> None:
        for pairs in (self._since_start, self._knocked):
            pairs.discard((max(a, b), min(a, b)))
        for one, other in ((a, b), (b, a)):
            self._apart_sizes[one].pop(other, None)
            if not self._apart_sizes[one]:
                del self._apart_sizes[one]


def _near_pairs(values: np.ndarray, others: np.ndarray, sizes: float) -> np.ndarray:
    """(pairs, 2): rows whose rays are within this many sizes, by either one's size."""
    if not (len(values) and len(others)):
        return np.zeros((0, 2), int)
    radius = sizes * np.exp(max(values[:, 2].max(), others[:, 2].max()))
    near = cKDTree(others[:, :2]).query_ball_point(values[:, :2], radius, return_sorted=True)
    first = np.repeat(np.arange(len(near)), [len(rows) for rows in near])
    return np.column_stack([first, np.concatenate(near)]).astype(int)


def _alike(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a[:, 2] - b[:, 2]) < _ALIKE_SIZE


def _separations(a: np.ndarray, b: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, ...]:
    """In fruit sizes: across the view, along it as far as is sure, and the error of the first."""
    sizes = np.exp(np.maximum(a[:, 2], b[:, 2]))
    across = np.linalg.norm(a[:, :2] - b[:, :2], axis=1) / sizes
    along = np.abs(a[:, 3] - b[:, 3]) - _ERROR_SIGMAS * np.sqrt(variances[:, 3])
    error = _ERROR_SIGMAS * np.sqrt(variances[:, :2].max(axis=1, initial=0)) / sizes
    return across, np.maximum(along, 0) / sizes, error
