"""Between the globe and the flat metres that a survey works in."""

import numpy as np
import shapely
from pyproj import CRS, Transformer

WGS84 = CRS.from_epsg(4326)

# Within this reach, map north is true north to a tenth of a degree.
_SITE_REACH_M = 5_000
_SITE_SPACING_M = 1_000_000
_EARTH_RADIUS_M = 6_371_000


def transformed(xy: np.ndarray, source: CRS, target: CRS) -> np.ndarray:
    """Rows are (x, y) or (longitude, latitude), whatever order the CRS prefers."""
    return _apply(Transformer.from_crs(source, target, always_xy=True), xy)


def utm_at(longitude: float, latitude: float) -> CRS:
    zone = int((longitude + 180) // 6) % 60 + 1
    return CRS.from_epsg((32600 if latitude >= 0 else 32700) + zone)


class MapFrame:
    """Metres east and north, true to scale at each site.

    One card can hold fields that lie far apart. Each gets its own projection, and they are laid
    side by side along x, so that the rest of the survey can treat them as one plane.
    """

    def __init__(self, lonlat: np.ndarray, reach_m: float = _SITE_REACH_M) -> None:
        origins = []
        while len(lonlat):
            origins.append(lonlat[0])
            lonlat = lonlat[_distance_m(lonlat, lonlat[0]) > reach_m]
        self.origins = np.reshape(origins, (-1, 2))
        self._projections = [
            Transformer.from_pipeline(
                "+proj=pipeline +step +proj=unitconvert +xy_in=deg +xy_out=rad +step +proj=tmerc "
                f"+ellps=WGS84 +lon_0={lon} +lat_0={lat} +x_0={site * _SITE_SPACING_M}"
            )
            for site, (lon, lat) in enumerate(self.origins.tolist())
        ]

    def site_of(self, xy_m: np.ndarray) -> np.ndarray:
        return np.round(xy_m[..., 0] / _SITE_SPACING_M).clip(0, len(self.origins) - 1).astype(int)

    def distances_m(self, lonlat: np.ndarray) -> np.ndarray:
        """(points, sites)"""
        return np.column_stack([_distance_m(lonlat, origin) for origin in self.origins])

    def to_map(self, lonlat: np.ndarray) -> np.ndarray:
        xy_m = np.empty((len(lonlat), 2))
        if len(lonlat):
            sites = self.distances_m(lonlat).argmin(axis=1)
            for site in np.unique(sites):
                xy_m[sites == site] = _apply(self._projections[site], lonlat[sites == site])
        return xy_m

    def to_lonlat(self, xy_m: np.ndarray) -> np.ndarray:
        """Rows of NaN, for what has no place, stay NaN."""
        lonlat = np.full((len(xy_m), 2), np.nan)
        placed = np.flatnonzero(np.isfinite(xy_m[:, 0]))
        sites = self.site_of(xy_m[placed])
        for site in np.unique(sites):
            rows = placed[sites == site]
            lonlat[rows] = _apply(self._projections[site], xy_m[rows], direction="INVERSE")
        return lonlat

    def shapes_to_lonlat(self, shapes: np.ndarray) -> np.ndarray:
        return shapely.transform(shapes, self.to_lonlat)


def _apply(transformer: Transformer, xy: np.ndarray, **options: str) -> np.ndarray:
    # Lists, because pyproj takes an array of one element for a scalar, which numpy deprecates.
    return np.column_stack(transformer.transform(xy[:, 0].tolist(), xy[:, 1].tolist(), **options))


def _distance_m(lonlat: np.ndarray, origin: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(lonlat).T
    lon0, lat0 = np.radians(origin)
    haversine = np.sin((lat - lat0) / 2) ** 2 + (
        np.cos(lat) * np.cos(lat0) * np.sin((lon - lon0) / 2) ** 2
    )
    return 2 * _EARTH_RADIUS_M * np.arcsin(np.sqrt(haversine.clip(0, 1)))
