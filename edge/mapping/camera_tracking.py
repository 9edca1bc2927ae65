"""From one frame to the next: the fruit of the last few frames check and correct the pose."""

from dataclasses import replace

import numpy as np

from ripeline.edge.mapping.association import SURE, Match, identities, in_view
from ripeline.edge.mapping.keyframe_graph import KeyframeGraph
from ripeline.edge.mapping.local_map import LOCALISED_SIZES, FrameMatches
from ripeline.edge.mapping.odometry import VisualOdometry
from ripeline.edge.mapping.pose_vote import match_fruit
from ripeline.edge.mapping.tracks import Tracks

_RECENT_FRAMES = 3
_NEAR_DEPTHS = 0.5
_CHECKING_FRUIT = 5  # with so many fruit, and most out of their places, the features must be wrong


def follow_camera(
    frame: FrameMatches, odometry: VisualOdometry, tracks: Tracks, graph: KeyframeGraph
) -> bool:
    """Gives boxes their recent tracks. Returns whether the camera has lost its place."""
    motion, ids = frame.observation.image_motion, odometry.window.landmarks["id"]
    ids = ids[ids >= 0]
    table = tracks.table[ids]
    ids = ids[(table["last_frame"] >= frame.index - _RECENT_FRAMES) & (table["keyframe"] >= 0)]

    def match_recent(by_images: bool) -> Match:
        values, variances, covariance = odometry.predict(ids, by_images)
        past_views = odometry.past_views(frame.boxes.view, _RECENT_FRAMES, by_images)
        no_boxes = identities(np.full(len(ids), -1))
        known = tracks.predictions(ids, values, variances, np.zeros((len(ids), 2)), no_boxes)
        return match_fruit(replace(frame.boxes, past_views=past_views), known, covariance)

    match, by_images = match_recent(by_images=True), True
    shown = in_view(odometry.window.project(odometry.window.rows_of(ids)), frame.boxes.view)
    expected = min(shown.sum(), len(frame.rows))
    if len(motion.ids) and (match.unrelated > SURE or 2 * match.count <= expected):
        # The features may be on a leaf or an arm that crosses the lens, or lost in a gap.
        other = match_recent(by_images=False)
        if other.holds(localised=False) and other.count >= match.count + 2:
            match, by_images = other, False
        elif motion.moving and expected >= max(_CHECKING_FRUIT, 3 * match.count):
            odometry.distrust_images()
            match, by_images = Match.none(len(frame.rows)), False
    sigma_mm, localised_mm = odometry.sigma_mm, LOCALISED_SIZES * odometry.priors.diameter_mm
    localised = by_images and sigma_mm < localised_mm
    # After a long gap, recognised places must have their say too.
    near = sigma_mm < _NEAR_DEPTHS * odometry.depth_mm
    accepted = match.holds(localised) and (localised or near)
    ambiguous = not (accepted or localised) and match.unrelated < SURE
    if accepted:
        frame.rows = np.where(match.rows >= 0, ids[match.rows], -1)
        frame.rival_chances += match.rival_tried_chance * (not localised)
        odometry.shift(match.offset, by_images)
    if accepted or localised:
        sigma_mm = 0
    elif motion.still and not ambiguous:
        sigma_mm = odometry.step_mm / 5  # a belt between its fruit, or nothing at all
    graph.drift(odometry.drift_mm2_per_mm * odometry.step_mm + sigma_mm**2)
    lost = sigma_mm > localised_mm
    if lost and (ambiguous or not (by_images and len(motion.ids))):
        odometry.restart(odometry.pose)
    return lost
