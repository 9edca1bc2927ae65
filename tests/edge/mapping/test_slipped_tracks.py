"""A track can pass to the wrong fruit. The tried fruit must still get no second pick."""

import numpy as np
import pytest

from ripeline.edge.geometry import poses
from ripeline.firmware_bridge.arm import Outcome
from ripeline.simulate.box_feed import BoxFeed

GEOMETRY = {"geometry.fov_deg": 70, "geometry.camera_mm": (0, 0, 0), "geometry.fruit_mm": 55}
COMPANY_MM = [(650, -150, 170), (560, 40, -160), (700, 190, 200), (620, -260, -130)]
FRUIT_MM = (600, 0, 0)


class Rover(BoxFeed):
    def __init__(self):
        super().__init__(GEOMETRY)
        self.y_mm = 0

    def tries(self, *fruit_mm, frames=1, step_mm=0):
        """Where grips went, leaving out those at the fruit that are only company."""
        tried = []
        for _ in range(frames):
            self.y_mm += step_mm
            pose = poses.rpy_pose((0, self.y_mm, 0), (0, 0, 0))
            arm_mm = np.array([*fruit_mm, *COMPANY_MM]) - pose[:3, 3]
            self.show_balls(arm_mm, 55, self.time_s + 0.2, world_from_arm=pose)
            for pick in self.pick_all(Outcome.FAILED):
                if np.linalg.norm(arm_mm - pick.position, axis=1).argmin() < len(fruit_mm):
                    tried.append(tuple(np.round(pick.position + pose[:3, 3], -1)))
        return tried


@pytest.mark.parametrize("aside_mm", [90, 130])
def test_a_fruit_is_known_by_its_old_place_after_its_track_has_slid_away(aside_mm):
    rover = Rover()
    rover.y_mm = -300
    assert rover.tries(FRUIT_MM, frames=14, step_mm=30) == [FRUIT_MM]
    for z_mm in range(0, aside_mm + 1, 10):
        rover.tries((600, 0, z_mm))
    assert rover.tries(FRUIT_MM, (600, 0, aside_mm), frames=8) == []


def test_a_fruit_that_is_knocked_onto_a_stray_track_is_not_tried_again():
    rover, aside_mm = Rover(), (600, 85, 0)
    rover.tries(FRUIT_MM, aside_mm)
    assert rover.tries(FRUIT_MM, frames=2) == [FRUIT_MM]
    assert rover.tries(aside_mm, frames=12) == []


def test_a_knocked_fruit_stays_in_doubt_when_its_track_takes_another_box():
    rover, aside_mm = Rover(), (600, 85, 0)
    assert rover.tries(FRUIT_MM, frames=3) == [FRUIT_MM]
    assert rover.tries(aside_mm, frames=2) == []
    assert rover.tries(aside_mm, FRUIT_MM, frames=12) == []


def test_a_neighbour_waits_while_a_knocked_fruit_may_be_in_front_of_it():
    rover, neighbour_mm = Rover(), (630, 70, 0)
    for _ in range(3):
        rover.show_balls([FRUIT_MM, neighbour_mm], 55, rover.time_s + 0.2, ripe=[0.95, 0.5])
    assert len(rover.pick_all(Outcome.FAILED)) == 1
    for _ in range(12):
        rover.show_balls((615, 70, 10), 55, rover.time_s + 0.2)
        assert rover.pick_all() == []
