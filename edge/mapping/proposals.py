"""Where old keyframes may lie, if not where the odometry has left them. The fruit then decide.

A recognised picture makes a proposal. With nothing to recognise, there are only guesses.
"""

import numpy as np

from ripeline.edge.geometry import poses
from ripeline.edge.mapping.bundle import offset_poses
from ripeline.edge.mapping.keyframe_graph import Placement
from ripeline.edge.mapping.local_map import PLACING_FRUIT, FrameMatches, LocalMap

# A recognised picture places the camera only roughly: most of it may be far behind the fruit.
_PLACE_SIGMA_DEPTHS = 0.25
_DENYING_SIGMAS, _IN_PLACE = 3, 0.01
_MOVED_SIGMA_DEPTHS, _BLIND_DEPTHS = 2.0, 0.1
_ENTRY_SHARE = 0.3  # of the picture: a fruit within this of a side has just come in there


class Proposals:
    def __init__(self, local_map: LocalMap) -> None:
        self._local_map = local_map
        self.graph, self.odometry, self.sequence = (
            local_map.graph,
            local_map.odometry,
            local_map.sequence,
        )
        self.keyframe_of_place = {row: row for row in range(len(self.graph.table))}
        self.recognised: list[Placement] = []
        self.guesses: list[Placement] = []
        self.searched_from = np.eye(4)  # the last pose whose picture was compared with the places
        self._last_with_fruit: tuple[int, np.ndarray] | None = None  # a keyframe, and the pose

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
            self.guesses = [self.graph.supposing(end, pose, sigma_mm**2) for end in ends]

    def guess_turning_back(self, frame: FrameMatches) -> None:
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
            self.guesses = [
                *self.guesses[-2:],
                self.graph.supposing(keyframe, there, variance_mm2),
            ]

    def recognise_places(self, frame: FrameMatches) -> None:
        motion = frame.observation.image_motion
        if motion.place is not None or not motion.textured:
            self.searched_from = self.odometry.pose.copy()
        if motion.matches is None:
            return
        self.recognised = []
        for match in motion.matches:
            keyframe = self.keyframe_of_place.get(match.place)
            if keyframe is None or any(keyframe in p.keyframes for p in self.recognised):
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
            known, shared = self._local_map.placement(keyframe)
            apart_mm = np.linalg.norm((pose - known.poses[0])[:3] @ (0, 0, depth_mm, 1))
            allowed_mm = sigma_mm if shared >= PLACING_FRUIT else self.odometry.priors.diameter_mm
            sure = bool(known.variances_mm2[0] < sigma_mm**2)
            if keyframe == frame.keyframe or (sure and apart_mm < allowed_mm):
                continue
            # What is fixed to the rig, as a conveyor's frame is, matches any picture in place.
            if sure and np.abs(match.new_from_old - np.eye(2, 3)).max() < _IN_PLACE:
                continue
            # However unsure the graph is, a keyframe far outside its error has a wrong edge.
            far = apart_mm > _DENYING_SIGMAS * np.sqrt(known.variances_mm2[0] + sigma_mm**2)
            denied = sure or bool(far and self.graph.table["linked"][keyframe])
            seed = Placement(np.array([keyframe]), pose[None], np.array([sigma_mm**2]), denied)
            if len((proposal := self.graph.spread(seed, frame.keyframe)).keyframes):
                self.recognised.append(proposal)
