"""The table of all fruit in the map, and the evidence that each is really there.

A track is one row of about 100 bytes, so a day's 50,000 fruit take 5 MB. Its position is held in
the frame of the keyframe from which it was last seen. Earlier keyframes keep their own sightings.
"""

from enum import IntEnum

import numpy as np

from ripeline.edge.geometry import poses
from ripeline.edge.mapping.association import Predictions
from ripeline.edge.mapping.keyframe_graph import KeyframeGraph
from ripeline.edge.mapping.keyframe_views import PLACE_COLUMNS, KeyframeViews


class State(IntEnum):
    UNTRIED = 0
    TRIED = 1  # the arm may have knocked it aside
    DONE = 2  # the arm says that it took it, though some grippers say so of an empty hand
    GONE = 3  # the same, from a gripper that senses its fruit
    STAYED = 4  # tried, and since seen to hang on


UNKNOWN_DEPTH_SIGMA = 0.7  # of the logarithm
TRACK = np.dtype(
    [
        ("number", "i4"),  # 0 until this run has seen it
        ("keyframe", "i4"),  # -1 once it is deleted
        *PLACE_COLUMNS,
        ("state", "u1"),
        ("earlier", "?"),  # tried by an earlier run
        ("first_frame", "i4"),  # -1 for a fruit that an earlier run knew
        # That frame, or the last in which it came back unconfirmed, and so may have changed fruit.
        ("found_frame", "i4"),
        ("last_frame", "i4"),
        ("sightings", "i4"),
        ("clear_sightings", "i4"),  # those in which the frame's edge hid little of it
        ("weight", "f4"),  # of the clear sightings
        ("misses", "i4"),
        ("misses_in_a_row", "i4"),
        ("doubtful_sightings", "i4"),  # those in which it was probably some older fruit
        ("came_into_view", "?"),  # the camera's motion brought it in, so no frame has missed it
    ]
)

# A real fruit is found in most frames that show its place. A false box flickers.
_MIN_PRESENCE = 0.55
_MAX_MISSES_IN_A_ROW = 3  # one gap counts for no more, because a leaf may hide a fruit for long
_FADE_FRAMES = 30
# A sighting weighs its score plus a bonus, so two fair boxes confirm a fruit, or three faint ones.
_SIGHTING_BONUS = 0.1
_CONFIRMING_WEIGHT, _SURE_WEIGHT, _COUNTING_WEIGHT = 1.05, 0.7, 0.5
_MISS_WEIGHT = 0.45
# By state: the chance that a frame which shows a fruit's place gives it a box.
_DETECTION_CHANCE = np.array([0.7, 0.6, 0.2, 0.05, 0.7])
_UNCONFIRMED_CHANCE = 0.4


class Tracks:
    def __init__(self, graph: KeyframeGraph) -> None:
        self.table = np.zeros(0, TRACK)
        self.changed: set[int] = set()
        self._store = np.zeros(256, TRACK)
        self._graph = graph
        self.views = KeyframeViews(graph)

    def add(self, count: int, frame: int) -> np.ndarray:
        start = len(self.table)
        if start + count > len(self._store):
            self._store = np.concatenate([self._store, np.zeros(start // 2 + count, TRACK)])
        self.table = self._store[: start + count]
        self.table["keyframe"][start:] = -1
        for column in ("first_frame", "found_frame", "last_frame"):
            self.table[column][start:] = frame
        return np.arange(start, start + count)

    def anchor(self, rows: np.ndarray, keyframe: int) -> None:
        """Their points are in this keyframe's frame. It keeps them as its sightings."""
        self.table["keyframe"][rows] = keyframe
        tracks = self.table.take(rows)
        self.views.record(keyframe, rows, tracks, tracks["last_frame"])
        self.changed.update(rows.tolist())

    def place(
        self,
        rows: np.ndarray,
        points_mm: np.ndarray,
        keyframe: int,
        pose: np.ndarray,
        **columns: np.ndarray | float,
    ) -> None:
        """`points_mm` are in the frame of the camera, which is at `pose`."""
        keyframe_from_camera = poses.inverse(self._graph.table["pose"][keyframe]) @ pose
        self.table["point_mm"][rows] = poses.transform(keyframe_from_camera, points_mm)
        self.table["sight_mm"][rows] = points_mm @ keyframe_from_camera[:3, :3].T
        for column, values in columns.items():
            self.table[column][rows] = values
        self.anchor(rows, keyframe)

    def note_sightings(
        self, rows: np.ndarray, frame: int, scores: np.ndarray, clear: np.ndarray
    ) -> None:
        table = self.table
        back = rows[(table["last_frame"][rows] < frame - 1) & (table["first_frame"][rows] >= 0)]
        table["found_frame"][back[~self.confirmed(back)]] = frame
        table["sightings"][rows] += 1
        table["clear_sightings"][rows] += clear
        table["weight"][rows] += clear * (scores + _SIGHTING_BONUS)
        table["misses_in_a_row"][rows], table["last_frame"][rows] = 0, frame

    def note_misses(self, rows: np.ndarray) -> np.ndarray:
        """Returns those that were only stray boxes, and are now deleted."""
        table = self.table
        table["misses_in_a_row"][rows] += 1
        table["misses"][rows] += table["misses_in_a_row"][rows] <= _MAX_MISSES_IN_A_ROW
        faded = rows[table["misses_in_a_row"][rows] >= _FADE_FRAMES]
        faded = faded[~self.counted(faded) & (table["state"][faded] == State.UNTRIED)]
        for row in faded.tolist():
            self._delete(row, -1)
        return faded

    def merge(self, kept: int, dropped: int) -> None:
        """Two tracks turn out to be one fruit."""
        old, new = self.table[kept], self.table[dropped]
        for column in ("sightings", "clear_sightings", "weight", "misses"):
            old[column] += new[column]
        if new["state"] and not old["state"]:
            old["state"], old["earlier"] = new["state"], new["earlier"]
            old["number"] = new["number"]
        old["number"] = old["number"] or new["number"]
        for column in ("first_frame", "found_frame"):
            old[column] = min(old[column], new[column])
        self._delete(dropped, kept)

    def _delete(self, row: int, successor: int) -> None:
        self.table["keyframe"][row] = -1
        self.views.replace(row, successor)
        self.changed.add(row)

    def confirmed(self, rows: np.ndarray) -> np.ndarray:
        """Whether each is sure enough to exist to send an arm to it."""
        tracks = self.table.take(rows)
        unopposed = tracks["came_into_view"] & (tracks["misses"] == 0)
        present = tracks["sightings"] >= _MIN_PRESENCE * (tracks["sightings"] + tracks["misses"])
        repeated = (tracks["clear_sightings"] >= 2) & (tracks["weight"] >= _CONFIRMING_WEIGHT)
        return (unopposed & (tracks["weight"] >= _SURE_WEIGHT)) | (present & repeated)

    def should_show(self, rows: np.ndarray) -> np.ndarray:
        """Whether each is real, and has not been taken, knocked aside or hidden of late."""
        tracks = self.table.take(rows)
        hanging = (tracks["state"] == State.UNTRIED) | (tracks["state"] == State.STAYED)
        return hanging & self.confirmed(rows) & (tracks["misses_in_a_row"] < _MAX_MISSES_IN_A_ROW)

    def counted(self, rows: np.ndarray) -> np.ndarray:
        """A fruit that was in view only briefly counts too, if no frame speaks against it."""
        tracks = self.table.take(rows)
        unopposed = (tracks["misses"] == 0) & (tracks["clear_sightings"] == tracks["sightings"])
        brief = unopposed & (tracks["weight"] >= _COUNTING_WEIGHT)
        often = tracks["weight"] >= _CONFIRMING_WEIGHT + _MISS_WEIGHT * tracks["misses"]
        new = 2 * tracks["doubtful_sightings"] <= tracks["sightings"]
        tried = (tracks["state"] > 0) & ~tracks["earlier"]
        return tried | (new & (self.confirmed(rows) | brief | often))

    def predictions(
        self,
        rows: np.ndarray,
        values: np.ndarray,
        variances: np.ndarray,
        parallax: np.ndarray,
        identities: np.ndarray,
    ) -> Predictions:
        tracks = self.table.take(rows)
        real = self.confirmed(rows) | (tracks["first_frame"] < 0) | (tracks["state"] > 0)
        chances = np.where(real, _DETECTION_CHANCE[tracks["state"]], _UNCONFIRMED_CHANCE)
        chances /= 1 + np.minimum(tracks["misses_in_a_row"], 8) / 4
        states = tracks["state"]
        taken = (states == State.DONE) | (states == State.GONE)
        return Predictions(values, variances, chances, states > 0, taken, parallax, identities)
