"""The pick history: the fruit map on disk, for the next run on the same arm.

It is one SQLite file. Rows have keys that are unique across runs, so the files of several arms can
be joined. Ages come from the monotonic clock, because a board's wall clock jumps.
"""

import contextlib
import logging
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ripeline.core.errors import InputError, JobError
from ripeline.edge.geometry.lens import Lens
from ripeline.edge.mapping.bundle import indices_in
from ripeline.edge.mapping.fruit_map import FruitMap
from ripeline.edge.mapping.pick_history_v1 import ADVICE, NOTE_FILES, read_note
from ripeline.edge.mapping.place_recognition import MAX_PLACES, OrbFeatures
from ripeline.edge.mapping.stored_map import (
    STORED_EDGE,
    STORED_KEYFRAME,
    STORED_SIGHTING,
    STORED_TRACK,
    StoredMap,
)
from ripeline.edge.mapping.tracks import State
from ripeline.firmware_bridge.clock import min_age_s
from ripeline.firmware_bridge.journal import sync_folder

log = logging.getLogger(__name__)

VERSION = 3
FILE_NAME = "fruit-map.sqlite"
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS device (name TEXT);
CREATE TABLE IF NOT EXISTS keyframes (key INTEGER PRIMARY KEY, stamp_s REAL, depth_mm REAL,
    resume INTEGER, points BLOB, descriptors BLOB);
CREATE TABLE IF NOT EXISTS edges (a INTEGER, b INTEGER, a_from_b BLOB, variance_mm2 REAL,
    PRIMARY KEY (a, b));
CREATE TABLE IF NOT EXISTS fruit (key INTEGER PRIMARY KEY, stamp_s REAL, keyframe INTEGER,
    picks INTEGER, track BLOB);
CREATE TABLE IF NOT EXISTS sightings (keyframe INTEGER PRIMARY KEY, places BLOB);
CREATE INDEX IF NOT EXISTS resumed ON keyframes (key) WHERE resume;
PRAGMA user_version = {VERSION};  -- last, so that an upgrade which is cut short is made again
"""
_TABLES = ("keyframes", "edges", "fruit", "sightings")
_Rows = dict[str, dict[Any, tuple[Any, ...]]]  # by table and key

Folders = Sequence[tuple[Path, str]]  # each with the device that its files must name


class PickHistory:
    """Every folder gets every row, so an arm that is taken off the rig takes none away.

    `old_folders` may hold notes of version 1. Open this after the arms, whose journals keep other
    runs out.
    """

    def __init__(
        self,
        folders: Folders,
        old_folders: Folders,
        lens_for: Callable[[tuple[int, int]], Lens],
        remember_s: float,
        forget: bool = False,
    ) -> None:
        self._run_key = secrets.randbits(30) << 32
        self._folders = folders
        self._files: list[sqlite3.Connection] = []
        rows: _Rows = {table: {} for table in _TABLES}
        notes = [
            (path, device)
            for folder, device in (*folders, *old_folders)
            for path in sorted(folder.glob(NOTE_FILES))
        ]
        if not forget:
            for folder, device in folders:
                _read(folder / FILE_NAME, device, rows)
            _expire(rows, remember_s)
            self._import_notes(notes, lens_for, rows)
        if any(_track(row)["state"] for row in rows["fruit"].values()):
            self._write(rows, replace_all=True)
        else:
            rows = {table: {} for table in _TABLES}
            for folder, _ in folders:
                _delete(folder / FILE_NAME)
        for path, _ in notes:
            path.unlink()
        self._load(rows)

    def save(self, fruit_map: FruitMap, places: Mapping[int, OrbFeatures], sync: bool) -> None:
        """Write what has changed. With `sync`, it returns once that is on the disk."""
        graph, table = fruit_map.graph, fruit_map.tracks.table
        if not (sync or self._files):
            return  # no fruit has been tried, so there is nothing to protect yet
        now_s, key = time.monotonic(), self._keyframe_key
        rows: _Rows = {table: {} for table in _TABLES}
        changed = fruit_map.take_changed_keyframes()
        for keyframe in {*changed, fruit_map.keyframe}:
            features = places.get(changed.get(keyframe, -1))
            blobs = (
                (features.points.tobytes(), features.descriptors.tobytes())
                if features
                else (None, None)
            )
            depth_mm = float(graph.table["depth_mm"][keyframe])
            rows["keyframes"][keyframe] = key(keyframe), now_s, depth_mm, 0, *blobs
        for a, b in graph.new_edges:
            a_from_b, variance_mm2 = graph.edges[a][b]
            rows["edges"][a, b] = key(a), key(b), a_from_b.astype("<f8").tobytes(), variance_mm2
        indices = np.array(sorted(fruit_map.tracks.changed), int)
        stored, real = fruit_map.stored_tracks(indices)
        dropped = []
        for index, track, is_real in zip(indices.tolist(), stored, real, strict=True):
            # Seeing a fruit again does not put off the time when its pick is forgotten.
            fruit_key, stamp_s, picks = self._fruit_row(index)
            if not table["earlier"][index]:
                stamp_s, picks = now_s, int(table["state"][index] > 0)
            if is_real:
                keyframe = key(int(track["keyframe"]))
                rows["fruit"][index] = fruit_key, stamp_s, keyframe, picks, track.tobytes()
            else:
                dropped.append((fruit_key,))
        for keyframe, seen in fruit_map.take_changed_sightings().items():
            seen["keyframe"] = key(keyframe)
            seen["fruit"] = [self._fruit_row(row)[0] for row in seen["fruit"].tolist()]
            rows["sightings"][keyframe] = key(keyframe), seen.tobytes()
        graph.new_edges.clear()
        fruit_map.tracks.changed.clear()
        self._write(rows, sync, dropped=dropped, resume=key(fruit_map.keyframe))

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _keyframe_key(self, keyframe: int) -> int:
        keys = self._keyframe_keys
        return keys[keyframe] if keyframe < len(keys) else self._run_key + keyframe

    def _fruit_row(self, row: int) -> tuple[int, float, int]:
        """A track's key, and its stamp and count of picks as earlier runs left them."""
        return self._fruit.get(row, (self._run_key + row, 0, 0))

    def _load(self, rows: _Rows) -> None:
        keyframes = sorted(rows["keyframes"].values(), key=lambda row: (row[1], row[0]))
        self._keyframe_keys = [row[0] for row in keyframes]
        index = {key: row for row, key in enumerate(self._keyframe_keys)}
        fruit = [row for _, row in sorted(rows["fruit"].items())]
        self._fruit = {
            row: (key, stamp_s, picks) for row, (key, stamp_s, _, picks, _) in enumerate(fruit)
        }
        tracks = np.array([_track(row) for row in fruit], STORED_TRACK)
        tracks["keyframe"] = [index[row[2]] for row in fruit]
        edges = [
            (index[a], index[b], np.frombuffer(pose, "<f8").reshape(4, 4), variance_mm2)
            for _, (a, b, pose, variance_mm2) in sorted(rows["edges"].items())
        ]
        self.earlier = StoredMap(
            np.array([row[2:4] for row in keyframes], STORED_KEYFRAME),
            np.array(edges, STORED_EDGE),
            tracks,
            _indexed_sightings(rows["sightings"], index, [row[0] for row in fruit]),
        )
        self.places = [
            OrbFeatures(
                np.frombuffer(points, "f4").reshape(-1, 2),
                np.frombuffer(descriptors, "u1").reshape(-1, 32),
            )
            if points
            else None
            for *_, points, descriptors in keyframes
        ]
        if fruit:
            # Notes of version 1 hold one fruit many times, so their number is not known.
            count = sum(row[3] for row in fruit)
            known = all(row[3] >= 0 for row in fruit) and count
            log.info(
                "Earlier runs on this rig tried %s, which are left alone if seen again. To try "
                "them again, add --forget.",
                f"{count} fruit" if known else "some fruit",
            )

    def _import_notes(
        self, notes: Folders, lens_for: Callable[[tuple[int, int]], Lens], rows: _Rows
    ) -> None:
        """A note has only a wall-clock time, which may be false, so its age counts from now."""
        now_s, key = time.monotonic(), secrets.randbits(30) << 32
        for path, device in notes:
            if note := read_note(path, device, lens_for):
                features, depth_mm, tracks = note
                key += 1
                resume = features is None or path == notes[-1][0]
                blobs = (
                    (features.points.tobytes(), features.descriptors.tobytes())
                    if features
                    else (None, None)
                )
                rows["keyframes"][key] = key, now_s, depth_mm, resume, *blobs
                keyframe = key
                for track in tracks:
                    key += 1
                    rows["fruit"][key] = key, now_s, keyframe, -1, track.tobytes()

    def _write(
        self,
        rows: _Rows,
        sync: bool = True,
        replace_all: bool = False,
        dropped: Sequence[tuple[int]] = (),
        resume: int | None = None,
    ) -> None:
        try:
            self._files = self._files or [_create(*one) for one in self._folders]
            for file in self._files:
                file.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                with file:
                    for table in _TABLES if replace_all else ():
                        file.execute(f"DELETE FROM {table}")
                    # A keyframe that is written again without features keeps those that it has.
                    file.executemany(
                        "INSERT INTO keyframes VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (key) "
                        "DO UPDATE SET stamp_s = excluded.stamp_s, "
                        "points = coalesce(excluded.points, points), "
                        "descriptors = coalesce(excluded.descriptors, descriptors)",
                        rows["keyframes"].values(),
                    )
                    file.executemany(
                        "REPLACE INTO edges VALUES (?, ?, ?, ?)", rows["edges"].values()
                    )
                    file.executemany(
                        "REPLACE INTO fruit VALUES (?, ?, ?, ?, ?)", rows["fruit"].values()
                    )
                    file.executemany(
                        "REPLACE INTO sightings VALUES (?, ?)", rows["sightings"].values()
                    )
                    file.executemany("DELETE FROM fruit WHERE key = ?", dropped)
                    if resume is not None:
                        file.execute("UPDATE keyframes SET resume = 0 WHERE resume")
                        file.execute("UPDATE keyframes SET resume = 1 WHERE key = ?", [resume])
        except (OSError, sqlite3.Error) as error:
            raise JobError(
                f"Cannot write the pick history in {self._folders[0][0]}: {error}. No pick is sent "
                "without it. Free some space, or set `journal` under [arm] to a writable place."
            ) from error


def _create(folder: Path, device: str) -> sqlite3.Connection:
    folder.mkdir(parents=True, exist_ok=True)
    file = sqlite3.connect(folder / FILE_NAME)
    file.executescript(_SCHEMA)
    with file:
        file.execute("DELETE FROM device")
        file.execute("INSERT INTO device VALUES (?)", [device])
    sync_folder(folder)
    return file


def _delete(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(path)) as file:
            yield file
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise InputError(f"{path}, the history of tried fruit, is damaged. {ADVICE}") from error


def _read(path: Path, device: str, rows: _Rows) -> None:
    if not path.exists():
        return
    with _opened(path) as file:
        if (version := file.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
            raise InputError(f"{path} was written by a newer ripeline. Upgrade this one. {ADVICE}")
        if file.execute("SELECT name FROM device").fetchall() not in ([], [(device,)]):
            return
        now_s = time.monotonic()
        for key, stamp_s, *rest in file.execute("SELECT * FROM keyframes"):
            rows["keyframes"][key] = key, now_s - min_age_s(stamp_s), *rest
        for row in file.execute("SELECT * FROM edges"):
            rows["edges"][row[:2]] = row
        for key, stamp_s, *rest in file.execute("SELECT * FROM fruit"):
            row = key, now_s - min_age_s(stamp_s), *rest
            if _track(row)["state"] != State.UNTRIED or key not in rows["fruit"]:
                rows["fruit"][key] = row
        for key, places in file.execute("SELECT * FROM sightings") if version > 2 else ():
            if (np.frombuffer(places, STORED_SIGHTING)["keyframe"] != key).any():
                raise ValueError("a sighting names another keyframe")
            rows["sightings"][key] = key, places


def _expire(rows: _Rows, remember_s: float) -> None:
    oldest_s = time.monotonic() - remember_s
    fruit = {key: row for key, row in rows["fruit"].items() if row[1] > oldest_s}
    anchors = {row[2] for row in fruit.values()}
    kept = [row for key, row in rows["keyframes"].items() if row[1] > oldest_s or key in anchors]
    with_features = sorted((row[1], row[0]) for row in kept if row[4])
    too_many = {key for _, key in with_features[:-MAX_PLACES]}
    keyframes = {row[0]: (*row[:4], None, None) if row[0] in too_many else row for row in kept}
    rows["keyframes"] = keyframes
    rows["fruit"] = {key: row for key, row in fruit.items() if row[2] in keyframes}
    rows["sightings"] = {key: row for key, row in rows["sightings"].items() if key in keyframes}
    rows["edges"] = {
        pair: row for pair, row in rows["edges"].items() if set(pair) <= keyframes.keys()
    }


def _indexed_sightings(
    rows: dict[int, tuple[Any, ...]], keyframe_rows: dict[int, int], fruit_keys: list[int]
) -> np.ndarray:
    """With rows in place of keys. Those of stray boxes and of forgotten fruit are left out."""
    sightings = np.frombuffer(b"".join(row[1] for _, row in sorted(rows.items())), STORED_SIGHTING)
    fruit_rows = indices_in(sightings["fruit"], np.array(fruit_keys, np.int64))
    sightings = sightings[fruit_rows >= 0]
    sightings["fruit"] = fruit_rows[fruit_rows >= 0]
    sightings["keyframe"] = [keyframe_rows[key] for key in sightings["keyframe"].tolist()]
    return sightings


def _track(row: tuple[Any, ...]) -> np.void:
    return np.frombuffer(row[-1], STORED_TRACK)[0]
