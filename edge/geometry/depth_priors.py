"""How far away a fruit probably is, from its apparent size and from the rig's stated plane.

A stated plane is believed only as far as the fruit bear it out. Their sizes and their parallax
show how widely they are scattered about it, and that scatter becomes the plane's error.
"""

import math
from collections import OrderedDict

import numpy as np

from ripeline.edge.geometry.measurements import Measurements
from ripeline.edge.rig.geometry_tables import GeometryTable

NOMINAL_FRUIT_MM = 70  # the unit of a map whose rig has no geometry
_UNSTATED_SPREAD = 0.3  # of the logarithm of fruit sizes, where the rig gives no range
_BOX_BIAS = 0.05  # by which one fruit's boxes are all too large or too small
_FLATTEST_SIZES = 0.15  # fruit on a "plane" still lie this far off it, unless the rig says less
_WHOLE_SIZE_SIGMA = 0.1
_REMEMBERED = 40


class DepthPriors:
    def __init__(self, geometry: GeometryTable | None) -> None:
        self._range_mm = geometry.fruit_mm if geometry else None
        self._plane_error_mm = geometry.plane_error_mm if geometry else 0
        self._off_plane_mm: OrderedDict[int, float] = OrderedDict()  # by track
        self._diameters_mm: OrderedDict[int, float] = OrderedDict()
        self.diameter_mm, self._spread = float(NOMINAL_FRUIT_MM), _UNSTATED_SPREAD
        if self._range_mm:
            smallest_mm, largest_mm = self._range_mm
            self.diameter_mm = (smallest_mm + largest_mm) / 2
            uniform = (largest_mm - smallest_mm) / math.sqrt(12) / self.diameter_mm
            self._spread = math.hypot(uniform, _BOX_BIAS)

    def depths(self, seen: Measurements, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Depths in mm, and the standard deviations of their logarithms.

        `sizes` are the apparent sizes in this frame, averaged over each fruit's sightings.
        """
        on_plane = seen.plane_depths_mm > 0
        if not on_plane.any():
            if len(sizes) and not (self._range_mm or self._diameters_mm):
                # A box that is smaller than the others is as likely a small fruit as a far one.
                sizes = np.sqrt(sizes * np.median(sizes))
            return self.diameter_mm / sizes, np.full(len(sizes), self._spread)
        plane_mm = np.where(on_plane, seen.plane_depths_mm, 1)
        least_mm = self._plane_error_mm or _FLATTEST_SIZES * sizes * plane_mm
        scatter_mm = 2 * np.percentile([0, *self._off_plane_mm.values()], 70)
        plane_sigma = np.maximum(least_mm, scatter_mm) * seen.plane_slopes / plane_mm
        # A plane that says less than the sizes do would only pull all fruit towards it.
        on_plane &= (plane_sigma < self._spread) & (self._beyond_sizes_mm(sizes, plane_mm) == 0)
        return (
            np.where(on_plane, plane_mm, self.diameter_mm / sizes),
            np.where(on_plane, plane_sigma, self._spread),
        )

    def learn(
        self, tracks: np.ndarray, seen: Measurements, sizes: np.ndarray, depths_mm: np.ndarray
    ) -> None:
        """From fruit that are clearly seen, with the map's depths for them."""
        on_plane = seen.plane_depths_mm > 0
        off_mm = np.maximum(
            self._beyond_sizes_mm(sizes, seen.plane_depths_mm),
            np.abs(depths_mm - seen.plane_depths_mm) / 2,
        )
        off_mm /= np.maximum(seen.plane_slopes, 1e-6)
        _remember(self._off_plane_mm, tracks[on_plane], off_mm[on_plane])
        ranged = on_plane | (seen.depths_mm > 0)
        if not self._range_mm and ranged.any():
            known_mm = np.where(on_plane, seen.plane_depths_mm, seen.depths_mm)
            _remember(self._diameters_mm, tracks[ranged], (sizes * known_mm)[ranged])
            self.diameter_mm = float(np.median(list(self._diameters_mm.values())))

    def can_size(self, seen: Measurements, depth_sigma: np.ndarray) -> np.ndarray:
        """Which boxes are whole, and have a depth that does not come from their size."""
        return (depth_sigma < min(self._spread / 2, 0.05)) & (seen.size_sigma < _WHOLE_SIZE_SIGMA)

    def contradictions_mm(self, seen: Measurements) -> np.ndarray:
        """How far each depth reading is from any that a fruit of the stated size could give."""
        return self._beyond_sizes_mm(seen.sizes, seen.depths_mm, slack=0.5) * (seen.depths_mm > 0)

    def _beyond_sizes_mm(
        self, sizes: np.ndarray, depths_mm: np.ndarray, slack: float = 2 * _BOX_BIAS
    ) -> np.ndarray:
        if not self._range_mm:
            return np.zeros(len(sizes))
        nearest_mm, farthest_mm = self._range_mm[0] / (1 + slack), self._range_mm[1] * (1 + slack)
        return np.abs(depths_mm - depths_mm.clip(nearest_mm / sizes, farthest_mm / sizes))


def _remember(recent: OrderedDict[int, float], tracks: np.ndarray, values: np.ndarray) -> None:
    recent.update(zip(tracks.tolist(), values.tolist(), strict=True))
    while len(recent) > _REMEMBERED:
        recent.popitem(last=False)
