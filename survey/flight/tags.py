"""A photo's EXIF and XMP tags, as one table of text and numbers."""

import math
import re
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from ripeline.edge.sources.photos import opened_photo

_GDAL_METADATA = 42112
_GEOTIFF_KEYS = 34735
# Drones write XMP that no XML parser accepts, and disagree on namespaces, but not on prefixes.
_NAME = r"([\w-]{1,40}:\w{1,60})"
_ATTRIBUTE = re.compile(rf"""\s{_NAME}\s*=\s*["']([^"'<]*)["']""")
_ELEMENT = re.compile(rf"<{_NAME}>\s*([^<\s][^<]*)<")
_SEQUENCE = re.compile(rf"<{_NAME}>\s*<rdf:Seq>((?:\s*<rdf:li>[^<]*</rdf:li>)+)")
_GDAL_ITEM = re.compile(r'<Item name="EXIF_(\w+)">([^<]*)<')
_SKYDIO_CAMERA = "drone-skydio:CameraOrientationNED"


class Tags:
    """EXIF tags go by their plain names, and XMP tags by `prefix:Name`."""

    def __init__(self, path: Path) -> None:
        with opened_photo(path) as image:
            exif = Image.Image.getexif(image)  # a PNG's own method decodes the whole picture
            xmp = image.info.get("xmp", b"")
            self.is_map = _GEOTIFF_KEYS in exif
            self._values: dict[str, Any] = {
                **dict(_GDAL_ITEM.findall(str(exif.get(_GDAL_METADATA, "")))),
                **_named(exif, ExifTags.TAGS),
                **_named(exif.get_ifd(ExifTags.IFD.Exif), ExifTags.TAGS),
                **_named(exif.get_ifd(ExifTags.IFD.GPSInfo), ExifTags.GPSTAGS),
                **_xmp_values(xmp.decode(errors="replace") if isinstance(xmp, bytes) else str(xmp)),
            }

    def text(self, name: str) -> str:
        value = self._values.get(name, "")
        return (value.hex() if isinstance(value, bytes) else str(value)).strip("\0 \r\n\t")

    def numbers(self, name: str) -> list[float]:
        """Empty if the tag is missing, or holds anything but finite numbers."""
        value = self._values.get(name, ())
        if isinstance(value, str):
            value = re.findall(r"[^\s,()]+", value.rpartition(";")[2])
        try:
            numbers = [
                _number(part) for part in (value if isinstance(value, tuple | list) else [value])
            ]
        except (ValueError, TypeError, ArithmeticError):
            return []
        return numbers if all(map(math.isfinite, numbers)) else []

    def number(self, *names: str) -> float | None:
        """The first of these tags that holds one number."""
        return next((found[0] for found in map(self.numbers, names) if len(found) == 1), None)


def _number(value: Any) -> float:
    return float(Fraction(value) if isinstance(value, str) and "/" in value else value)


def _named(values: Any, names: dict[int, str]) -> dict[str, Any]:
    return {names[key]: values[key] for key in values if key in names}


def _xmp_values(xmp: str) -> dict[str, str]:
    values = dict(_ATTRIBUTE.findall(xmp) + _ELEMENT.findall(xmp))
    for name, items in _SEQUENCE.findall(xmp):
        values[name] = ",".join(re.findall(r">([^<]*)</", items))
    # Skydio has several structures with a Yaw, a Pitch and a Roll. The first ones after this
    # name are the camera's.
    camera = xmp.partition(_SKYDIO_CAMERA)[2]
    for angle in ("Yaw", "Pitch", "Roll"):
        if found := re.search(rf"""[:<\s]{angle}(?:\s*=\s*["']|>)([^"'<]*)""", camera):
            values[f"{_SKYDIO_CAMERA}/{angle}"] = found[1]
    return values
