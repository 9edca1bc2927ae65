"""The part of the map that a later run needs, to find its place and know the tried fruit."""

import io
from dataclasses import dataclass, field

import numpy as np

from ripeline.edge.mapping.keyframe_graph import KeyframeGraph
from ripeline.edge.mapping.tracks import State, Tracks

STORED_KEYFRAME = np.dtype([("depth_mm", "<f8"), ("resume", "?")])
STORED_EDGE = np.dtype(
    [("a", "<i8"), ("b", "<i8"), ("a_from_b", "<f8", (4, 4)), ("variance_mm2", "<f8")]
)
STORED_TRACK = np.dtype(
    [
        ("keyframe", "<i8"),
        ("point_mm", "<f4", 3),
        ("sight_mm", "<f4", 3),
        ("depth_sigma", "<f4"),
        ("ray_sigma_mm", "<f4"),
        ("diameter_mm", "<f4"),
        ("state", "u1"),
    ]
)


@dataclass(frozen=True, eq=False)
class StoredMap:
    """A keyframe's row is also the number of its place, if it has ORB features."""

    keyframes: np.ndarray = field(default_factory=lambda: np.zeros(0, STORED_KEYFRAME))
    edges: np.ndarray = field(default_factory=lambda: np.zeros(0, STORED_EDGE))
    tracks: np.ndarray = field(default_factory=lambda: np.zeros(0, STORED_TRACK))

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
        order = np.argsort(self.tracks["keyframe"], kind="stable")
        keyframes, starts = np.unique(self.tracks["keyframe"][order], return_index=True)
        for keyframe, own in zip(keyframes.tolist(), np.split(order, starts)[1:], strict=True):
            tracks.anchor(rows[own], keyframe)
        tracks.changed.clear()
        graph.new_edges.clear()

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez_compressed(content, **vars(self))
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "StoredMap":
        with np.load(io.BytesIO(content)) as arrays:
            return cls(arrays["keyframes"], arrays["edges"], arrays["tracks"])
