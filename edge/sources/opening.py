"""From the SOURCE that a user types to a source of frames."""

from pathlib import Path

from ripeline.edge.errors import InputError
from ripeline.edge.sources.folder import PhotoSource
from ripeline.edge.sources.frame import Source
from ripeline.edge.sources.photos import PHOTO_SUFFIXES


def open_source(name: str | Path, sequence: bool = False) -> Source:
    path = Path(name)
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"There is no photo, folder or video file {name}.")
    if path.is_dir() or path.suffix.lower() in PHOTO_SUFFIXES:
        return PhotoSource(path, sequence)
    from ripeline.edge.sources.video import VideoSource  # FFmpeg is slow to load

    return VideoSource(path)
