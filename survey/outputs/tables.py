"""The columns that the GIS files, the CSV files and the summary share."""

from typing import Any

import numpy as np

from ripeline.survey.findings import Placement
from ripeline.survey.mapping.field_map import FieldMap

Table = dict[str, np.ndarray]


def fruit_table(field: FieldMap) -> Table:
    fruit = field.findings.fruit
    left, top, right, bottom = fruit.xyxy_px.round().astype(np.int32).T
    return {
        "fruit": np.arange(1, len(fruit) + 1, dtype=np.int32),
        "class": _texts(field.classes)[fruit.class_id],
        "confidence": fruit.confidence.astype(float).round(3),
        "views": fruit.views.astype(np.int32),
        "position_error_m": fruit.error_m.round(3),
        "placement": _texts([kind.label for kind in Placement])[fruit.placement],
        "zone": _texts([*field.zones.names, None])[field.zones.of_fruit],
        "diameter_m": fruit.diameter_m.round(3),
        "best_photo": _texts([photo.name for photo in field.findings.photos])[fruit.photo],
        **{"left_px": left, "top_px": top, "right_px": right, "bottom_px": bottom},
    }


def zone_table(field: FieldMap) -> Table:
    return {
        "zone": _texts(field.zones.names),
        "kind": _texts(field.zones.kinds),
        "fruit": field.counts.sum(axis=1),
        "ripe_share": field.ripe_share(field.counts).round(4),
        "covered_share": field.covered_share.round(3),
        **_by_class(field, field.counts),
    }


def photo_table(field: FieldMap) -> Table:
    photos = field.findings.photos
    seen = np.array([photo.seen for photo in photos])
    cameras_m = [(np.nan,) * 2 if photo.camera_m is None else photo.camera_m for photo in photos]
    longitude, latitude = field.findings.frame.to_lonlat(np.array(cameras_m)).round(8).T
    return {
        "photo": _texts([photo.name for photo in photos]),
        "placement": _texts([photo.placement.label for photo in photos]),
        "longitude": longitude,
        "latitude": latitude,
        "zone": _texts([*field.zones.names, None])[field.zones.of_photo],
        "seen": seen.sum(axis=1),
        **_by_class(field, seen),
        "yaw_repaired_deg": np.array([photo.yaw_repaired_deg for photo in photos], float),
        "note": _texts([photo.note for photo in photos]),
    }


def plain(column: np.ndarray) -> list[Any]:
    """As Python values, with None for NaN."""
    values = column.astype(object)
    if column.dtype.kind == "f":
        values[np.isnan(column)] = None
    return values.tolist()


def _texts(values: Any) -> np.ndarray:
    return np.array(values, object)


def _by_class(field: FieldMap, counts: np.ndarray) -> Table:
    # A GeoPackage takes `Ripe` and `ripe` for one column.
    keys = [name.casefold() for name in field.classes]
    return {
        f"n_{name}" + (f"_{index}" if keys.count(name.casefold()) > 1 else ""): counts[:, index]
        for index, name in enumerate(field.classes)
    }
