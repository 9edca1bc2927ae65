"""Keyframes, the measured poses between them, and how far off each may be from the camera.

The map is relative. The camera's own path never jumps: when old fruit are recognised, their
keyframes are moved to fit, and the correction spreads along the edges. So drift collects far from
the camera, and a loop is closed at a cost that does not grow with the map.
"""

import heapq
from dataclasses import dataclass, replace

import numpy as np

from ripeline.edge.geometry import poses

_KEYFRAME = np.dtype(
    [
        ("pose", "f8", (4, 4)),  # world_from_camera
        ("variance_mm2", "f8"),  # of its position from the camera, less the graph's total drift
        ("depth_mm", "f8"),  # typical of its fruit
        ("fruit", "i4"),  # how many it saw
        ("linked", "?"),  # whether measurements join it to the camera; if not, `pose` is a guess
    ]
)
_MAX_NEARBY = 64
_MAX_CORRECTED = 48
_MUCH_SURER, _WORTH_CORRECTING = 4, 0.8  # ratios of variances
_RIGID_DEPTHS = 0.3  # keyframes that are less sure of each other, as across a blackout, move apart
_SIGHT_DEPTHS = 3  # views that are this many scene depths apart may share fruit


@dataclass(frozen=True, eq=False)
class Placement:
    """Where some keyframes would lie."""

    keyframes: np.ndarray
    poses: np.ndarray
    variances_mm2: np.ndarray
    contradicts: bool = False  # whether the graph's own errors rule this out

    def __getitem__(self, index: np.ndarray) -> "Placement":
        columns = self.keyframes[index], self.poses[index], self.variances_mm2[index]
        return Placement(*columns, self.contradicts)


class KeyframeGraph:
    def __init__(self) -> None:
        self.table = np.zeros(0, _KEYFRAME)
        self._store = np.zeros(64, _KEYFRAME)
        # By keyframe and neighbour: the neighbour's pose in the keyframe's frame, and its variance.
        self.edges: list[dict[int, tuple[np.ndarray, float]]] = []
        self.new_edges: set[tuple[int, int]] = set()  # for the pick history to store
        self._drift_mm2 = 0.0

    def add(self, pose: np.ndarray, depth_mm: float, variance_mm2: float = 0) -> int:
        count = len(self.table)
        if count == len(self._store):
            self._store = np.concatenate([self._store, np.zeros(count, _KEYFRAME)])
        self._store[count] = pose, variance_mm2 - self._drift_mm2, depth_mm, 0, not variance_mm2
        self.table = self._store[: count + 1]
        self.edges.append({})
        return count

    def join(self, a: int, b: int, variance_mm2: float, a_from_b: np.ndarray | None = None) -> None:
        """By default, as they lie now. An edge replaces an older one, unless that is much surer."""
        if a == b or (b in self.edges[a] and _MUCH_SURER * self.edges[a][b][1] < variance_mm2):
            return
        if a_from_b is None:
            a_from_b = poses.inverse(self.table["pose"][a]) @ self.table["pose"][b]
        self._set_edge(a, b, a_from_b, variance_mm2)

    def _set_edge(self, a: int, b: int, a_from_b: np.ndarray, variance_mm2: float) -> None:
        # Edges are made from poses and poses from edges, which would multiply rounding errors.
        a_from_b = poses.orthonormalized(a_from_b)
        self.new_edges.add((min(a, b), max(a, b)))
        self.edges[a][b] = a_from_b, variance_mm2
        self.edges[b][a] = poses.inverse(a_from_b), variance_mm2

    def drift(self, variance_mm2: float) -> None:
        """The camera's position has become this much less sure, against every keyframe."""
        self._drift_mm2 += variance_mm2

    def variances_mm2(self, keyframes: np.ndarray | int) -> np.ndarray:
        return np.maximum(self.table["variance_mm2"][keyframes] + self._drift_mm2, 0)

    def placement(self, keyframes: np.ndarray) -> Placement:
        return Placement(keyframes, self.table["pose"][keyframes], self.variances_mm2(keyframes))

    def nearby(self, pose: np.ndarray, depth_mm: float) -> np.ndarray:
        """The keyframes whose fruit may be in view: those that look at nearly the same point."""
        table, own = self.table, self.table["pose"]
        looked_at_mm = own[:, :3, 3] + own[:, :3, 2] * table["depth_mm"][:, None]
        apart_mm = np.linalg.norm(looked_at_mm - pose[:3] @ (0, 0, depth_mm, 1), axis=1)
        sigmas_mm = np.sqrt(np.maximum(table["variance_mm2"] + self._drift_mm2, 0))
        near = apart_mm < _SIGHT_DEPTHS * table["depth_mm"] + 3 * sigmas_mm
        rows = np.flatnonzero(near & (table["fruit"] > 0) & np.isfinite(sigmas_mm))
        return np.sort(rows[np.argsort(apart_mm[rows], kind="stable")[:_MAX_NEARBY]])

    def rigid_groups(self, keyframes: np.ndarray) -> list[np.ndarray]:
        """These keyframes in sets that are much surer of each other than of the camera."""
        waiting, groups = set(keyframes.tolist()), []
        for first in keyframes[np.argsort(self.variances_mm2(keyframes), kind="stable")].tolist():
            if first not in waiting:
                continue
            rigid_mm = _RIGID_DEPTHS * self.table["depth_mm"][first]
            within_mm2 = min(float(self.variances_mm2(first)) / 2, rigid_mm**2)
            reached = self._shortest_paths({first: 0.0}, 2 * _MAX_NEARBY, within_mm2)
            # A correction reaches only so many keyframes. Those that it left behind catch up here.
            found = self._follow_edges({first: self.table["pose"][first]}, reached, False)
            found = replace(found, variances_mm2=found.variances_mm2 + self.variances_mm2(first))
            surer = found.variances_mm2 < _WORTH_CORRECTING * self.variances_mm2(found.keyframes)
            self.place(found[surer], self.table["linked"][first])
            groups.append(np.array(sorted(waiting & reached.keys())))
            waiting -= reached.keys()
        return groups

    def spread(self, seeds: Placement, camera: int, limit: int = _MAX_CORRECTED) -> Placement:
        """`seeds`, and the keyframes that they would place more surely than these lie now.

        Seeds that contradict the graph take all keyframes that are nearer to them than to the
        `camera`'s keyframe, because one of the edges between the two is wrong.
        """
        starts = dict(zip(seeds.keyframes.tolist(), seeds.variances_mm2.tolist(), strict=True))
        if seeds.contradicts:
            rival = {camera: min(starts.values())}
            reached = self._shortest_paths(rival | starts, limit, np.inf)
        else:
            reached = self._shortest_paths(starts, limit)
        placed = dict(zip(starts, seeds.poses, strict=True))
        return self._follow_edges(placed, reached, seeds.contradicts)

    def supposing(self, keyframe: int, pose: np.ndarray, variance_mm2: float) -> Placement:
        """Where this keyframe and its neighbours would lie, were it at `pose` after all."""
        reached = self._shortest_paths({keyframe: variance_mm2}, _MAX_CORRECTED, 2 * variance_mm2)
        return self._follow_edges({keyframe: pose}, reached, contradicts=True)

    def doubt(self, keyframe: int, confirmed: set[int], camera: int, variance_mm2: float) -> None:
        """This keyframe is not where it was placed, so an edge on the way to it is wrong.

        That is taken to be the edge which leaves the `confirmed` keyframes. It gets this variance,
        and all that it placed is placed anew.
        """
        start = {camera: float(self.variances_mm2(camera))}
        before, beyond = self._shortest_paths(start, 2 * _MAX_NEARBY, np.inf), {keyframe}
        if keyframe in before:
            while (parent := before[keyframe][1]) not in confirmed and parent != camera:
                keyframe = parent
            self._set_edge(parent, keyframe, self.edges[parent][keyframe][0], variance_mm2)
            beyond = {keyframe}
            for other, (_, parent) in before.items():
                if parent in beyond and other not in confirmed:
                    beyond.add(other)
        self.table["variance_mm2"][sorted(beyond)] += variance_mm2
        after = self._shortest_paths(start, 2 * _MAX_NEARBY, np.inf)
        placed = self._follow_edges({camera: self.table["pose"][camera]}, after, False)
        self.place(placed[np.isin(placed.keyframes, sorted(beyond))])

    def place(self, placement: Placement, linked: bool = True) -> None:
        rows = placement.keyframes
        self.table["pose"][rows], self.table["linked"][rows] = placement.poses, linked
        self.table["variance_mm2"][rows] = placement.variances_mm2 - self._drift_mm2

    def unplace(self, keyframes: np.ndarray | slice) -> None:
        self.table["variance_mm2"][keyframes], self.table["linked"][keyframes] = np.inf, False

    def _follow_edges(
        self,
        placed: dict[int, np.ndarray],
        reached: dict[int, tuple[float, int]],
        contradicts: bool,
    ) -> Placement:
        for keyframe, (_, parent) in reached.items():
            if parent != keyframe and parent in placed:
                placed[keyframe] = placed[parent] @ self.edges[parent][keyframe][0]
        moved = [keyframe for keyframe in reached if keyframe in placed]
        return Placement(
            np.array(moved, int),
            np.reshape([placed[keyframe] for keyframe in moved], (-1, 4, 4)),
            np.array([reached[keyframe][0] for keyframe in moved]),
            contradicts,
        )

    def _shortest_paths(
        self, starts: dict[int, float], limit: int, within_mm2: float | None = None
    ) -> dict[int, tuple[float, int]]:
        """Dijkstra's search by variance. Gives each keyframe's variance and parent, in order.

        It stops at `within_mm2` or, without that, at keyframes that are already placed as surely.
        """
        queue = [(variance_mm2, start, start) for start, variance_mm2 in starts.items()]
        heapq.heapify(queue)
        reached: dict[int, tuple[float, int]] = {}
        present_mm2 = self.table["variance_mm2"]
        while queue and len(reached) < limit:
            variance_mm2, keyframe, parent = heapq.heappop(queue)
            bound_mm2 = (
                _WORTH_CORRECTING * (present_mm2[keyframe] + self._drift_mm2)
                if within_mm2 is None
                else within_mm2
            )
            if keyframe in reached or variance_mm2 > max(bound_mm2, 0):
                continue
            reached[keyframe] = variance_mm2, parent
            for other, (_, edge_mm2) in self.edges[keyframe].items():
                if other not in reached:
                    heapq.heappush(queue, (variance_mm2 + edge_mm2, other, keyframe))
        return reached
