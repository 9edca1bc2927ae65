"""All that tracking and deciding are told about one frame, and how it is got from the pixels."""

from dataclasses import dataclass

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.geometry.plane import PlaneLocator
from ripeline.edge.perception.perceiver import Perceiver, Sightings
from ripeline.edge.sources.frame import Frame
from ripeline.edge.tracking.features import find_features
from ripeline.edge.tracking.places import PlaceFinder
from ripeline.edge.tracking.view import View


@dataclass(frozen=True, eq=False)
class Observation:
    time_s: float
    frame_px: tuple[int, int]
    sightings: Sightings
    view: View
    positions: np.ndarray  # (fruit, 3): mm in the arm's frame or, with no geometry, (x, y, 0) px


class Observer:
    def __init__(self, perceiver: Perceiver, locator: PlaneLocator | None, sequence: bool) -> None:
        self._perceiver = perceiver
        self._locator = locator
        self._places = PlaceFinder() if sequence else None
        self._frames = 0

    def observe(self, frame: Frame) -> Observation:
        self._frames += 1
        sightings = self._perceiver.see(frame.rgb)
        if self._places:
            view = self._places.locate(find_features(frame.rgb))
        else:
            view = View.unrelated(self._frames)
        centres_px = boxes.centres(sightings.found.xyxy_px).astype(float)
        if self._locator:
            positions = self._locator.to_arm_mm(centres_px, frame.size_px)
        else:
            positions = np.pad(centres_px, ((0, 0), (0, 1)))
        return Observation(frame.time_s, frame.size_px, sightings, view, positions)
