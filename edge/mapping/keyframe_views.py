"""The fruit that each keyframe saw, and where they should show from another pose.

A keyframe keeps its sightings when later ones see the same fruit. So it holds a whole, rigid
pattern, and the fruit that it shares with a frame place it with no drift at all.
"""

from array import array
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ripeline.edge.geometry import poses
from ripeline.edge.mapping.bundle import joined
from ripeline.edge.mapping.keyframe_graph import KeyframeGraph, Placement
from ripeline.edge.mapping.odometry import VisualOdometry

PLACE_COLUMNS = [
    ("point_mm", "<f4", 3),  # in the keyframe's frame
    ("sight_mm", "<f4", 3),  # from the camera that saw it; its depth is uncertain along this
    ("depth_sigma", "<f4"),  # of the logarithm
    ("ray_sigma_mm", "<f4"),
    ("diameter_mm", "<f4"),
]
_SIGHTING = np.dtype([("row", "i4"), ("last_frame", "i4"), *PLACE_COLUMNS])
_NONE = np.zeros(0, _SIGHTING)
_SIZE_SIGMA, _LEAST_DEPTH_SIGMA = 0.12, 0.005  # of their logarithms
_PRECISE_SIZES, _DISTINCT_SIZES = 0.3, 0.4
_SAME_SIDE, _SAME_RANGE = 0.6, 1.5  # a cosine, and a ratio
_AHEAD = 0.15  # the cosine of the widest angle from the optical axis


@dataclass(frozen=True, eq=False)
class KeyframeFruit:
    """The sightings of the keyframes of one placement."""

    table: np.ndarray
    which: np.ndarray  # each one's keyframe, as an index into the placement

    @property
    def rows(self) -> np.ndarray:
        return self.table["row"]

    def __getitem__(self, index: np.ndarray) -> "KeyframeFruit":
        index = np.flatnonzero(index) if index.dtype == bool else index
        return KeyframeFruit(self.table.take(index), self.which[index])

    def keyframe_bits(self, rows: np.ndarray) -> np.ndarray:
        """Which of the keyframes saw each of these tracks. Those that share a bit are two fruit."""
        known, inverse = np.unique(np.concatenate([rows, self.rows]), return_inverse=True)
        bits = np.zeros(len(known), np.int64)
        np.bitwise_or.at(bits, inverse[len(rows) :], 1 << (self.which % 64))
        return bits[inverse[: len(rows)]]

    def in_camera(self, placement: Placement, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points and lines of sight, in the frame of a camera at `pose`."""
        relative = (poses.inverse(pose) @ placement.poses)[self.which, :3]
        points_mm, sights_mm = (
            (relative[..., :3] @ self.table[column][..., None])[..., 0]
            for column in ("point_mm", "sight_mm")
        )
        return points_mm + relative[..., 3], sights_mm

    def project(self, placement: Placement, odometry: VisualOdometry) -> "Projection":
        """Those that are ahead of the camera."""
        pose, sway = odometry.pose, odometry.sway
        points_mm, sights_mm = self.in_camera(placement, pose)
        ahead = points_mm[:, 2] > _AHEAD * np.linalg.norm(points_mm, axis=1)
        table, points_mm = self[ahead].table, points_mm[ahead]
        along_mm = sights_mm[ahead] * table["depth_sigma"][:, None]
        depths_mm = points_mm[:, 2:]
        rays = points_mm[:, :2] / depths_mm
        parallax_mm = rays * along_mm[:, 2:] - along_mm[:, :2]
        # What is left of a lens's distortion moves a fruit as it crosses the picture.
        then = table["sight_mm"][:, :2] / table["sight_mm"][:, 2:]
        bent = odometry.distortion_sigma * (_cubed(rays.clip(-1, 1)) - _cubed(then))
        now_mm, then_mm = (np.linalg.norm(one, axis=1) for one in (points_mm, sights_mm[ahead]))
        cosines = (points_mm * sights_mm[ahead]).sum(axis=1) / now_mm / then_mm
        across_mm2 = table["ray_sigma_mm"] ** 2 + 2 * (sway * table["diameter_mm"]) ** 2
        values = np.column_stack(
            [rays, np.log(table["diameter_mm"][:, None] / depths_mm), -np.log(depths_mm)]
        )
        variances = np.column_stack(
            [
                (parallax_mm**2 + across_mm2[:, None]) / depths_mm**2 + bent**2,
                np.full(len(table), _SIZE_SIGMA**2),
                (along_mm**2).sum(axis=1) / depths_mm[:, 0] ** 2 + _LEAST_DEPTH_SIGMA**2,
            ]
        )
        return Projection(
            table["row"].astype(int),
            self.which[ahead],
            values,
            variances,
            parallax_mm / depths_mm,
            table["last_frame"],
            (cosines > _SAME_SIDE) & (now_mm < _SAME_RANGE * then_mm),
        )


@dataclass(frozen=True, eq=False)
class Projection:
    """Sightings as one camera should show them, in the channels of association."""

    rows: np.ndarray
    which: np.ndarray
    values: np.ndarray
    variances: np.ndarray
    parallax: np.ndarray
    frames: np.ndarray
    familiar: np.ndarray  # seen from much the same side and range, so that it should show again

    @property
    def sizes(self) -> np.ndarray:
        return np.exp(self.values[:, 2])

    @property
    def distinct(self) -> np.ndarray:
        """Sure enough to tell a fruit from its neighbour."""
        return self._sigmas_sizes() < _DISTINCT_SIZES

    def best(self, preference: np.ndarray | None = None) -> np.ndarray:
        """The index of one sighting for each fruit: the newest precise one, or the most precise.

        A higher `preference` goes before both.
        """
        keys = [-self.frames, np.maximum(self._sigmas_sizes(), _PRECISE_SIZES)]
        order = np.lexsort([*keys, *([] if preference is None else [-preference]), self.rows])
        return order[np.diff(self.rows[order], prepend=-1) > 0]

    def _sigmas_sizes(self) -> np.ndarray:
        return np.sqrt(self.variances[:, :2].max(axis=1)) / self.sizes

    def __getitem__(self, index: np.ndarray) -> "Projection":
        return Projection(*(column[index] for column in vars(self).values()))


class KeyframeViews:
    def __init__(self, graph: KeyframeGraph) -> None:
        self._graph = graph
        self._sightings: dict[int, np.ndarray] = {}
        # By track: itself, the track that it was merged into, or -1 once it is deleted.
        self._successors = array("i")
        self.changed: set[int] = set()  # keyframes, for the pick history to store

    def record(
        self, keyframe: int, rows: np.ndarray, places: np.ndarray, frames: ArrayLike
    ) -> None:
        """These replace the keyframe's older sightings of the same tracks."""
        self._successors.extend(range(len(self._successors), rows.max(initial=-1) + 1))
        new = np.zeros(len(rows), _SIGHTING)
        new["row"], new["last_frame"] = rows, frames
        for column, *_ in PLACE_COLUMNS:
            new[column] = places[column]
        old = self.of(np.array([keyframe]))
        self._sightings[keyframe] = joined([old[~np.isin(old.rows, rows)].table, new])
        self._graph.table["fruit"][keyframe] = len(self._sightings[keyframe])
        self.changed.add(keyframe)

    def replace(self, row: int, successor: int) -> None:
        """A successor of -1 deletes the track's sightings."""
        self._successors[row] = successor

    def of(self, keyframes: np.ndarray) -> KeyframeFruit:
        each = [self._sightings.get(keyframe, _NONE) for keyframe in keyframes.tolist()]
        table, successors = joined([_NONE, *each]), np.frombuffer(self._successors, np.int32)
        rows = table["row"]
        while (moved := (rows >= 0) & (successors[rows] != rows)).any():
            rows[moved] = successors[rows[moved]]
        which = np.repeat(np.arange(len(each)), [len(one) for one in each])
        return KeyframeFruit(table, which)[rows >= 0]


def _cubed(rays: np.ndarray) -> np.ndarray:
    return rays * (rays**2).sum(axis=1, keepdims=True)
