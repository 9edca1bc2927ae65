"""Finding older fruit again, and closing the loop that they reveal.

Recognised pictures and the odometry only propose where old keyframes lie. The fruit decide.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ripeline.edge.geometry import poses
from ripeline.edge.mapping.alignment import Alignment, align, boxes_of
from ripeline.edge.mapping.association import (
    Boxes,
    Match,
    Predictions,
    identities,
    in_view,
    match_each,
    match_fruit,
)
from ripeline.edge.mapping.bundle import offset_poses
from ripeline.edge.mapping.keyframe_graph import KeyframeGraph, Placement
from ripeline.edge.mapping.keyframe_views import KeyframeFruit, Projection
from ripeline.edge.mapping.observation import Observation
from ripeline.edge.mapping.odometry import VisualOdometry
from ripeline.edge.mapping.tracks import Tracks

# With a smaller error than this, a fruit cannot be taken for its neighbour.
LOCALISED_SIZES, _LOCALISED_DEPTHS = 0.5, 0.0375
# A recognised picture places the camera only roughly: most of it may be far behind the fruit.
_PLACE_SIGMA_DEPTHS = 0.25
# The chance that the camera is at a place: by whether its picture is recognised, and if it is,
# whether the odometry allows it.
_RECOGNISED, _UNLIKELY, _UNRECOGNISED = 0.9, 0.01, 0.02
_SHARED_FRUIT = 2  # a keyframe that shares so many with the frame needs no other proof
_DENYING_FRUIT = 4
_SAME_VIEW_DEPTHS = 0.12
_WORTH_AN_EDGE = 4  # times the variance that it would leave
# Old ground that shows only in a margin of the picture is too little to recognise. While its
# position is this unsure, a fruit there may be a tried one whatever the vote says.
_MARGIN_SHARE, _LOST_DEPTHS, _MARGIN_SIGMAS = 0.43, 0.5, 2.0
# A lost camera votes again in every frame, so a rare false fit comes in the end. Waiting is safe.
_SURE_WHEN_LOST = 0.995
# With nothing to recognise, the camera may have been moved to ground that it knows. A guess at that
# has this chance, and stands until so many fruit say where the camera is.
_GUESSED, _PROVING_FRUIT = 0.5, 3
_MOVED_SIGMA_DEPTHS, _BLIND_DEPTHS = 2.0, 0.1
_ENTRY_SHARE = 0.3  # of the picture: a fruit within this of a side has just come in there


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


class Relocalizer:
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
        self.keyframe_of_place = {row: row for row in range(len(graph.table))}
        self.proposals: list[Placement] = []
        self._guesses: list[Placement] = []
        self._last_with_fruit: tuple[int, np.ndarray] | None = None  # a keyframe, and the pose
        self._aligned: Alignment

    def resume(self, frame: FrameMatches, keyframes: np.ndarray) -> None:
        """Suppose that the camera is at these keyframes, where the last run left it."""
        bare = not frame.observation.image_motion.textured
        if not (len(keyframes) and (bare or self.sequence)):
            return
        # A bare picture proves nothing. A detailed one would be recognised, if it were the same.
        variance_mm2 = (self.odometry.depth_mm * (_PLACE_SIGMA_DEPTHS if bare else 1)) ** 2
        here = Placement(
            keyframes,
            np.tile(self.odometry.pose, (len(keyframes), 1, 1)),
            np.full(len(keyframes), variance_mm2),
        )
        self.graph.place(
            self.graph.spread(here, frame.keyframe, len(self.graph.table)), linked=bare
        )
        if bare:
            self._guess_other_starts(int(keyframes[-1]))
        for keyframe in keyframes.tolist() if bare else ():
            self.graph.join(keyframe, frame.keyframe, variance_mm2)

    def _guess_other_starts(self, last: int) -> None:
        """A robot that was moved between runs is likeliest near an end of the work so far."""
        table, pose = self.graph.table, self.odometry.pose
        known = np.flatnonzero(table["linked"] & (table["fruit"] > 0))
        if not len(known):
            return
        apart_mm = np.linalg.norm(table["pose"][known, :3, 3] - pose[:3, 3], axis=1)
        sigma_mm = min(apart_mm.max() / 2, _MOVED_SIGMA_DEPTHS * table["depth_mm"][last])
        if sigma_mm > _PLACE_SIGMA_DEPTHS * table["depth_mm"][last]:
            ends = last, int(known[apart_mm.argmax()])
            self._guesses = [self.graph.supposing(end, pose, sigma_mm**2) for end in ends]

    def _guess_turning_back(self, frame: FrameMatches) -> None:
        """Unseen motion is taken to go on. Fruit that then come in from behind deny that."""
        odometry, view = self.odometry, frame.boxes.view
        before = self._last_with_fruit
        self._last_with_fruit = frame.keyframe, odometry.pose.copy()
        measured = odometry.motion_measured or frame.observation.image_motion.moving
        if not (before and self.sequence) or measured or (frame.rows >= 0).any():
            return
        keyframe, pose = before
        back = (poses.inverse(odometry.pose) @ pose)[:2, 3] / odometry.depth_mm
        if (distance := np.linalg.norm(back)) < _BLIND_DEPTHS:
            return
        aside = (frame.boxes.values[:, :2] - view[:2]) / (view[2:] - view[:2]) - 0.5
        if (aside @ back / distance > 0.5 - _ENTRY_SHARE).all():
            there = odometry.pose @ poses.inverse(pose) @ self.graph.table["pose"][keyframe]
            variance_mm2 = (_PLACE_SIGMA_DEPTHS * odometry.depth_mm) ** 2
            self._guesses = [
                *self._guesses[-2:],
                self.graph.supposing(keyframe, there, variance_mm2),
            ]

    def recognise_places(self, frame: FrameMatches) -> None:
        """Each recognised picture proposes where some keyframes lie. The fruit then decide."""
        if frame.observation.image_motion.matches is None:
            return
        self.proposals = []
        for match in frame.observation.image_motion.matches:
            keyframe = self.keyframe_of_place.get(match.place)
            if keyframe is None or any(keyframe in p.keyframes for p in self.proposals):
                continue
            depth_mm = self.graph.table["depth_mm"][keyframe]
            (cosine, _, x), (sine, _, y) = match.new_from_old
            zoom = np.hypot(cosine, sine)
            shift_mm = np.array([x, y, 1 - zoom]) * depth_mm / zoom
            camera_from_keyframe = offset_poses(
                np.array([*shift_mm, 0, 0, np.arctan2(sine, cosine)])
            )
            pose = self.odometry.pose @ camera_from_keyframe
            sigma_mm = _PLACE_SIGMA_DEPTHS * depth_mm
            # Sideways motion and a turn look alike here, so compare where the two poses look.
            known, shared = self._aligned_or_not(keyframe)
            apart_mm = np.linalg.norm((pose - known.poses[0])[:3] @ (0, 0, depth_mm, 1))
            allowed_mm = sigma_mm if shared >= _SHARED_FRUIT else self.odometry.priors.diameter_mm
            sure = bool(known.variances_mm2[0] < sigma_mm**2)
            if keyframe == frame.keyframe or (sure and apart_mm < allowed_mm):
                continue
            seed = Placement(np.array([keyframe]), pose[None], np.array([sigma_mm**2]), sure)
            if len((proposal := self.graph.spread(seed, frame.keyframe)).keyframes):
                self.proposals.append(proposal)

    def align_keyframes(self, frame: FrameMatches) -> None:
        graph, odometry = self.graph, self.odometry
        nearby = graph.placement(graph.nearby(odometry.pose[:3, 3]))
        placed = nearby[nearby.variances_mm2 < (_LOST_DEPTHS * odometry.depth_mm) ** 2]
        fruit = self.tracks.views.of(placed.keyframes)
        self._aligned = align(placed, fruit, frame.boxes, frame.rows, odometry)

    def keyframe_here(self, frame: FrameMatches, within_mm2: float) -> Placement | None:
        """The keyframe that shows most nearly what the camera does, if that is near and sure."""
        depth_mm, placement = self.odometry.depth_mm, self._aligned.placement
        confirmed = 2 * self._aligned.shared >= len(frame.rows)
        sure = placement[confirmed & (placement.variances_mm2 <= within_mm2)]
        ends = np.array([(0, 0, 0, 1), (0, 0, depth_mm, 1)]).T  # of the line of sight
        apart_mm = np.linalg.norm((sure.poses - self.odometry.pose) @ ends, axis=1).max(axis=1)
        near = apart_mm.min(initial=np.inf) < _SAME_VIEW_DEPTHS * depth_mm
        return sure[apart_mm.argmin(keepdims=True)] if near else None

    def doubt_misplaced(self, frame: FrameMatches) -> None:
        """A keyframe whose fruit should fill the picture, but are not those in it, lies elsewhere."""
        aligned, odometry = self._aligned, self.odometry
        placement, tracked = aligned.placement, int((frame.rows >= 0).sum())
        suspects = (placement.variances_mm2 <= self.localised_mm2) & (
            aligned.shared < _SHARED_FRUIT
        )
        suspects &= placement.keyframes != frame.keyframe
        fruit = aligned.fruit[suspects[aligned.fruit.which]]
        if tracked < _DENYING_FRUIT or not len(fruit.rows):
            return
        known = fruit.project(placement, odometry.pose, odometry.sway)
        known = known[_near_view(frame, placement, known, -1, 0)]
        absent = self.tracks.should_show(known.rows) & (boxes_of(known.rows, frame.rows) < 0)
        absent = np.bincount(known.which, absent, len(suspects))
        if absent.max() >= _DENYING_FRUIT:
            confirmed = set(placement.keyframes[aligned.shared >= _SHARED_FRUIT].tolist())
            keyframe = int(placement.keyframes[absent.argmax()])
            self.graph.doubt(keyframe, confirmed, frame.keyframe, odometry.depth_mm**2)
            self.align_keyframes(frame)

    def link_aligned(self, frame: FrameMatches) -> None:
        """Close the loop with the keyframe that its fruit place best, if the graph has drifted."""
        aligned = self._aligned
        seeds = aligned.placement[aligned.shared >= _SHARED_FRUIT]
        edges_mm2 = self._edge_variances_mm2(frame, seeds)
        worth = np.flatnonzero(
            _WORTH_AN_EDGE * edges_mm2 < self.graph.variances_mm2(seeds.keyframes)
        )
        if len(worth):
            self._close_loop(frame, seeds[worth])

    def localised_fruit(
        self, frame: FrameMatches, looser: float = 1
    ) -> tuple[Projection, np.ndarray]:
        """Fruit with no box, near the picture, whose keyframes' error cannot confuse them.

        Their variances include that error. It is also returned, as a share of what is allowed.
        """
        aligned, odometry = self._aligned, self.odometry
        fruit = self._recognisable(aligned.fruit)
        known = fruit[boxes_of(fruit.rows, frame.rows) < 0].project(
            aligned.placement, odometry.pose, odometry.sway
        )
        known = known[in_view(known.values, frame.boxes.view, 4 * np.exp(known.values[:, 2]))]
        added = aligned.pose_variances(known)
        shares = added[:, :2].mean(axis=1) / np.exp(2 * known.values[:, 3]) / self.localised_mm2
        known = replace(known, variances=known.variances + added)
        known, shares = known[shares <= looser**2], shares[shares <= looser**2]
        order = known.best()
        return known[order], np.sqrt(shares[order])

    def _aligned_or_not(self, keyframe: int) -> tuple[Placement, int]:
        """Where it lies, and how many fruit of this frame say so."""
        index = np.flatnonzero(self._aligned.placement.keyframes == keyframe)
        if len(index):
            return self._aligned.placement[index], int(self._aligned.shared[index[0]])
        return self.graph.placement(np.array([keyframe])), 0

    def match_older_fruit(self, frame: FrameMatches) -> None:
        if not len(frame.rows):
            return
        graph = self.graph
        # The surest go first. In an even row, a less sure group would fit their boxes too.
        searched = self._match_localised(frame)
        found = False
        for proposal in self.proposals[:]:
            if self._match_group(
                frame, proposal, _UNLIKELY if proposal.contradicts else _RECOGNISED
            ):
                self.proposals.remove(proposal)
                found = True
        self._guess_turning_back(frame)
        if any(self._match_group(frame, guess, _GUESSED) for guess in self._guesses):
            self._guesses, found = [], True
        nearby = graph.nearby(self.odometry.pose[:3, 3])
        sure = self._aligned.placement.variances_mm2 <= self.localised_mm2
        for group in graph.rigid_groups(
            np.setdiff1d(nearby, self._aligned.placement.keyframes[sure])
        ):
            linked = graph.table["linked"][group.keyframes].any()
            group = graph.placement(group.keyframes)
            found |= self._match_group(frame, group, 1 if linked else _UNRECOGNISED, searched)
        if found:
            self.align_keyframes(frame)
            self._match_localised(frame)
        else:
            self.doubt_misplaced(frame)

    @property
    def _least_mm2(self) -> float:
        return (self.odometry.priors.diameter_mm / 8) ** 2

    @property
    def localised_mm2(self) -> float:
        odometry = self.odometry
        sigma_mm = max(
            LOCALISED_SIZES * odometry.priors.diameter_mm,
            _LOCALISED_DEPTHS * odometry.depth_mm,
        )
        return sigma_mm**2

    def _recognisable(self, fruit: KeyframeFruit) -> KeyframeFruit:
        """Without a sequence, frames share no fruit, but each may show those of earlier runs."""
        return fruit if self.sequence else fruit[self.tracks.table["first_frame"][fruit.rows] < 0]

    def _match_localised(self, frame: FrameMatches) -> np.ndarray:
        """Returns the tracks that were looked for."""
        known, _ = self.localised_fruit(frame)
        if len(known.rows):
            match = match_each(*self._both(frame, self._aligned.fruit, known))
            self._accept(frame, known, match)
            found = known[match.rows[match.rows >= 0]]
            depths_mm, sigma = np.exp(-found.values[:, 3]), np.sqrt(found.variances[:, 3])
            frame.stored[match.rows >= 0] = np.column_stack([depths_mm, sigma])
        return known.rows

    def _match_group(
        self,
        frame: FrameMatches,
        group: Placement,
        plausibility: float,
        searched: np.ndarray | None = None,
    ) -> bool:
        """Search for these keyframes' fruit, which share one error. True if they are found."""
        fruit = self.tracks.views.of(group.keyframes)
        known = self._recognisable(fruit).project(group, self.odometry.pose, self.odometry.sway)
        known = known[_near_view(frame, group, known, 4, 4)]
        known = known[known.best()]
        others = (
            known if searched is None else known[~np.isin(known.rows, [*searched, *frame.rows])]
        )
        if not _near_view(frame, group, others, 0.5, 3).any():
            return False
        odometry = self.odometry
        shared_mm2 = float(group.variances_mm2[known.which].min())
        lost = shared_mm2 > (_LOST_DEPTHS * odometry.depth_mm) ** 2
        match = self._vote(frame, group, fruit, known, plausibility)
        if plausibility == _UNRECOGNISED and self._is_another_scene(frame, match):
            self.graph.unplace(group.keyframes)
            return False
        if not match.holds(False) or (lost and match.confidence < _SURE_WHEN_LOST):
            frame.chances += np.array([match.known_chance, match.tried_chance])
            if plausibility == 1 and lost:
                reach = _MARGIN_SIGMAS * np.sqrt(shared_mm2) / odometry.depth_mm
                # On a belt, fruit come in at one side only, so less of the picture is in doubt.
                share = _MARGIN_SHARE if frame.observation.image_motion.moving else _ENTRY_SHARE
                tried = self.tracks.table["state"][known.rows] > 0
                frame.chances[1] += _in_margin_near(frame.boxes, share, known.values[tried], reach)
            return False
        frame.rival_chances += match.rival_tried_chance
        self._accept(frame, known, match)
        found = group[np.unique(known.which[match.rows[match.rows >= 0]])]
        correction = odometry.pose @ poses.inverse(odometry.pose @ offset_poses(match.offset))
        variances_mm2 = np.full(len(found.keyframes), (match.sigma * odometry.depth_mm) ** 2)
        self._close_loop(
            frame,
            replace(found, poses=correction @ found.poses, variances_mm2=variances_mm2),
        )
        if match.count >= _PROVING_FRUIT:
            self._guesses = [
                g for g in self._guesses if not np.isin(found.keyframes, g.keyframes).any()
            ]
        return True

    def _vote(
        self,
        frame: FrameMatches,
        group: Placement,
        fruit: KeyframeFruit,
        known: Projection,
        plausibility: float,
    ) -> Match:
        odometry = self.odometry
        variances_mm2 = group.variances_mm2[known.which]
        shared_mm2 = variances_mm2.min(keepdims=True)
        own_mm2 = np.minimum(variances_mm2 - shared_mm2, self.localised_mm2)
        lost = shared_mm2[0] > (_LOST_DEPTHS * odometry.depth_mm) ** 2
        # Drift lies mostly along the path, but the error of a blackout may lie any way across.
        shape = np.maximum(odometry.motion_model.drift_shape, (lost, lost, 0))
        root = odometry.offset_roots(shared_mm2, shape)[0]
        slack = own_mm2 * np.exp(2 * known.values[:, 3])
        return match_fruit(*self._both(frame, fruit, known), root @ root.T, plausibility, slack)

    def _both(
        self, frame: FrameMatches, fruit: KeyframeFruit, known: Projection
    ) -> tuple[Boxes, Predictions]:
        """The frame's boxes and the `known` fruit, for association."""
        table, count = self.tracks.table, len(frame.rows)
        bits = fruit.keyframe_bits(np.append(frame.rows, known.rows))
        since = np.where(frame.rows >= 0, table["first_frame"][frame.rows], frame.index)
        of_known = identities(
            boxes_of(known.rows, frame.rows),
            frame=table["last_frame"][known.rows],
            keyframe_bits=bits[count:],
        )
        return (
            replace(
                frame.boxes,
                identities=identities(
                    np.arange(count),
                    tracked=frame.rows >= 0,
                    frame=since,
                    keyframe_bits=bits[:count],
                ),
            ),
            self.tracks.predictions(
                known.rows, known.values, known.variances, known.parallax, of_known
            ),
        )

    def _accept(self, frame: FrameMatches, known: Projection, match: Match) -> None:
        frame.rival_chances += match.mistaken_chance
        for box, index in enumerate(match.rows.tolist()):
            if index < 0 or (old := int(known.rows[index])) == frame.rows[box]:
                continue
            if frame.rows[box] >= 0:
                self._merge(frame, old, int(frame.rows[box]))
            frame.rows[box] = old

    def _is_another_scene(self, frame: FrameMatches, match: Match) -> bool:
        """Fruit in the very same places, before a background that is surely another."""
        unmoved = np.linalg.norm(match.offset[:3]) < self.odometry.priors.diameter_mm / 2
        another_view = frame.observation.image_motion.another_view
        return bool(another_view and match.holds(localised=False) and unmoved)

    def _close_loop(self, frame: FrameMatches, seeds: Placement) -> None:
        """Move these keyframes, and their neighbours with them."""
        graph = self.graph
        variances_mm2 = self._edge_variances_mm2(frame, seeds)
        best = variances_mm2.argmin(keepdims=True)
        seed = replace(seeds[best], variances_mm2=variances_mm2[best])
        if len((placed := graph.spread(seed, frame.keyframe)).keyframes):
            graph.place(placed)
            graph.join(int(seed.keyframes[0]), frame.keyframe, float(variances_mm2[best[0]]))

    def _edge_variances_mm2(self, frame: FrameMatches, seeds: Placement) -> np.ndarray:
        """An edge is as unsure as a path of its length, because a small turn grows along it too."""
        apart_mm = seeds.poses[:, :3, 3] - self.graph.table["pose"][frame.keyframe, :3, 3]
        drift_mm2 = self.odometry.drift_mm2(1) * np.linalg.norm(apart_mm, axis=1)
        return (
            seeds.variances_mm2
            + self._least_mm2
            + drift_mm2
            + self.graph.variances_mm2(frame.keyframe)
        )


def _near_view(
    frame: FrameMatches, group: Placement, known: Projection, sizes: float, sigmas: float
) -> np.ndarray:
    drift = np.sqrt(group.variances_mm2[known.which]) * np.exp(known.values[:, 3])
    return in_view(
        known.values, frame.boxes.view, sizes * np.exp(known.values[:, 2]) + sigmas * drift
    )


def _in_margin_near(boxes: Boxes, share: float, values: np.ndarray, reach: float) -> np.ndarray:
    """Which boxes are in the picture's margin, and within `reach` of one of these rays."""
    inwards = np.outer((1, -1), share * (boxes.view[2:] - boxes.view[:2])).ravel()
    apart = np.linalg.norm(boxes.values[:, None, :2] - values[:, :2], axis=2)
    return ~in_view(boxes.values, boxes.view + inwards) & (apart < reach).any(axis=1)
