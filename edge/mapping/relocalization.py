"""Finding older fruit again, and closing the loop that they reveal.

Recognised pictures and the odometry only propose where old keyframes lie. The fruit decide.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ripeline.edge.geometry import poses
from ripeline.edge.mapping.alignment import align
from ripeline.edge.mapping.association import Boxes, Match, identities, in_view, match_fruit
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
_TRAIL = 16  # keyframes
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

    def boxes_of(self, rows: np.ndarray) -> np.ndarray:
        """Each track's box, or -1."""
        if not len(self.rows):
            return np.full(len(rows), -1)
        order = np.argsort(self.rows)
        boxes = order.take(np.searchsorted(self.rows, rows, sorter=order), mode="clip")
        return np.where(self.rows[boxes] == rows, boxes, -1)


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
        self._trail: deque[int] = deque(maxlen=_TRAIL)  # the keyframes that were last in use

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
            seen_there = self.tracks.views.of(np.array([keyframe])).rows
            if (
                np.isin(seen_there, frame.rows).sum() >= _SHARED_FRUIT
                and self.graph.variances_mm2(keyframe) <= self.localised_mm2
            ):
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
            apart_mm = (pose - self.graph.table["pose"][keyframe])[:3] @ (0, 0, depth_mm, 1)
            contradicts = bool(
                self.graph.variances_mm2(keyframe) < sigma_mm**2
                and np.linalg.norm(apart_mm) > self.odometry.priors.diameter_mm
                and keyframe != frame.keyframe
            )
            seed = Placement(np.array([keyframe]), pose[None], np.array([sigma_mm**2]), contradicts)
            if len((proposal := self.graph.spread(seed, frame.keyframe)).keyframes):
                self.proposals.append(proposal)

    def align_keyframes(self, frame: FrameMatches) -> None:
        """Move the keyframes that share fruit with this frame to where those fruit put them."""
        if not (frame.rows >= 0).any():
            return
        graph, odometry = self.graph, self.odometry
        if frame.keyframe not in self._trail:
            self._trail.append(frame.keyframe)
        nearby = graph.placement(graph.nearby(odometry.pose[:3, 3]))
        due = (nearby.variances_mm2 > 2 * self._least_mm2) & (nearby.keyframes != frame.keyframe)
        placed = nearby[due & (nearby.variances_mm2 < (_LOST_DEPTHS * odometry.depth_mm) ** 2)]
        fruit = self.tracks.views.of(placed.keyframes)
        shared = fruit[frame.boxes_of(fruit.rows) >= 0].project(
            placed, odometry.pose, odometry.sway
        )
        if not len(shared.rows):
            return
        sigmas = self._offset_sigmas(placed.variances_mm2, np.ones(3))
        aligned = align(
            *(placed, sigmas, shared, frame.boxes, frame.boxes_of(shared.rows)),
            *(odometry.pose, odometry.depth_mm),
        )
        aligned = replace(aligned, variances_mm2=aligned.variances_mm2 + self._least_mm2)
        self._close_loop(frame, aligned[2 * aligned.variances_mm2 < placed.variances_mm2])

    def match_older_fruit(self, frame: FrameMatches) -> None:
        if not len(frame.rows):
            return
        graph = self.graph
        # The surest go first. In an even row, a less sure group would fit their boxes too.
        self._match_localised(frame)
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
        searched = np.append(self.tracks.views.of(self.localised().keyframes).rows, frame.rows)
        for group in graph.rigid_groups(nearby[graph.variances_mm2(nearby) > self.localised_mm2]):
            linked = graph.table["linked"][group.keyframes].any()
            group = graph.placement(group.keyframes)
            found |= self._match_group(frame, group, 1 if linked else _UNRECOGNISED, searched)
        if found:
            self.align_keyframes(frame)
            self._match_localised(frame)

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

    def localised(self, looser: float = 1) -> Placement:
        nearby = self.graph.nearby(self.odometry.pose[:3, 3])
        within = self.graph.variances_mm2(nearby) <= looser**2 * self.localised_mm2
        return self.graph.placement(nearby[within])

    def near_view(self, frame: FrameMatches, group: Placement, fruit: KeyframeFruit) -> Projection:
        """The newest sighting of each of these fruit, if it may be near the picture."""
        if not self.sequence:
            fruit = fruit[self.tracks.table["first_frame"][fruit.rows] < 0]
        known = fruit.newest().project(group, self.odometry.pose, self.odometry.sway)
        return known[_near_view(frame, group, known, 4, 4)]

    def _offset_sigmas(self, variances_mm2: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """(N, 6): how far off keyframes may be, as an offset of the camera."""
        sigmas_mm = np.sqrt(variances_mm2 + 1)[:, None]
        turns = np.minimum(sigmas_mm / self.odometry.depth_mm / 4, 0.05)
        return np.hstack([sigmas_mm * shape, turns * np.ones(3)])

    def _match_localised(self, frame: FrameMatches) -> None:
        group = self.localised()
        fruit = self.tracks.views.of(group.keyframes)
        known = self.near_view(frame, group, fruit[frame.boxes_of(fruit.rows) < 0])
        if len(known.rows) and (match := self._vote(frame, group, fruit, known, 1)).holds(True):
            self._accept(frame, known, match)

    def _match_group(
        self,
        frame: FrameMatches,
        group: Placement,
        plausibility: float,
        searched: np.ndarray | None = None,
    ) -> bool:
        """Search for these keyframes' fruit, which share one error. True if they are found."""
        fruit = self.tracks.views.of(group.keyframes)
        known = self.near_view(frame, group, fruit)
        others = known if searched is None else known[~np.isin(known.rows, searched)]
        if not _near_view(frame, group, others, 1, 4).any():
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
            replace(
                found, poses=correction @ found.poses, variances_mm2=variances_mm2 + self._least_mm2
            ),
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
        odometry, table = self.odometry, self.tracks.table
        variances_mm2 = group.variances_mm2[known.which]
        shared_mm2 = variances_mm2.min(keepdims=True)
        own_mm2 = np.minimum(variances_mm2 - shared_mm2, self.localised_mm2)
        lost = shared_mm2[0] > (_LOST_DEPTHS * odometry.depth_mm) ** 2
        # Drift lies mostly along the path, but the error of a blackout may lie any way across.
        shape = np.maximum(odometry.motion_model.drift_shape, (lost, lost, 0))
        count, bits = len(frame.rows), fruit.keyframe_bits(np.append(frame.rows, known.rows))
        since = np.where(frame.rows >= 0, table["first_frame"][frame.rows], frame.index)
        return match_fruit(
            replace(frame.boxes, identities=identities(np.arange(count), since, bits[:count])),
            self.tracks.predictions(
                *(known.rows, known.values, known.variances, known.parallax),
                identities(
                    frame.boxes_of(known.rows), table["last_frame"][known.rows], bits[count:]
                ),
            ),
            np.diag(self._offset_sigmas(shared_mm2, shape)[0] ** 2),
            plausibility,
            own_mm2 * np.exp(2 * known.values[:, 3]),
        )

    def _accept(self, frame: FrameMatches, known: Projection, match: Match) -> None:
        frame.rival_chances += match.mistaken_chance
        for box, index in enumerate(match.rows.tolist()):
            if index < 0 or (old := int(known.rows[index])) == frame.rows[box]:
                continue
            frame.stored[box] = np.exp(-known.values[index, 3]), known.depth_sigma[index]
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
        graph, odometry = self.graph, self.odometry
        placed = graph.spread(seeds, frame.keyframe)
        graph.place(placed)
        older = seeds[
            np.isin(seeds.keyframes, placed.keyframes) & ~np.isin(seeds.keyframes, self._trail)
        ]
        # An edge is as unsure as a path of its length, because a small turn grows along it too.
        apart_mm = older.poses[:, :3, 3] - graph.table["pose"][frame.keyframe, :3, 3]
        variances_mm2 = older.variances_mm2 + odometry.drift_mm2(1) * np.linalg.norm(
            apart_mm, axis=1
        )
        if len(variances_mm2):
            best = variances_mm2.argmin()
            variance_mm2 = variances_mm2[best] + graph.variances_mm2(frame.keyframe)
            graph.join(int(older.keyframes[best]), frame.keyframe, float(variance_mm2))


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
