"""Tried fruit, kept on disk for the next run on the same arm.

Each file is one scene: its image features, and the boxes of the fruit that were tried in it. So
the same scene is known again from the picture, and a new one at the same coordinates is picked.
"""

import io
import logging
import os
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ripeline.edge import boxes
from ripeline.edge.errors import InputError
from ripeline.edge.files import write_whole
from ripeline.edge.tracking.features import Features
from ripeline.edge.tracking.view import View
from ripeline.firmware_bridge.connect import split_arm
from ripeline.firmware_bridge.journal import default_path, device_behind
from ripeline.firmware_bridge.settings import ArmSettings

log = logging.getLogger(__name__)

VERSION = 1
MAX_SCENES = 500  # of 32 kB each
# A camera that has shifted by less than this share of a fruit shows the same scene.
_STILL_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Scene:
    features: Features
    tried_px: np.ndarray  # (N, 4)


@dataclass(eq=False)
class _Draft:
    path: Path
    features: Features
    view: View
    tried_px: dict[int, np.ndarray] = field(default_factory=dict)


class Memory:
    """Open it after the arm, whose journal keeps other runs out."""

    def __init__(self, folder: Path, remember_s: float, device: str = "", forget: bool = False):
        self._folder, self._device = folder, device
        self._files: list[Path] = []
        self._draft: _Draft | None = None
        self._draft_of: dict[int, _Draft] = {}  # for picks in flight
        self.earlier: list[Scene] = []  # oldest first
        for path in sorted(folder.glob("scene-" + "[0-9]" * 9 + ".npz")):
            if scene := None if forget else self._read(path, time.time() - remember_s):
                self.earlier.append(scene)
                self._files.append(path)
            else:
                path.unlink()
        if count := sum(len(scene.tried_px) for scene in self.earlier):
            log.info(
                "Earlier runs on this arm tried %d fruit, which are left alone if seen again. "
                "To try them again, add --forget.",
                count,
            )

    @classmethod
    def of_arm(cls, arm: ArmSettings, remember_s: float, forget: bool) -> "Memory | None":
        dialect, port = split_arm(arm.port or "")
        if dialect == "sim" or not remember_s:
            return None
        if arm.journal:
            return cls(Path(f"{arm.journal.expanduser()}.tried"), remember_s, forget=forget)
        return cls(
            default_path(port).with_suffix(".tried"), remember_s, device_behind(port), forget
        )

    def trying(self, fruit: int, xyxy_px: np.ndarray, features: Features, view: View) -> None:
        """Returns once it is on the disk."""
        if self._draft is None or not _same_view(self._draft.view, view, xyxy_px):
            self._draft = self._new_draft(features, view)
        self._draft.tried_px[fruit] = xyxy_px
        self._draft_of[fruit] = self._draft
        self._write(self._draft)

    def passing(self, tried_px: dict[int, np.ndarray], features: Features, view: View) -> None:
        """Note fruit again as the camera moves over them, to know them from the other side too."""
        if view.located and self._draft and view.place != self._draft.view.place:
            self._draft = self._new_draft(features, view)
            self._draft.tried_px.update(tried_px)
            self._write(self._draft)

    def ended(self, fruit: int, started: bool) -> None:
        draft = self._draft_of.pop(fruit, None)
        if draft and not started:
            del draft.tried_px[fruit]
            self._write(draft)

    def _new_draft(self, features: Features, view: View) -> _Draft:
        number = int(self._files[-1].stem[-9:]) + 1 if self._files else 1
        self._files.append(self._folder / f"scene-{number:09d}.npz")
        while len(self._files) > MAX_SCENES:
            self._files.pop(0).unlink(missing_ok=True)
        return _Draft(self._files[-1], features, view)

    def _write(self, draft: _Draft) -> None:
        content = io.BytesIO()
        np.savez(
            content,
            version=VERSION,
            device=self._device,
            unix_s=time.time(),
            points_px=draft.features.points_px,
            descriptors=draft.features.descriptors,
            frame_px=draft.features.frame_px,
            tried_px=np.reshape(list(draft.tried_px.values()), (-1, 4)),
        )
        write_whole(draft.path, content.getvalue())
        if os.name == "posix":  # the new name is durable only once its folder is
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _read(self, path: Path, oldest_s: float) -> Scene | None:
        advice = "Check that no fruit in view was tried already, then run with --forget."
        try:
            with np.load(path) as saved:
                if saved["version"] != VERSION:
                    raise InputError(f"{path} was written by another version of ripeline. {advice}")
                stale = saved["unix_s"] < oldest_s or str(saved["device"]) != self._device
                if stale or not len(saved["tried_px"]):
                    return None
                width, height = saved["frame_px"].tolist()
                features = Features(saved["points_px"], saved["descriptors"], (width, height))
                return Scene(features, saved["tried_px"])
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}, a note of tried fruit, is damaged. {advice}") from error


def _same_view(old: View, new: View, xyxy_px: np.ndarray) -> bool:
    if old is new:
        return True
    if old.place != new.place or not new.located:
        return False
    shift_px = np.abs(old.in_place(xyxy_px) - new.in_place(xyxy_px)).max()
    return bool(shift_px < _STILL_SHARE * boxes.sizes(xyxy_px))
