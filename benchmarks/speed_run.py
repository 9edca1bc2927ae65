"""The speed of `run` and `detect` as users meet it: video, recording, size and start-up.

python -m benchmarks.speed_run DATA/apples/images/test DETECTOR [PART]...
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

from ripeline.edge.harvest.witness import Witness
from ripeline.edge.rig.reading import load_rig
from ripeline.edge.running import run_rig
from ripeline.edge.sources.cameras.live import LiveSource
from ripeline.edge.sources.frame import Frame
from ripeline.edge.sources.photos import list_photos, read_photo
from tests import made_up

VIEW_PORT = 8643


def timed_run(options, **parts):
    started_s = time.perf_counter()
    summary = run_rig(load_rig(None, {"policy.pick": ["apple"]} | options), **parts)
    return summary, time.perf_counter() - started_s


def slow_pan(photo, path, frame_count):
    """1080p, 4 px a frame, with sensor noise."""
    rgb, noise = read_photo(photo), np.empty((1080, 1920, 3), np.int8)
    frames = [
        cv2.add(
            rgb[300:1380, left : left + 1920], cv2.randn(noise, (0,) * 3, (3,) * 3), dtype=cv2.CV_8U
        )
        for left in range(0, 4 * frame_count, 4)
    ]
    return made_up.write_video(path, frames, rate=30)


def video(photos, detector, scratch):
    for photo in photos[::5]:
        options = {
            "camera.source": str(slow_pan(photo, scratch / "pan.mp4", 150)),
            "models.detector": detector,
        }
        for every_frame in (True, False):
            done, seconds = timed_run(options | {"camera.every_frame": every_frame})
            print(
                f"{photo.stem}: looked at {done.looked_at} frames, "
                f"{done.frames / seconds:.1f} a second, "
                f"{sum(done.fruit.values())} fruit, {done.decisions['pick']} to pick"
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

    threading.Thread(target=watch, daemon=True).start()
    ratios = [timed_run(plain)[1] / timed_run(watched)[1] for _ in range(5)]
    finished.set()
    print(f"Recorded and watched, the frame rate is {np.median(ratios):.1%} of the plain one")


def freshness(photos, detector, scratch):
    rgb, period_s, ages_s = read_photo(photos[0]), 1 / 30, []

    def stream():
        for left in range(300):
            time.sleep(period_s)
            yield Frame(rgb[:1080, left : left + 1920], time.monotonic(), "camera")

    class Timed(LiveSource):
        def __iter__(self):
            for frame in super().__iter__():
                ages_s.append(time.monotonic() - frame.time_s)
                yield frame

    class Stopper(Witness):
        def saw(self, frame, observation, cases):
            if len(ages_s) == 50:
                raise KeyboardInterrupt

    timed_run(
        {"models.detector": detector}, source=Timed("made-up", stream, 2), witnesses=[Stopper()]
    )
    print(
        f"A frame's age in periods: median {np.median(ages_s) / period_s:.2f}, "
        f"most {max(ages_s) / period_s:.2f}"
    )


def command(*arguments):
    """Seconds and peak MB of the whole process."""
    measure = (
        "import os, subprocess, sys, time; t = time.perf_counter();"
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "_, status, use = os.wait4(child.pid, 0);"
        "print(time.perf_counter() - t, use.ru_maxrss / 1024); sys.exit(bool(status))"
    )
    line = [sys.executable, "-c", measure, Path(sys.executable).with_name("ripeline"), *arguments]
    return tuple(map(float, subprocess.check_output(line).split()))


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
    blobs = str(made_up.blob_detector(scratch / "blobs.onnx"))
    for rows, columns in ((20, 25), (50, 100)):
        fruit = [
            (20 + 36 * x, 20 + 36 * y, 14, "ripe") for y in range(rows) for x in range(columns)
        ]
        rgb = made_up.with_fruit(made_up.foliage(36 * columns + 20, 36 * rows + 20), fruit)
        path = made_up.write_video(scratch / "crowd.mp4", [rgb] * 4)
        done, seconds = timed_run(
            {"camera.source": str(path), "models.detector": blobs, "policy.pick": ["ripe"]}
        )
        print(f"{done.fruit['ripe']} fruit in a frame: {seconds / done.looked_at:.2f} s a frame")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (video, recording, freshness, size, crowd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("detector")
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](list_photos(options.photos), options.detector, Path(folder))
