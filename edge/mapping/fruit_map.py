"""The fruit map: each fruit as one point in the world. A pure state machine.

For each frame it finds the camera's pose, matches boxes first to the fruit of the last few frames
and then to all others that may be in view, and starts a track for each box that is left.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ripeline.core import boxes
from ripeline.edge.geometry import poses
from ripeline.edge.mapping.ambiguity import Ambiguities
from ripeline.edge.mapping.association import Boxes, TrackedBoxes, identities, in_view, outside_view
from ripeline.edge.mapping.bundle import indices_in
from ripeline.edge.mapping.camera_tracking import follow_camera
from ripeline.edge.mapping.keyframe_graph import KeyframeGraph
from ripeline.edge.mapping.lens_estimate import LensEstimate
from ripeline.edge.mapping.local_map import FrameMatches, LocalMap
from ripeline.edge.mapping.observation import Observation
from ripeline.edge.mapping.odometry import VisualOdometry
from ripeline.edge.mapping.proposals import Proposals
from ripeline.edge.mapping.relocalization import Relocalizer
from ripeline.edge.mapping.stored_map import STORED_TRACK, StoredMap, stored_sightings
from ripeline.edge.mapping.tracks import UNKNOWN_DEPTH_SIGMA, State, Tracks
from ripeline.edge.perception.truncation import seen_clearly
from ripeline.edge.rig.geometry_tables import GeometryTable, MotionTable
from ripeline.firmware_bridge.arm import Pick

_PART_SHARE = 0.5  # a box that lies this far inside another is a part of that fruit
_DOUBT = 0.02  # the chance of being a tried fruit at which one is left
_KEYFRAME_SIZES, _KEYFRAME_DEPTHS = 0.3, 0.025  # the drift at which a new keyframe is made
_SETTLING_SIGHTINGS = 3
_ENTERED_SIZES = 0.1
_FALSE_DEPTH = 0.1  # between logarithms


@dataclass(frozen=True, eq=False)
class SeenFruit:
    """A fruit of the map, as one frame shows it. Errors are rms."""

    number: int
    position_mm: np.ndarray  # in the arm's frame
    across_mm: float  # its error across the line of sight
    along_mm: float  # and along it
    diameter_mm: float
    clear: bool  # whether the frame's edge hides little of it
    confirmed: bool = True  # whether it is sure enough to exist to send an arm to it
    measured_diameter_mm: float = 0  # 0 where `diameter_mm` is only rough


@dataclass(frozen=True, eq=False)
class MapUpdate:
    world_from_arm: np.ndarray
    fruit: list[SeenFruit | None] = field(default_factory=list)  # of each box; None for a part
    renumbered: dict[int, int] = field(default_factory=dict)  # tracks that are another fruit
    deleted: list[int] = field(default_factory=list)  # stray boxes
    missing: list[int] = field(default_factory=list)  # fruit whose place shows, but with no box
    lost: bool = False  # whether the pose does not follow from the last frame's
    located: bool = True  # False for a blank frame


class FruitMap:
    """Without `sequence`, each frame is a scene of its own.

    `unknown_picks` may have been carried out by earlier runs. They are in the rig's frame, and the
    robot is taken not to have moved since.
    """

    def __init__(
        self,
        geometry: GeometryTable | None = None,
        motion: MotionTable | None = None,
        sequence: bool = True,
        earlier: StoredMap | None = None,
        unknown_picks: Sequence[Pick] = (),
    ) -> None:
        self.graph = KeyframeGraph()
        self.tracks = Tracks(self.graph)
        self.odometry = VisualOdometry(geometry, motion or MotionTable())
        self.keyframe = -1
        self._ambiguities = Ambiguities(self.tracks)
        self.sequence = sequence
        self._earlier = earlier or StoredMap()
        self._earlier.load_into(self.graph, self.tracks)
        self._local_map = LocalMap(self.graph, self.tracks, self.odometry, sequence, self._merge)
        self.proposals = Proposals(self._local_map)
        self._relocalizer = Relocalizer(self._local_map, self.proposals)
        self._unknown_picks = [p for p in unknown_picks if (p.unit == "mm") == bool(geometry)]
        self._changed_keyframes: dict[int, int] = {}  # each with its place, or -1
        self.lens = None if geometry else LensEstimate()
        self.frame = -1
        self._rows = array("i", [-1])  # by number, which starts at 1
        self._last_rows, self._last_rays = np.zeros(0, int), np.zeros((0, 2))
        self._in_doubt: set[int] = set()  # by this frame, until the camera finds its place
        self._suspects: set[int] = set()  # for good, as later frames build on the accepted offset
        self._settling: dict[int, int] = {}  # by tried track, its sightings when its pick ended
        self._world_from_arm = np.eye(4)

    def update(self, observation: Observation) -> MapUpdate:
        found = observation.sightings.found
        if observation.image_motion.blank and not len(found):
            return MapUpdate(self._world_from_arm, located=False)  # a black frame says nothing
        self.frame += 1
        before = self.odometry.pose.copy()
        if self.lens:
            observation = self.lens.corrected(observation)
        frame = self._new_frame(observation)
        self.odometry.start(observation, self._last_rows, self._last_rays)
        if self.sequence and self.frame:
            lost = follow_camera(frame, self.odometry, self.tracks, self.graph)
        else:
            lost = True
            self.odometry.restart(observation.arm_from_camera)
            self.graph.unplace(np.s_[:])
        self._local_map.align(frame)
        self._choose_keyframe(frame, lost)
        self.proposals.recognise_places(frame)
        self._relocalizer.match_older_fruit(frame)
        is_new = (frame.rows < 0) & ~_parts_of_others(found.xyxy_px, frame.rows >= 0)
        frame.rows[is_new] = self._start_tracks(frame, is_new)
        fruit, mapped = self._record_sightings(frame)
        deleted, missing = self._record_missing(frame, mapped)
        self._last_rows, self._last_rays = frame.rows, observation.measurements.rays
        if self.lens and self.odometry.sees_flat_scene() and not lost:
            self.lens.learn(before, self.odometry.pose, self.odometry.depth_mm)
        self._in_doubt = set(frame.rows[frame.chances[1] > _DOUBT].tolist())
        self._suspects.update(frame.rows[frame.rival_chances > _DOUBT].tolist())
        self._world_from_arm = self.odometry.pose @ poses.inverse(observation.arm_from_camera)
        return MapUpdate(self._world_from_arm, fruit, frame.renumbered, deleted, missing, lost)

    def counted(self, numbers: np.ndarray) -> np.ndarray:
        rows = np.frombuffer(self._rows, np.int32)[numbers]
        real = self.tracks.counted(rows) | (not self.sequence)
        return real & ~self._ambiguities.duplicates(rows)

    def number(self, rows: np.ndarray) -> list[int]:
        """The numbers of these tracks. One that has none yet gets the next."""
        numbers = self.tracks.table["number"]
        for row in rows[numbers[rows] == 0].tolist():
            numbers[row] = len(self._rows)
            self._rows.append(row)
        return numbers[rows].tolist()

    def why_tried(self, number: int) -> str:
        """Why this fruit may have had a pick that was not sent under its number. Empty if none."""
        row, table = self._rows[number], self.tracks.table
        if table["earlier"][row]:
            return "an earlier run tried it"
        if twins := self._ambiguities.tried_twins(row):
            earlier = table["earlier"][twins].all()
            return (
                "an earlier run may have tried it"
                if earlier
                else "it may be a fruit that was tried already"
            )
        if row in self._in_doubt or (row in self._suspects and not table["state"][row]):
            return "it may have been tried before the camera lost its place"
        return ""

    def state(self, number: int) -> State:
        return State(self.tracks.table["state"][self._rows[number]])

    def set_state(self, number: int, state: State, ended: bool = True) -> None:
        """`ended` is False while the arm is still on its way."""
        row = self._rows[number]
        self.tracks.table["state"][row] = state
        self.tracks.changed.add(row)
        self._settling.pop(row, None)
        if ended and state in (State.TRIED, State.DONE):
            self._settling[row] = int(self.tracks.table["sightings"][row])

    @property
    def _keeps_sightings(self) -> bool:
        """Single pictures make a keyframe each, which would crowd out those that matter."""
        return self.sequence

    def take_changed_keyframes(self) -> dict[int, int]:
        """Those added since the last call, each with its place, or -1."""
        changed, self._changed_keyframes = self._changed_keyframes, {}
        return changed

    def take_changed_sightings(self) -> dict[int, np.ndarray]:
        """By keyframe, as the pick history keeps them."""
        views = self.tracks.views
        changed, views.changed = views.changed, set()
        if not self._keeps_sightings:
            return {}
        return {keyframe: stored_sightings(views, keyframe) for keyframe in changed}

    def stored_tracks(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These tracks as the pick history keeps them, and which of them are worth keeping."""
        tracks, stored = self.tracks.table[rows], np.zeros(len(rows), STORED_TRACK)
        for column in STORED_TRACK.names or ():
            stored[column] = tracks[column]
        # A later run has no record of who may be whom, so it protects both.
        twins = np.array([bool(self._ambiguities.tried_twins(row)) for row in rows.tolist()], bool)
        twins |= np.array([row in self._suspects for row in rows.tolist()], bool)
        stored["state"][twins & (tracks["state"] == State.UNTRIED)] = State.STAYED
        real = (stored["state"] > 0) | (tracks["first_frame"] < 0) | self.tracks.counted(rows)
        return stored, real & (tracks["keyframe"] >= 0)

    def _new_frame(self, observation: Observation) -> FrameMatches:
        seen, view = observation.measurements, observation.view
        ranged, count = seen.depths_mm > 0, len(seen)
        depths_mm = np.where(ranged, seen.depths_mm, 1)
        values = np.column_stack([seen.rays, np.log(seen.sizes), -np.log(depths_mm)])
        sigmas = np.column_stack(
            [
                *[np.hypot(seen.ray_sigma, 0.05 * seen.sizes)] * 2,
                seen.size_sigma,
                np.where(ranged, seen.depth_sigma_mm / depths_mm, np.inf),
            ]
        )
        density = max(count, 3) / float(np.prod(view[2:] - view[:2]))
        shown = Boxes(values, sigmas**2, identities(np.arange(count)), view, density)
        return FrameMatches(
            self.frame,
            observation,
            shown,
            np.full(count, -1),
            np.zeros((2, count)),
            np.zeros((count, 2)),
            np.zeros(count),
            self.keyframe,
        )

    def _choose_keyframe(self, frame: FrameMatches, lost: bool) -> None:
        """On known ground the old keyframes serve again, so the map grows only with the ground."""
        observation, keyframe_of_place = frame.observation, self.proposals.keyframe_of_place
        graph, odometry, place = self.graph, self.odometry, observation.image_motion.place
        last, first = self.keyframe, not (self.sequence and self.frame)
        variance_mm2 = np.inf if first else float(graph.variances_mm2(last))
        limit_mm = max(
            _KEYFRAME_SIZES * odometry.priors.diameter_mm, _KEYFRAME_DEPTHS * odometry.depth_mm
        )
        new_place = place is not None and place not in keyframe_of_place
        if lost or new_place or variance_mm2 > limit_mm**2:
            known = self._local_map.keyframe_here(frame, limit_mm**2)
            if known is None:
                self.keyframe = graph.add(odometry.pose, odometry.depth_mm)
                if not first:
                    graph.join(last, self.keyframe, variance_mm2)
            else:
                self.keyframe = int(known.keyframes[0])
                seed = replace(known, variances_mm2=np.zeros(1))
                graph.place(seed)
                graph.join(last, self.keyframe, variance_mm2 + float(known.variances_mm2[0]))
                graph.place(graph.spread(seed, last))
            frame.keyframe = self.keyframe
            self._changed_keyframes.setdefault(self.keyframe, -1)
            if not first:
                self._local_map.close_drifted_loop(frame)
        # On a belt the picture stays while the world moves on, so a place follows the keyframes.
        if place is not None and keyframe_of_place.get(place) != self.keyframe:
            keyframe_of_place[place] = self.keyframe
            self._changed_keyframes[self.keyframe] = place
        if first:
            self.proposals.resume(frame, self._earlier.resume_at)
            self._add_unknown_picks(observation)
            self._local_map.align(frame)

    def _add_unknown_picks(self, observation: Observation) -> None:
        if not self._unknown_picks:
            return
        points = np.array([pick.position for pick in self._unknown_picks])
        in_px, view = self._unknown_picks[0].unit == "px", observation.view
        if in_px:
            rays = view[:2] + points[:, :2] / observation.frame_px * (view[2:] - view[:2])
            sizes = observation.measurements.sizes
            depth_mm = self.odometry.priors.diameter_mm / np.median(sizes if len(sizes) else 0.1)
            points_mm = np.pad(rays, ((0, 0), (0, 1)), constant_values=1) * depth_mm
        else:
            points_mm = poses.transform(poses.inverse(observation.arm_from_camera), points)
        rows = self.tracks.add(len(points), frame=-1)
        table, diameter_mm = self.tracks.table, self.odometry.priors.diameter_mm
        self.tracks.place(
            *(rows, points_mm, self.keyframe, self.odometry.pose),
            diameter_mm=diameter_mm,
            ray_sigma_mm=diameter_mm / 8,
            depth_sigma=UNKNOWN_DEPTH_SIGMA if in_px else 0.05,
        )
        table["state"][rows], table["earlier"][rows] = State.DONE, True

    def _merge(self, frame: FrameMatches, kept: int, dropped: int) -> None:
        numbers = self.tracks.table["number"][[kept, dropped]].tolist()
        self.tracks.merge(kept, dropped)
        self.tracks.views.changed.update(self._local_map.keyframes_that_saw(kept))
        self._ambiguities.merge(kept, dropped)
        window = self.odometry.window
        window.rename(dropped, kept)
        # A track that began with a false depth reading must not pass that depth on.
        read_mm = frame.observation.measurements.depths_mm[frame.rows == dropped]
        landmark = window.landmarks["id"] == kept
        ratios = np.outer(read_mm[read_mm > 0], window.project(np.flatnonzero(landmark))[:, 2])
        if (np.abs(np.log(ratios)) > _FALSE_DEPTH).any():
            window.keep_landmarks(~landmark)
        survivor = int(self.tracks.table["number"][kept])
        for number in filter(None, numbers):
            self._rows[number] = kept
            if number != survivor:
                frame.renumbered[number] = survivor

    def _start_tracks(self, frame: FrameMatches, is_new: np.ndarray) -> np.ndarray:
        rows = self.tracks.add(int(is_new.sum()), self.frame)
        window, seen = self.odometry.window, frame.observation.measurements
        if len(rows) and len(window.poses) > 1:
            seen, depths_mm = seen[is_new], self.odometry.priors.depths(seen, seen.sizes)[0][is_new]
            depths_mm = np.where(seen.depths_mm > 0, seen.depths_mm, depths_mm)
            before_mm = poses.transform(
                poses.inverse(window.poses[-2]) @ window.poses[-1], seen.points_mm(depths_mm)
            )
            rays, view = before_mm[:, :2] / before_mm[:, 2:], frame.boxes.view
            # What was as far outside before, such as a gripper, has not been brought in.
            outside = np.maximum(outside_view(seen.rays, view) + _ENTERED_SIZES * seen.sizes, 0)
            self.tracks.table["came_into_view"][rows] = ~in_view(rays, view, outside)
            self.tracks.table["misses"][rows] = in_view(rays, view, -seen.sizes / 2)
        return rows

    def _record_sightings(self, frame: FrameMatches) -> tuple[list[SeenFruit | None], TrackedBoxes]:
        """Also returns the tracked boxes, with the map's sizes and depths in place of their own."""
        observation, tracks, has = frame.observation, self.tracks, frame.rows >= 0
        found, rows, seen = (
            observation.sightings.found,
            frame.rows[has],
            observation.measurements[has],
        )
        clear = seen_clearly(found, observation.frame_px)[has]
        depths_mm, sigma, sizes = self.odometry.finish(
            observation, rows, seen, clear, frame.stored[has]
        )
        self.graph.table["depth_mm"][self.keyframe] = self.odometry.depth_mm
        table = tracks.table
        numbers = self.number(rows)
        tracks.note_sightings(rows, self.frame, found.score[has], clear)
        tracks.place(
            *(rows, seen.points_mm(depths_mm), self.keyframe, self.odometry.pose),
            diameter_mm=sizes * depths_mm,
            ray_sigma_mm=seen.ray_sigma * depths_mm,
            depth_sigma=sigma,
        )
        table["doubtful_sightings"][rows] += frame.chances[0, has] > 0.5
        for row in self._settling.keys() & rows.tolist():
            if table["sightings"][row] >= self._settling[row] + _SETTLING_SIGHTINGS:
                self.set_state(int(table["number"][row]), State.STAYED)
        mapped = frame.tracked_boxes()
        mapped.values[:, 2:] = np.log(np.column_stack([sizes, 1 / depths_mm]))
        mapped.variances[:, 3] = sigma**2
        self._ambiguities.sway = self.odometry.sway
        self._ambiguities.compare_seen(
            mapped,
            found.xyxy_px[has],
            boxes.sizes(found.xyxy_px[has]) * np.maximum(sizes / seen.sizes, 1),
            (seen.depths_mm > 0) | (seen.plane_depths_mm > 0),
        )
        # An arm is aimed by this frame's reading, unless the map's other views contradict it.
        points_mm, across_mm, along_mm = seen.positions(depths_mm, sigma)
        allowed_mm = 3 * np.hypot(seen.depth_sigma_mm, self.odometry.sway * sizes * depths_mm)
        jump_mm, ranged = np.abs(points_mm[:, 2] - depths_mm), seen.depths_mm > 0
        doubt_mm = np.maximum(
            jump_mm * (jump_mm > allowed_mm), self.odometry.priors.contradictions_mm(seen)
        )
        along_mm = np.hypot(along_mm, doubt_mm)
        by_outline_mm = sizes * depths_mm * self.odometry.priors.can_size(seen, sigma)
        fruit = map(
            SeenFruit,
            numbers,
            poses.transform(observation.arm_from_camera, points_mm),
            across_mm.tolist(),
            along_mm.tolist(),
            (sizes * depths_mm).tolist(),
            clear.tolist(),
            (tracks.confirmed(rows) | (not self.sequence)).tolist(),
            np.where(ranged, seen.diameters_mm, by_outline_mm).tolist(),
        )
        return [next(fruit) if one else None for one in has.tolist()], mapped

    def _record_missing(
        self, frame: FrameMatches, mapped: TrackedBoxes
    ) -> tuple[list[int], list[int]]:
        """Returns the numbers of stray tracks, now deleted, and of fruit that should show."""
        known, errors = self._local_map.sightings(frame, looser=3, with_tried=True)
        precise = known[(errors <= 1) & known.distinct]
        self._ambiguities.compare_earlier(frame.tracked_boxes(), precise)
        best = known.best()
        best = best[indices_in(known.rows[best], frame.rows) < 0]
        unseen, localised = known[best], errors[best] <= 1
        real = self.tracks.counted(unseen.rows) | (self.tracks.table["state"][unseen.rows] > 0)
        self._ambiguities.compare_missing(mapped, unseen[real], self._settling)
        rows, values = unseen.rows[localised], unseen.values[localised]
        faded = self.tracks.note_misses(rows[in_view(values, frame.boxes.view)])
        for row in faded.tolist():
            self._ambiguities.forget(row)
        whole = rows[in_view(values, frame.boxes.view, -np.exp(values[:, 2]) / 2)]
        numbers = self.tracks.table["number"]
        missing = [row for row in whole.tolist() if not self._ambiguities.may_have_moved(row)]
        return list(filter(None, numbers[faded].tolist())), numbers[missing].tolist()


def _parts_of_others(xyxy_px: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """Boxes are best first."""
    better, worse = boxes.touching_pairs(xyxy_px)
    nested = boxes.share_of_smaller(xyxy_px[better], xyxy_px[worse]) > _PART_SHARE
    is_part = np.zeros(len(xyxy_px), bool)
    is_part[worse[nested]] = True
    is_part[better[nested & matched[worse]]] = True
    return is_part
