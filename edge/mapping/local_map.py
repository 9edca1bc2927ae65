"""The keyframes near the camera, as the newest frame's fruit place them, and their other fruit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ripeline.edge.mapping.alignment import Alignment, align
from ripeline.edge.mapping.association import (
    Boxes,
    Match,
    Predictions,
    TrackedBoxes,
    identities,
    in_view,
    match_each,
    plausible_pairs,
)
from ripeline.edge.mapping.bundle import indices_in
from ripeline.edge.mapping.keyframe_graph import KeyframeGraph, Placement
from ripeline.edge.mapping.keyframe_views import KeyframeFruit, Projection
from ripeline.edge.mapping.observation import Observation
from ripeline.edge.mapping.odometry import VisualOdometry
from ripeline.edge.mapping.tracks import Tracks

# With a smaller error than this, a fruit cannot be taken for its neighbour.
LOCALISED_SIZES, _LOCALISED_DEPTHS = 0.5, 0.0375
_LOST_DEPTHS = 0.5
PLACING_FRUIT = 2  # a keyframe that shares so many with the frame needs no other proof
_DENYING_FRUIT = 3
_CONTESTED = 0.25
_UNFAMILIAR_SHARE = 0.5  # of fruit that still show from afar, or from the other side
_SAME_VIEW_DEPTHS = 0.12
_LEAST_EDGE_SIZES = 1 / 8
_WORTH_AN_EDGE = 4  # times the variance that it would leave
NEAR_VIEW_SIZES = 4
# A fruit's newest sighting may be a sliver, or of a neighbour. An earlier one has this weight.
_EARLIER_SHARE = 0.2


@dataclass(eq=False)
class FrameMatches:
    """Which fruit each box of one frame shows, as far as that is known yet."""

    index: int
    observation: Observation
    boxes: Boxes
    rows: np.ndarray  # each box's track, or -1
    chances: np.ndarray  # (2, N): that each box shows a fruit that was not found, and a tried one
    stored: np.ndarray  # (N, 2): the depth that the map had for each box's fruit, and its error
    # (N,): that each box shows a tried fruit after all, because an accepted offset is wrong.
    rival_chances: np.ndarray
    keyframe: int  # the one in use
    renumbered: dict[int, int] = field(default_factory=dict)

    def tracked_boxes(self) -> TrackedBoxes:
        has = self.rows >= 0
        return TrackedBoxes(self.rows[has], self.boxes.values[has], self.boxes.variances[has])


class LocalMap:
    """`merge` is told when a recent track, its last argument, turns out to be an older one."""

    def __init__(
        self,
        graph: KeyframeGraph,
        tracks: Tracks,
        odometry: VisualOdometry,
        sequence: bool,
        merge: Callable[[FrameMatches, int, int], None],
    ) -> None:
        self.graph, self.tracks, self.odometry = graph, tracks, odometry
        self.sequence, self._merge = sequence, merge
        self._nearby = np.zeros(0, int)
        self._aligned: Alignment

    @property
    def localised_mm2(self) -> float:
        diameter_mm, depth_mm = self.odometry.priors.diameter_mm, self.odometry.depth_mm
        return max(LOCALISED_SIZES * diameter_mm, _LOCALISED_DEPTHS * depth_mm) ** 2

    @property
    def lost_mm2(self) -> float:
        return (_LOST_DEPTHS * self.odometry.depth_mm) ** 2

    def align(self, frame: FrameMatches) -> None:
        self._nearby = self.graph.nearby(self.odometry.pose, self.odometry.depth_mm)
        placed = self.graph.placement(self._nearby)
        placed = placed[placed.variances_mm2 < self.lost_mm2]
        fruit = self.tracks.views.of(placed.keyframes)
        self._aligned = align(placed, fruit, frame.boxes, frame.rows, self.odometry)

    def keyframes_that_saw(self, row: int) -> list[int]:
        nearby = self.tracks.views.of(self._nearby)
        return self._nearby[nearby.which[nearby.rows == row]].tolist()

    def unlocalised(self) -> np.ndarray:
        """The keyframes whose fruit may be in view, but only a vote can find."""
        aligned = self._aligned.placement
        sure = aligned.keyframes[aligned.variances_mm2 <= self.localised_mm2]
        return np.setdiff1d(self._nearby, sure)

    def placement(self, keyframe: int) -> tuple[Placement, int]:
        """Where it lies, and how many fruit of this frame say so."""
        index = np.flatnonzero(self._aligned.placement.keyframes == keyframe)
        if len(index):
            return self._aligned.placement[index], int(self._aligned.shared[index[0]])
        return self.graph.placement(np.array([keyframe])), 0

    def keyframe_here(self, frame: FrameMatches, within_mm2: float) -> Placement | None:
        """The keyframe that shows most nearly what the camera does, if that is near and sure."""
        depth_mm, placement = self.odometry.depth_mm, self._aligned.placement
        confirmed = 2 * self._aligned.shared >= len(frame.rows)
        sure = placement[confirmed & (placement.variances_mm2 <= within_mm2)]
        ends = np.array([(0, 0, 0, 1), (0, 0, depth_mm, 1)]).T  # of the line of sight
        apart_mm = np.linalg.norm((sure.poses - self.odometry.pose) @ ends, axis=1).max(axis=1)
        near = apart_mm.min(initial=np.inf) < _SAME_VIEW_DEPTHS * depth_mm
        return sure[apart_mm.argmin(keepdims=True)] if near else None

    def sightings(
        self, frame: FrameMatches, looser: float = 1, with_tried: bool = False
    ) -> tuple[Projection, np.ndarray]:
        """Returns the sightings of the localised fruit near the picture that have no box.

        It also returns their keyframes' errors, as shares of what counts as localised. The
        variances include those errors.
        `with_tried` adds the sightings of tried fruit that do have a box.
        """
        aligned, fruit = self._aligned, self.recognisable(self._aligned.fruit)
        tried = with_tried & (self.tracks.table["state"][fruit.rows] > 0)
        fruit = fruit[tried | (indices_in(fruit.rows, frame.rows) < 0)]
        known = fruit.project(aligned.placement, self.odometry)
        known = known[in_view(known.values, frame.boxes.view, NEAR_VIEW_SIZES * known.sizes)]
        added = aligned.pose_variances(known)
        errors_mm2 = added[:, :2].mean(axis=1) / np.exp(2 * known.values[:, 3])
        errors = np.sqrt(errors_mm2 / self.localised_mm2)
        known = replace(known, variances=known.variances + added)
        return known[errors <= looser], errors[errors <= looser]

    def match_unseen(self, frame: FrameMatches) -> np.ndarray:
        """Give boxes to the localised fruit that have none. Returns all that were looked for."""
        known, _ = self.sightings(frame)
        if in_view(known.values, frame.boxes.view, known.sizes).any():
            boxes, fruit = self.for_association(frame, self._aligned.placement, known)
            chosen, fruit = _best_fitting(known, boxes, fruit)
            known, match = known[chosen], match_each(boxes, fruit)
            self.accept(frame, known, match)
            taken = (match.rows >= 0) & (known.rows[match.rows] == frame.rows)
            found = known[match.rows[taken]]
            depths_mm, sigma = np.exp(-found.values[:, 3]), np.sqrt(found.variances[:, 3])
            frame.stored[taken] = np.column_stack([depths_mm, sigma])
        return known.rows

    def recognisable(self, fruit: KeyframeFruit) -> KeyframeFruit:
        """Without a sequence, frames share no fruit, but each may show those of earlier runs."""
        return fruit if self.sequence else fruit[self.tracks.table["first_frame"][fruit.rows] < 0]

    def for_association(
        self, frame: FrameMatches, group: Placement, known: Projection
    ) -> tuple[Boxes, Predictions]:
        """The frame's boxes and the `known` fruit of `group`, with what is known of who is who."""
        table, count, tracked = self.tracks.table, len(frame.rows), frame.rows >= 0
        witnesses = self.tracks.views.of(np.union1d(self._nearby, group.keyframes))
        bits = witnesses.keyframe_bits(np.append(frame.rows, known.rows))
        since = np.where(tracked, table["first_frame"][frame.rows], frame.index)
        of_boxes = identities(
            np.arange(count), tracked=tracked, frame=since, keyframe_bits=bits[:count]
        )
        of_fruit = identities(
            indices_in(known.rows, frame.rows),
            frame=table["last_frame"][known.rows],
            keyframe_bits=bits[count:],
        )
        fruit = self.tracks.predictions(
            known.rows, known.values, known.variances, known.parallax, of_fruit
        )
        chances = fruit.detection_chance * np.where(known.familiar, 1, _UNFAMILIAR_SHARE)
        return replace(frame.boxes, identities=of_boxes), replace(fruit, detection_chance=chances)

    def accept(self, frame: FrameMatches, known: Projection, match: Match) -> None:
        """A box that could as well show a neighbour waits for a better view, as a new track."""
        sure = (match.rows >= 0) & (match.neighbour_chance < _CONTESTED)
        tried = (match.rows >= 0) & (self.tracks.table["state"][known.rows[match.rows]] > 0)
        frame.rival_chances += sure * match.tried_neighbour_chance
        frame.chances[1] += ~sure * (match.tried_neighbour_chance + tried)
        for box, index in enumerate(np.where(sure, match.rows, -1).tolist()):
            if index < 0 or (old := int(known.rows[index])) == frame.rows[box]:
                continue
            if frame.rows[box] >= 0:
                self._merge(frame, old, int(frame.rows[box]))
            frame.rows[box] = old

    def doubt_misplaced(self, frame: FrameMatches) -> None:
        """A keyframe lies elsewhere if its fruit should fill the picture, and others do."""
        aligned, placement = self._aligned, self._aligned.placement
        placed = aligned.shared >= PLACING_FRUIT
        sure = placement.variances_mm2 <= self.localised_mm2
        suspects = sure & ~placed & (placement.keyframes != frame.keyframe)
        fruit = aligned.fruit[suspects[aligned.fruit.which]]
        if min((frame.rows >= 0).sum(), len(fruit.rows)) < _DENYING_FRUIT:
            return
        known = fruit.project(placement, self.odometry)
        known = known[known.familiar & known.distinct]
        known = known[in_view(known.values, frame.boxes.view, -known.sizes)]
        absent = self.tracks.should_show(known.rows) & (indices_in(known.rows, frame.rows) < 0)
        if absent.sum() < _DENYING_FRUIT:
            return
        # After a gap in the frames, many fruit are back in their places but have no track yet.
        known = replace(known, variances=known.variances + aligned.pose_variances(known))
        _, index, gains = plausible_pairs(*self.for_association(frame, placement, known))
        absent[index[gains > 0]] = False
        counts = np.bincount(known.which, absent, len(suspects))
        if counts.max() >= _DENYING_FRUIT:
            self.graph.doubt(
                int(placement.keyframes[counts.argmax()]),
                set(placement.keyframes[placed].tolist()),
                frame.keyframe,
                self.odometry.depth_mm**2,
            )
            self.align(frame)

    def close_drifted_loop(self, frame: FrameMatches) -> None:
        """For keyframes that their fruit place much better than the graph does."""
        seeds = self._aligned.placement[self._aligned.shared >= PLACING_FRUIT]
        edges_mm2 = self._edge_variances_mm2(frame, seeds)
        worth = _WORTH_AN_EDGE * edges_mm2 < self.graph.variances_mm2(seeds.keyframes)
        if worth.any():
            self.close_loop(frame, seeds[worth])

    def close_loop(self, frame: FrameMatches, found: Placement) -> None:
        """Join the surest of these keyframes to the camera's, and move its neighbours with it."""
        variances_mm2 = self._edge_variances_mm2(frame, found)
        seed = replace(found, variances_mm2=variances_mm2)[np.argsort(variances_mm2)[:1]]
        if len((placed := self.graph.spread(seed, frame.keyframe)).keyframes):
            self.graph.place(placed)
            self.graph.join(int(seed.keyframes[0]), frame.keyframe, float(variances_mm2.min()))

    def _edge_variances_mm2(self, frame: FrameMatches, found: Placement) -> np.ndarray:
        """An edge is as unsure as a path of its length, because a small turn grows along it too."""
        graph, odometry = self.graph, self.odometry
        apart_mm = found.poses[:, :3, 3] - graph.table["pose"][frame.keyframe, :3, 3]
        drift_mm2 = odometry.drift_mm2_per_mm * np.linalg.norm(apart_mm, axis=1)
        least_mm2 = (_LEAST_EDGE_SIZES * odometry.priors.diameter_mm) ** 2
        return found.variances_mm2 + graph.variances_mm2(frame.keyframe) + drift_mm2 + least_mm2


def _best_fitting(
    known: Projection, boxes: Boxes, fruit: Predictions
) -> tuple[np.ndarray, Predictions]:
    """Of each fruit's sightings, the one that best fits some box: its index, and its prediction."""
    shares = np.where(known.distinct, _EARLIER_SHARE, 0)
    shares[known.best()] = 1
    _, index, gains = plausible_pairs(boxes, fruit)
    odds = np.ones(len(shares))
    np.maximum.at(odds, index, shares[index] * np.exp(gains))
    chosen = known.best(preference=odds)
    return chosen, replace(fruit, detection_chance=shares * fruit.detection_chance)[chosen]
