"""The user's own trees or blocks, from a vector file."""

import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from ripeline.edge.errors import InputError
from ripeline.survey.frame import WGS84, transformed

MAX_ZONES = 200_000
_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".zip", ".kml", ".kmz", ".fgb")
_NAME_FIELDS = ("name", "zone", "block", "tree", "label", "tree_id", "block_id", "id")


@dataclass(frozen=True, eq=False)
class ZoneFile:
    path: Path
    names: list[str]
    shapes: np.ndarray  # in longitude and latitude


def read_zones(path: Path, name_field: str | None) -> ZoneFile:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} is not a vector file. --zones takes {', '.join(_SUFFIXES)}.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL remarks on much that it reads correctly
            layout, _, wkb, columns = pyogrio.raw.read(
                path.resolve(), _layer(path), force_2d=True, max_features=MAX_ZONES + 1
            )
        shapes = shapely.from_wkb(wkb, on_invalid="fix")
    except (DataSourceError, DataLayerError, shapely.errors.GEOSException) as error:
        raise InputError(f"{path} is damaged, or not a vector file ({error}).") from error
    drawn = np.flatnonzero(shapely.is_geometry(shapes) & ~shapely.is_empty(shapes))
    if not 0 < len(drawn) <= MAX_ZONES:
        raise InputError(f"{path} must hold from 1 to {MAX_ZONES} trees or blocks.")
    if not layout["crs"]:
        raise InputError(f"{path} has no coordinate system. A shapefile needs its .prj beside it.")
    crs = CRS.from_user_input(layout["crs"])
    shapes = shapely.transform(shapes[drawn], lambda xy: transformed(xy, crs, WGS84))
    if not (np.abs(shapely.get_coordinates(shapes)) <= (180, 90)).all():
        raise InputError(
            f"{path} lies off the globe. Check its coordinate system: GeoJSON must be in "
            "longitude and latitude, in that order."
        )
    names = _names(path, dict(zip(layout["fields"], columns, strict=True)), name_field, len(wkb))
    return ZoneFile(path, [names[row] for row in drawn], shapes)


def _layer(path: Path) -> str:
    layers = [name for name, geometry in pyogrio.list_layers(path.resolve()) if geometry]
    if "zones" in layers:  # such as an earlier survey's
        return "zones"
    if len(layers) != 1:
        raise InputError(
            f"{path} has {len(layers)} layers of shapes ({', '.join(layers)}). Save the one with "
            "your trees or blocks by itself, or name it `zones`."
        )
    return layers[0]


def _names(path: Path, columns: dict[str, np.ndarray], field: str | None, count: int) -> list[str]:
    by_key = {name.casefold(): column for name, column in columns.items()}
    if field and field.casefold() not in by_key:
        raise InputError(f"{path} has no column {field!r}. It has: {', '.join(columns) or 'none'}.")
    keys = [key for key in ([field.casefold()] if field else _NAME_FIELDS) if key in by_key]
    texts = ([_text(value) for value in by_key[key].tolist()] for key in keys)
    names = next(filter(any, texts), [""] * count)
    # Names tell zones apart from one survey to the next, so each must be its own.
    uses = Counter(names)
    return [
        name if name and uses[name] == 1 else f"{name} #{number}".strip()
        for number, name in enumerate(names, 1)
    ]


def _text(value: object) -> str:
    if isinstance(value, float):  # a column of whole numbers with a gap arrives as floats
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()
