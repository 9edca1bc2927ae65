"""A photo, or a folder of photos, as a source."""

import logging
from collections.abc import Iterator
from pathlib import Path

from ripeline.edge.errors import InputError
from ripeline.edge.sources.frame import Frame
from ripeline.edge.sources.photos import list_photos, read_photo
from ripeline.edge.sources.reading_ahead import read_ahead

log = logging.getLogger(__name__)

# Photos carry no usable clock, so a sequence is taken to run at a Pi's frame rate.
_FRAME_PERIOD_S = 0.2


class PhotoSource:
    live = False

    def __init__(self, path: Path, sequence: bool = False) -> None:
        self._path = path
        root, photos = (path, list_photos(path)) if path.is_dir() else (path.parent, [path])
        self.files = {photo.relative_to(root).as_posix(): photo for photo in photos}
        if not self.files:
            raise InputError(f"{path} holds no photos. To read a video, name its file.")
        self.sequence = sequence and path.is_dir()
        self.length: int | None = len(self.files)
        self.skipped: list[str] = []

    def __iter__(self) -> Iterator[Frame]:
        return read_ahead(self._frames())

    def _frames(self) -> Iterator[Frame]:
        for index, (name, path) in enumerate(self.files.items()):
            try:
                rgb = read_photo(path)
            except InputError as error:
                if path == self._path:
                    raise
                log.warning("Skipped: %s", error)
                self.skipped.append(str(error))
                continue
            yield Frame(rgb, index * _FRAME_PERIOD_S, name)
        if len(self.skipped) == len(self.files):
            raise InputError(f"None of the photos in {self._path} could be read.")
