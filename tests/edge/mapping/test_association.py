"""The vote on a pose offset, where the camera is lost among look-alike fruit."""

import numpy as np
import pytest

from ripeline.core import boxes
from ripeline.edge.mapping.association import SURE, Boxes, Predictions, identities, in_view
from ripeline.edge.mapping.pose_vote import match_fruit
from ripeline.simulate.scenes.discs import boxes_of, scattered_fruit

VIEW = np.array([-0.6, -0.35, 0.6, 0.35])
LOST = np.diag([800, 800, 300, 0.05, 0.05, 0.05]) ** 2


def field(seed):
    """The rays of fruit that fill about ten pictures."""
    return (boxes.centres(boxes_of(scattered_fruit(1000, 600, 170, seed=seed))) - (500, 300)) / 270


def vote(rays, known_rays, covariance=LOST, tried=True):
    def values(rays):
        return np.column_stack([rays, np.tile(np.log([0.1, 1e-3]), (len(rays), 1))])

    def variances(rays, depth_sigma):
        return np.tile(np.square([0.008, 0.008, 0.1, depth_sigma]), (len(rays), 1))

    shown = Boxes(values(rays), variances(rays, np.inf), identities(np.arange(len(rays))), VIEW, 22)
    zeros = np.zeros(len(known_rays))
    known = Predictions(
        values(known_rays),
        variances(known_rays, 0.02),
        detection_chance=zeros + 0.7,
        identities=identities(zeros - 1),
        tried=(zeros == 0) & tried,
        taken=zeros > 0,
        parallax=np.zeros(known_rays.shape),
    )
    return match_fruit(shown, known, covariance, slack=0.05**2)


@pytest.mark.parametrize("seed", range(3))
def test_a_far_offset_is_found_among_many_fruit(seed):
    rays = field(seed) - (0.9, 0.5)
    rows = np.flatnonzero(in_view(rays, VIEW))
    match = vote(rays[rows], field(seed))
    assert match.confidence > SURE and (match.rows == rows).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_best_of_many_chance_fits_is_not_sure(seed):
    rays = field(seed + 10)
    assert vote(rays[in_view(rays, VIEW)], field(seed), LOST / 25).confidence < SURE


def test_a_box_between_two_fruit_may_be_the_tried_one():
    known_rays = np.array([(0, 0), (0.1, 0)])
    match = vote(np.array([(0.04, 0)]), known_rays, LOST * 1e-6, np.array([False, True]))
    assert match.rows[0] == 0 and match.tried_neighbour_chance[0] > 0.2
