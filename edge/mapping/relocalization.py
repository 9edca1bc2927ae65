"""Finding fruit whose keyframes are too unsure to tell them from their neighbours, by a vote.

A vote that holds closes a loop. One that does not leaves a doubt on the boxes that may be tried.
"""

from dataclasses import replace

import numpy as np

from ripeline.edge.geometry import poses
from ripeline.edge.mapping.association import SURE, Match, in_view
from ripeline.edge.mapping.bundle import correction_for
from ripeline.edge.mapping.keyframe_graph import Placement
from ripeline.edge.mapping.keyframe_views import Projection
from ripeline.edge.mapping.local_map import NEAR_VIEW_SIZES, FrameMatches, LocalMap
from ripeline.edge.mapping.pose_vote import match_fruit
from ripeline.edge.mapping.proposals import Proposals

# The chance that the camera is at a place: by whether its picture is recognised, and if it is,
# whether the odometry allows it.
_RECOGNISED, _UNLIKELY, _GUESSED, _UNRECOGNISED = 0.9, 0.01, 0.5, 0.02
_PROVING_FRUIT = 3  # so many say where the camera is, beyond a guess or a chance fit
# For a place that the odometry knows nothing of, or denies. The vote is taken again in every frame,
# so a rare false fit comes in the end. Waiting is safe.
_SURE_UNSUPPORTED = 0.995
# For the same reason, the vote that holds at last is the one that rates its rivals lowest.
_RIVAL_WEIGHT = 4
# Old ground that shows only in this margin of the picture may be too little to find.
_MARGIN_SHARE = 0.3
_SEARCH_SIGMAS, _DOUBT_SIGMAS = 4.0, 2.0


class Relocalizer:
    def __init__(self, local_map: LocalMap, proposals: Proposals) -> None:
        self._local_map, self._proposals = local_map, proposals
        self._graph, self._odometry = local_map.graph, local_map.odometry

    def match_older_fruit(self, frame: FrameMatches) -> None:
        if not len(frame.rows):
            return
        graph, local_map, proposals = self._graph, self._local_map, self._proposals
        local_map.doubt_misplaced(frame)
        # The surest go first. In an even row, a less sure group would fit their boxes too.
        searched = local_map.match_unseen(frame)
        unconfirmed = [
            one
            for one in proposals.recognised
            if not self._find(frame, one, _UNLIKELY if one.contradicts else _RECOGNISED)
        ]
        found, proposals.recognised = len(unconfirmed) < len(proposals.recognised), unconfirmed
        proposals.guess_turning_back(frame)
        if any(self._find(frame, guess, _GUESSED) for guess in proposals.guesses):
            proposals.guesses, found = [], True
        for group in graph.rigid_groups(local_map.unlocalised()):
            plausibility = 1 if graph.table["linked"][group].any() else _UNRECOGNISED
            found |= self._find(frame, graph.placement(group), plausibility, searched)
        if found:
            local_map.align(frame)
            local_map.match_unseen(frame)

    def _find(
        self,
        frame: FrameMatches,
        group: Placement,
        plausibility: float,
        searched: np.ndarray | None = None,
    ) -> bool:
        """Search for these keyframes' fruit, which share one error. True if they are found.

        `searched` are fruit that surer keyframes have spoken for.
        """
        local_map, odometry = self._local_map, self._odometry
        fruit = local_map.recognisable(local_map.tracks.views.of(group.keyframes))
        known = fruit.project(group, odometry)
        known = known[_near_view(frame, group, known, NEAR_VIEW_SIZES, _SEARCH_SIGMAS)]
        known = unsearched = known[known.best()]
        if searched is not None:
            unsearched = known[~np.isin(known.rows, np.append(searched, frame.rows))]
        if not _near_view(frame, group, unsearched, 0.5, _SEARCH_SIGMAS - 1).any():
            return False
        shared_mm2 = float(group.variances_mm2[known.which].min())
        lost = shared_mm2 > local_map.lost_mm2
        match = self._vote(frame, group, known, plausibility, shared_mm2)
        if plausibility == _UNRECOGNISED and self._is_another_scene(frame, match):
            self._graph.unplace(group.keyframes)
            return False
        unchanged = (known.rows[match.rows] == frame.rows)[match.rows >= 0].all()
        if plausibility == _UNLIKELY and match.count and unchanged:
            return True  # the picture misled: the fruit are where the graph has them
        needed = _SURE_UNSUPPORTED if lost or plausibility == _UNLIKELY else SURE
        if match.confidence <= needed or self._is_thin(frame, known, match):
            frame.chances += np.array([match.known_chance, match.tried_chance])
            if plausibility == 1:
                frame.chances[1] += self._near_tried(frame, group, unsearched) & ~self._checked(
                    frame
                )
            elif plausibility == _RECOGNISED and frame.observation.image_motion.moving:
                frame.chances[1] += self._near_tried(frame, group, unsearched)
            return False
        frame.rival_chances += _RIVAL_WEIGHT * match.rival_tried_chance
        local_map.accept(frame, known, match)
        found = group[np.unique(known.which[match.rows[match.rows >= 0]])]
        correction = correction_for(odometry.pose, match.offset)
        variances_mm2 = np.full(len(found.keyframes), (match.sigma * odometry.depth_mm) ** 2)
        local_map.close_loop(
            frame, replace(found, poses=correction @ found.poses, variances_mm2=variances_mm2)
        )
        if match.count >= _PROVING_FRUIT:
            self._proposals.guesses = [
                guess
                for guess in self._proposals.guesses
                if not np.isin(found.keyframes, guess.keyframes).any()
            ]
        return True

    def _vote(
        self,
        frame: FrameMatches,
        group: Placement,
        known: Projection,
        plausibility: float,
        shared_mm2: float,
    ) -> Match:
        local_map, lost = self._local_map, shared_mm2 > self._local_map.lost_mm2
        own_mm2 = np.minimum(group.variances_mm2[known.which] - shared_mm2, local_map.localised_mm2)
        # Drift lies mostly along the path, but the error of a blackout may lie any way across.
        shape = np.maximum(self._odometry.motion_model.drift_shape, (lost, lost, 0))
        root = self._odometry.offset_roots(np.array([shared_mm2]), shape)[0]
        boxes, predictions = local_map.for_association(frame, group, known)
        slack = own_mm2 * np.exp(2 * known.values[:, 3])
        return match_fruit(boxes, predictions, root @ root.T, plausibility, slack)

    def _is_thin(self, frame: FrameMatches, known: Projection, match: Match) -> bool:
        """Some offset fits any one or two pairs. They can only continue a track that had ended."""
        table, paired = self._local_map.tracks.table, match.rows >= 0
        own, old = frame.rows[paired], known.rows[match.rows[paired]]
        overlapping = (
            (own >= 0) & (own != old) & (table["first_frame"][own] <= table["last_frame"][old])
        )
        return not match.count or (match.count < _PROVING_FRUIT and bool(overlapping.any()))

    def _is_another_scene(self, frame: FrameMatches, match: Match) -> bool:
        """Fruit in the very same places, before a background that is surely another."""
        unmoved = np.linalg.norm(match.offset[:3]) < self._odometry.priors.diameter_mm / 2
        another_view = frame.observation.image_motion.another_view
        return bool(another_view and match.holds(localised=False) and unmoved)

    def _near_tried(self, frame: FrameMatches, group: Placement, known: Projection) -> np.ndarray:
        """The boxes that may be tried fruit, as far as the keyframes' error says."""
        tried = known[self._local_map.tracks.table["state"][known.rows] > 0]
        apart = np.linalg.norm(frame.boxes.values[:, None, :2] - tried.values[:, :2], axis=2)
        reach_mm = _DOUBT_SIGMAS * np.sqrt(group.variances_mm2[tried.which])
        return (apart * self._odometry.depth_mm < reach_mm).any(axis=1)

    def _checked(self, frame: FrameMatches) -> np.ndarray:
        """The boxes that are cleared if no old ground is found.

        They are in the middle of this picture, and of the one in which places were last sought.
        """
        rays, view, depth_mm = frame.boxes.values[:, :2], frame.boxes.view, self._odometry.depth_mm
        middle = view + np.outer((1, -1), _MARGIN_SHARE * (view[2:] - view[:2])).ravel()
        then_from_now = poses.inverse(self._proposals.searched_from) @ self._odometry.pose
        rays_then = rays + then_from_now[:2] @ (0, 0, depth_mm, 1) / depth_mm
        return in_view(rays, middle) & in_view(rays_then, middle)


def _near_view(
    frame: FrameMatches, group: Placement, known: Projection, sizes: float, sigmas: float
) -> np.ndarray:
    drift = np.sqrt(group.variances_mm2[known.which]) * np.exp(known.values[:, 3])
    return in_view(known.values, frame.boxes.view, sizes * known.sizes + sigmas * drift)
