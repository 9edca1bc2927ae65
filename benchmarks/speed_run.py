"""The speed of `run` and `detect` in real use: video, recording, size and start-up.

python -m benchmarks.speed_run DATA/apples/images/test DETECTOR [PART]...

Under `taskset -c 0`, the times are CPU times.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import cv2
import numpy as np

from benchmarks.speed_worker import ON_ONE_CORE, clock
from ripeline.edge.picking.listener import Witness
from ripeline.edge.picking.target import Action
from ripeline.edge.rig.reading import load_rig
from ripeline.edge.runtime.run import run_rig
from ripeline.edge.sources.cameras.live import LiveSource
from ripeline.edge.sources.frame import Frame, Source
from ripeline.edge.sources.photos import list_photos, read_photo
from ripeline.simulate import colour_models
from ripeline.simulate.scenes import discs
from ripeline.simulate.video import write_video

VIEW_PORT = 8643


def timed_run(options, **parts):
    started_s = clock()
    summary = run_rig(load_rig(None, {"policy.pick": ["apple"]} | options), **parts)
    return summary, clock() - started_s


def slow_pan(photo, path, frame_count):
    """1080p, 4 px a frame, with sensor noise."""
    rgb, noise = read_photo(photo), np.empty((1080, 1920, 3), np.int8)
    frames = [
        cv2.add(
            rgb[300:1380, left : left + 1920], cv2.randn(noise, (0,) * 3, (3,) * 3), dtype=cv2.CV_8U
        )
        for left in range(0, 4 * frame_count, 4)
    ]
    return write_video(path, frames, rate=30)


class Watcher(Witness):
    """Notes the frames' times, and where on the photo each fruit worth picking hangs."""

    def __init__(self):
        self.seen_at_s, self.to_pick = [], {}

    def saw(self, frame, observation, fruit):
        self.seen_at_s.append(clock())
        left_px = 4 * round(30 * frame.time_s)
        for one in fruit:
            if one.action is Action.PICK:
                self.to_pick[one.number] = np.add(one.position[:2], (left_px, 0))

    @property
    def rate(self):
        return (len(self.seen_at_s) - 1) / (self.seen_at_s[-1] - self.seen_at_s[0])

    def differs_from(self, other):
        ours, theirs = (np.array([*one.to_pick.values()]) for one in (self, other))
        near = np.linalg.norm(ours[:, None] - theirs, axis=2) < 25
        return (~near.any(axis=0)).sum() + (~near.any(axis=1)).sum()


def video(photos, detector, scratch):
    """Frame skipping against detecting every frame. A third run, with other noise, is a control."""
    for photo in photos[::5]:
        first, second = (str(slow_pan(photo, scratch / f"{name}.mp4", 150)) for name in "ab")
        runs = {
            "every frame": (first, True),
            "frame skipping": (first, False),
            "again": (second, True),
        }
        watchers = {name: Watcher() for name in runs}
        for name, (source, every_frame) in runs.items():
            options = {"camera.source": source, "camera.every_frame": every_frame}
            done, seconds = timed_run(
                options | {"models.detector": detector}, witnesses=[watchers[name]]
            )
            print(
                f"{photo.stem}, {name}: detected on {done.looked_at} frames, "
                f"{done.frames / seconds:.1f} a second, "
                f"{sum(done.fruit.values())} fruit, {done.decisions['pick']} to pick, "
                f"{watchers[name].differs_from(watchers['every frame'])} differ"
            )


def recording(photos, detector, scratch):
    plain = {
        "camera.source": str(slow_pan(photos[0], scratch / "pan.mp4", 40)),
        "models.detector": detector,
    }
    plain["camera.every_frame"] = True
    watched = plain | {"record.file": scratch / "run.mcap", "view.on": True, "view.port": VIEW_PORT}
    finished = threading.Event()

    def watch():  # as often as the page asks
        while not finished.wait(0.3):
            with contextlib.suppress(OSError):
                urllib.request.urlopen(f"http://127.0.0.1:{VIEW_PORT}/state").read()

    def rate(options):
        watcher = Watcher()
        timed_run(options, witnesses=[watcher])
        return watcher.rate

    threading.Thread(target=watch, daemon=True).start()
    ratios = [rate(watched) / rate(plain) for _ in range(7)]
    finished.set()
    print(f"Recorded and watched, the frame rate is {np.median(ratios):.1%} of the plain one")


def freshness(photos, detector, scratch):
    rgb, period_s, ages_s = read_photo(photos[0]), 1 / 30, []

    def stream():
        started_s = time.monotonic()
        for left in range(700):
            time.sleep(max(started_s + left * period_s - time.monotonic(), 0))
            yield Frame(rgb[:1080, left : left + 1920], time.monotonic(), "camera")

    class Timed(LiveSource):
        def __iter__(self):
            for frame in super().__iter__():
                ages_s.append(time.monotonic() - frame.time_s)
                yield frame

    class Stopper(Witness):
        def saw(self, frame, observation, fruit):
            if len(ages_s) == 50:
                raise KeyboardInterrupt

    timed_run(
        {"models.detector": detector}, source=Timed("synthetic", stream, 2), witnesses=[Stopper()]
    )
    print(
        f"A frame's age in periods: median {np.median(ages_s) / period_s:.2f}, "
        f"most {max(ages_s) / period_s:.2f}"
    )


def still(photos, detector, scratch):
    """A live camera of 720p at 15 frames a second that stands still, with sensor noise."""
    rgb, noise = read_photo(photos[0])[300:1020, :1280], np.empty((720, 1280, 3), np.int8)
    pictures = [
        cv2.add(rgb, cv2.randn(noise, (0,) * 3, (3,) * 3), dtype=cv2.CV_8U) for _ in range(7)
    ]

    class Camera(Source):
        live = True

        def __iter__(self):
            started_s = time.monotonic()
            for index in range(150):
                time.sleep(max(started_s + index / 15 - time.monotonic(), 0))
                yield Frame(pictures[index % len(pictures)], time.monotonic())

    for every_frame in (True, False):
        started_s = time.process_time()
        options = {"models.detector": detector, "camera.every_frame": every_frame}
        done, _ = timed_run(options, source=Camera())
        print(
            f"every_frame = {every_frame}: detected on {done.looked_at} of {done.frames} frames, "
            f"{sum(done.fruit.values())} fruit, {time.process_time() - started_s:.1f} s of CPU"
        )


def command(*arguments):
    """Seconds and peak MB of the whole process."""
    measure = (
        "import os, subprocess, sys, time; t = time.perf_counter();"
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "_, status, use = os.wait4(child.pid, 0);"
        "print(time.perf_counter() - t, use.ru_utime + use.ru_stime, use.ru_maxrss / 1024);"
        "sys.exit(bool(status))"
    )
    line = [sys.executable, "-c", measure, Path(sys.executable).with_name("ripeline"), *arguments]
    wall_s, cpu_s, peak_mb = map(float, subprocess.check_output(line).split())
    return cpu_s if ON_ONE_CORE else wall_s, peak_mb


def size(photos, detector, scratch):
    for name, arguments in (
        ("--help", ["--help"]),
        ("One photo", ["detect", photos[0], "--detector", detector]),
    ):
        print(f"{name}: {np.median([command(*arguments)[0] for _ in range(5)]):.2f} s")
    bgr = cv2.imread(str(photos[0]))
    for width, height in ((5472, 3648), (17304, 11536)):
        cv2.imwrite(
            str(scratch / "large.jpg"),
            np.tile(bgr, (height // 1664 + 1, width // 2688 + 1, 1))[:height, :width],
        )
        seconds, peak_mb = command("detect", scratch / "large.jpg", "--detector", detector)
        print(f"{width * height / 1e6:.0f} megapixels: {seconds:.1f} s, {peak_mb:.0f} MB")


def crowd(photos, detector, scratch):
    blobs = str(colour_models.blob_detector(scratch / "blobs.onnx"))
    for rows, columns in ((20, 25), (50, 100)):
        fruit = [
            (20 + 36 * x, 20 + 36 * y, 14, "ripe") for y in range(rows) for x in range(columns)
        ]
        rgb = discs.with_fruit(discs.foliage(36 * columns + 20, 36 * rows + 20), fruit)
        path = write_video(scratch / "crowd.mp4", [rgb] * 4)
        done, seconds = timed_run(
            {"camera.source": str(path), "models.detector": blobs, "policy.pick": ["ripe"]}
        )
        print(f"{done.fruit['ripe']} fruit in a frame: {seconds / done.looked_at:.2f} s a frame")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (video, recording, freshness, still, size, crowd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("detector")
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](list_photos(options.photos), options.detector, Path(folder))
