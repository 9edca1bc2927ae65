"""The part of the map that a later run needs, to find its place and know the tried fruit."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ripeline.edge.mapping.keyframe_graph import KeyframeGraph
from ripeline.edge.mapping.keyframe_views import PLACE_COLUMNS, KeyframeViews
from ripeline.edge.mapping.tracks import State, Tracks

STORED_KEYFRAME = np.dtype([("depth_mm", "<f8"), ("resume", "?")])
STORED_EDGE = np.dtype(
    [("a", "<i8"), ("b", "<i8"), ("a_from_b", "<f8", (4, 4)), ("variance_mm2", "<f8")]
)
STORED_TRACK = np.dtype([("keyframe", "<i8"), *PLACE_COLUMNS, ("state", "u1")])
STORED_SIGHTING = np.dtype([("keyframe", "<i8"), *PLACE_COLUMNS, ("fruit", "<i8")])


@dataclass(frozen=True, eq=False)
class StoredMap:
    """A keyframe's row is also the number of its place, if it has ORB features.

    A track holds its fruit's last sighting. With all the others, a later run can find the fruit
    from any side, and knows which were seen side by side.
    """

    keyframes: np.ndarray = field(default_factory=lambda: np.zeros(0, STORED_KEYFRAME))
    edges: np.ndarray = field(default_factory=lambda: np.zeros(0, STORED_EDGE))
    tracks: np.ndarray = field(default_factory=lambda: np.zeros(0, STORED_TRACK))
    sightings: np.ndarray = field(default_factory=lambda: np.zeros(0, STORED_SIGHTING))

    @property
    def resume_at(self) -> np.ndarray:
        """The keyframes at which the camera may still be."""
        return np.flatnonzero(self.keyframes["resume"])

    def load_into(self, graph: KeyframeGraph, tracks: Tracks) -> None:
        for depth_mm in self.keyframes["depth_mm"].tolist():
            graph.add(np.eye(4), depth_mm, np.inf)
        for edge in self.edges:
            graph.join(
                int(edge["a"]), int(edge["b"]), float(edge["variance_mm2"]), edge["a_from_b"]
            )
        rows = tracks.add(len(self.tracks), frame=-1)
        for column in (STORED_TRACK.names or ())[1:]:
            tracks.table[column][rows] = self.tracks[column]
        tracks.table["earlier"][rows] = self.tracks["state"] != State.UNTRIED
        for keyframe, own in _by_keyframe(self.sightings):
            seen = self.sightings[own]
            # Keyframes are stored oldest first, and all come before this run's first frame.
            tracks.views.record(
                keyframe, rows[seen["fruit"]], seen, keyframe - len(graph.table) - 1
            )
        for keyframe, own in _by_keyframe(self.tracks):
            tracks.anchor(rows[own], keyframe)
        tracks.views.changed.clear()
        tracks.changed.clear()
        graph.new_edges.clear()

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez_compressed(content, **vars(self))
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "StoredMap":
        with np.load(io.BytesIO(content)) as arrays:
            return cls(**arrays)


def stored_sightings(views: KeyframeViews, keyframe: int) -> np.ndarray:
    seen = views.of(np.array([keyframe]))
    stored = np.zeros(len(seen.rows), STORED_SIGHTING)
    stored["keyframe"], stored["fruit"] = keyframe, seen.rows
    for column, *_ in PLACE_COLUMNS:
        stored[column] = seen.table[column]
    return stored


def _by_keyframe(table: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(table["keyframe"], kind="stable")
    keyframes, starts = np.unique(table["keyframe"][order], return_index=True)
    return zip(keyframes.tolist(), np.split(order, starts)[1:], strict=True)
