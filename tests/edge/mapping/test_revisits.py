"""Ground that the camera passes many times, and a map that has gone wrong on the way."""

import itertools
from collections import Counter

import cv2
import numpy as np
import pytest

from ripeline.edge.mapping.place_recognition import PlaceIndex, find_features
from ripeline.firmware_bridge.arm import Outcome
from ripeline.simulate.box_feed import BoxFeed
from ripeline.simulate.scenes.discs import foliage, scattered_fruit, with_fruit

GEOMETRY = {"geometry.fov_deg": 70, "geometry.camera_mm": (0, 0, 0), "geometry.fruit_mm": 55}


class Row:
    def __init__(self, count, seed=0):
        self.fruit_mm = np.random.default_rng(seed).uniform(
            (550, 0, -200), (700, 40, 200), (count, 3)
        )
        self.fruit_mm[:, 1] += 80 * np.arange(count)
        self.feed, self.tries = BoxFeed(GEOMETRY), Counter()

    def drive(self, *ends_mm, ripe=0.95):
        for start_mm, end_mm in itertools.pairwise(ends_mm):
            for y_mm in np.linspace(start_mm, end_mm, abs(end_mm - start_mm) // 90, endpoint=False):
                arm_mm = self.fruit_mm - (0, y_mm, 0)
                shown = np.abs(arm_mm[:, 1]) < 0.64 * arm_mm[:, 0]
                self.feed.show_balls(arm_mm[shown], 55, self.feed.time_s + 0.2, ripe=ripe)
                for pick in self.feed.pick_all(Outcome.FAILED):
                    self.tries[int(np.linalg.norm(arm_mm - pick.position, axis=1).argmin())] += 1


def test_the_map_neither_grows_nor_decays_on_ground_that_it_knows():
    row = Row(16)
    row.drive(0, *[1200, 0] * 3)
    graph = row.feed.picker.map.graph
    keyframes = len(graph.table)
    row.drive(0, *[1200, 0] * 12)
    assert row.tries == Counter(range(16)) and len(row.feed.picker.counted_numbers()) == 16
    assert len(graph.table) <= 1.5 * keyframes
    turns = graph.table["pose"][:, :3, :3]
    assert np.abs(turns @ turns.transpose(0, 2, 1) - np.eye(3)).max() < 1e-11


@pytest.mark.parametrize("seed", range(2))
def test_a_false_loop_closure_is_undone(seed):
    row = Row(40, seed)
    row.drive(0, 3000, ripe=0.05)
    graph = row.feed.picker.map.graph
    far = len(graph.table) - 4
    graph.join(2, far, 100, np.eye(4))
    row.drive(3000, 0, 3000, 0, 3000)
    assert graph.edges[2][far][1] > 500**2
    assert max(row.tries.values()) == 1 and len(row.tries) >= 30


def test_a_place_is_recognised_by_a_third_of_its_picture_among_look_alikes():
    scene = with_fruit(foliage(5000, 320), scattered_fruit(5000, 320, 450))[..., 1]

    def features(x, y, turn_deg=0):
        from_scene = cv2.getRotationMatrix2D((x + 160, y + 90), turn_deg, 1) - [
            [0, 0, x],
            [0, 0, y],
        ]
        return find_features(cv2.warpAffine(scene, from_scene, (320, 180)))

    index = PlaceIndex()
    for place in range(90):
        index.add(place, features(50 * place, 0))
    for place in range(3, 90, 12):
        matches = index.search(features(50 * place, 115, turn_deg=5), before=90)
        assert matches and abs(matches[0].place - place) <= 4
