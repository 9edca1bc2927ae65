"""The map of a rig with no detector, where the whole frame stands for one fruit.

A scene lasts until it has been tried and the camera has then moved two frames on. So a bunch as
large as the frame cannot show in the views of two picks, not even by its two ends.
"""

from dataclasses import replace

import numpy as np

from ripeline.edge.mapping.fruit_map import FruitMap, MapUpdate, SeenFruit
from ripeline.edge.mapping.observation import Observation

_APART_FRAMES = 2.1  # two, and a margin for drift


class SceneMap(FruitMap):
    _untried = -1  # the track of the scene that moves along with the camera

    @property
    def _keeps_sightings(self) -> bool:
        """A scene has been tried only at its last place."""
        return False

    def update(self, observation: Observation) -> MapUpdate:
        nothing = np.zeros(0, int)
        sightings = replace(observation.sightings, found=observation.sightings.found[nothing])
        motion = replace(observation.image_motion, box_rows=nothing, box_shifts=np.zeros((0, 2)))
        update = super().update(
            replace(
                observation,
                sightings=sightings,
                measurements=observation.measurements[nothing],
                # Even a blank frame is a scene.
                image_motion=replace(motion, textured=motion.textured or self.keyframe < 0),
            )
        )
        depth_mm = self.odometry.depth_mm = self.odometry.feature_depth_mm()
        row = self._tried_scene(observation.view)
        if row is None:
            if self._untried < 0 or self.tracks.table["state"][self._untried] or not self.sequence:
                self._untried = int(self.tracks.add(1, self.frame)[0])
            row = self._untried
            centre_mm = np.array([[0, 0, depth_mm]])
            self.tracks.place(
                np.array([row]), centre_mm, self.keyframe, self.odometry.pose, diameter_mm=depth_mm
            )
        rows = np.array([row])
        self.tracks.note_sightings(rows, self.frame, np.ones(1), np.ones(1, bool))
        return replace(update, fruit=[SeenFruit(self.number(rows)[0], np.zeros(3), 0, 0, 0, True)])

    def _tried_scene(self, view: np.ndarray) -> int | None:
        graph, odometry = self.graph, self.odometry
        linked = np.flatnonzero(graph.table["linked"] & (graph.table["fruit"] > 0))
        # A camera that is lost stays with its last scene for as long as it has not been seen to
        # move, so the pose is used even where its error is large.
        for placement in (*self.proposals.recognised, graph.placement(linked)):
            scenes = self.tracks.views.of(placement.keyframes)
            rows, points_mm = scenes.rows, scenes.in_camera(placement, odometry.pose)[0]
            apart = np.abs(points_mm - (0, 0, odometry.depth_mm)) / odometry.depth_mm
            near = (apart[:, :2] < _APART_FRAMES * (view[2:] - view[:2])).all(axis=1)
            near &= self.tracks.table["state"][rows] > 0
            if not self.sequence:
                near &= self.tracks.table["earlier"][rows]
            if near.any():
                return int(rows[near][0])
        return None
