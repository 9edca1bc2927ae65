"""What ROS 2 adds to the CPU time of a 1280 x 720 frame with depth. It needs rclpy.

python -m benchmarks.ros_overhead [--fps 15 30] [--frames 30]

A process publishes the simulated canopy as raw images, over UDP on loopback. Both figures
are from one run. The publisher's own time is not counted, as a driver's would not be.
"""

import argparse
import itertools
import logging
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2

import ripeline
from ripeline.edge.rig.geometry_tables import LensTable
from ripeline.simulate import robot
from ripeline.simulate.canopy.cases import CASES, rig_options
from tests.edge.ros.local_dds import local_environment
from tests.edge.ros.topics_of import Messages

SIZE_PX = (1280, 720)
LENS = LensTable(size_px=SIZE_PX, fx=1045, fy=1043, cx=646.7, cy=352.9)
FRUIT_PX = [(16, 60), (24, 88), (48, 176)]  # as the rig states it, which sets the detector's work
_WARM_UP_FRAMES = 5


def wide_frames(count: int) -> list[ripeline.Frame]:
    """The middle rows of the canopy's frames, at twice the size."""
    return [
        replace(
            frame,
            rgb=cv2.resize(frame.rgb[60:420], SIZE_PX),
            depth_mm=cv2.resize(frame.depth_mm[60:420], SIZE_PX, interpolation=cv2.INTER_NEAREST),
        )
        for frame in itertools.islice(CASES["pose"].worlds(100)[0], 12, 12 + count)
    ]


class TimedSource(ripeline.Source):
    """Splits the run's CPU time into that of the source and of ROS's threads, and the rest."""

    live = True

    def __init__(self, frames: Iterable[ripeline.Frame], count: int) -> None:
        self._frames, self._count = frames, count
        self._readings: list[tuple[float, float, float]] = []

    def __iter__(self) -> Iterator[ripeline.Frame]:
        frames, reading_s = iter(self._frames), 0.0
        for _ in range(_WARM_UP_FRAMES + self._count + 1):
            ros_s = reading_s + ros_threads_s()
            self._readings.append((ros_s, time.process_time() - ros_s, time.monotonic()))
            started_s = time.thread_time()
            frame = next(frames)
            reading_s += time.thread_time() - started_s
            yield frame

    def ms_a_frame(self) -> list[float]:
        """Of CPU for ROS, of CPU for the rest, and by the clock."""
        first, last = self._readings[_WARM_UP_FRAMES], self._readings[-1]
        return [1000 * (end - start) / self._count for start, end in zip(first, last, strict=True)]


def ros_threads_s() -> float:
    ours = {str(thread.native_id) for thread in threading.enumerate() if thread.name == "ros"}
    return sum(
        int((task / "schedstat").read_text().split()[0]) / 1e9
        for task in Path("/proc/self/task").iterdir()
        if task.name in ours or (task / "comm").read_text().startswith("dds")
    )


def timed(frames: Iterable[ripeline.Frame], fruit_px: tuple[int, int], count: int) -> list[float]:
    options = rig_options(robot.Conditions()) | {
        **{f"lens.{key}": value for key, value in LENS.model_dump().items()},
        "camera.fruit_px": fruit_px,
        "camera.every_frame": True,
        "ros.publish": True,
    }
    source = TimedSource(frames, count)
    ripeline.run(source=source, detector="starter:apple", options=options)
    return source.ms_a_frame()


def from_ros(folder: str, fps: float, fruit_px: tuple[int, int], count: int) -> list[float]:
    command = [sys.executable, "-m", "tests.edge.ros.nodes", "camera", folder, str(fps), "reliable"]
    with subprocess.Popen(command) as camera:
        try:
            source = ripeline.open_source("ros:", settings=ripeline.CameraSettings(timeout_s=30))
            return timed(source, fruit_px, count)
        finally:
            camera.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fps", type=float, nargs="+", default=[15, 30])
    parser.add_argument("--frames", type=int, default=30)
    options = parser.parse_args()
    logging.getLogger("ripeline").setLevel(logging.ERROR)
    frames, made = wide_frames(12), Messages()
    print(f"{platform.machine()}, {os.cpu_count()} cores")
    print("| Fruit, px | Camera, fps | The frame, CPU ms | ROS, CPU ms | Added |")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(local_environment(Path(scratch)))
        topics = [pair for frame in frames for pair in made.of_frame(frame, LENS)]
        made.write_bag(Path(scratch) / "bag", topics)
        for fruit_px, fps in itertools.product(FRUIT_PX, options.fps):
            # A busy machine would get more images for each frame, so the camera slows down with it.
            _, cpu_ms, clock_ms = timed(frames, fruit_px, len(frames) - _WARM_UP_FRAMES - 1)
            slowed_fps = fps * min(cpu_ms / clock_ms, 1)
            ros_ms, rest_ms, _ = from_ros(scratch, slowed_fps, fruit_px, options.frames)
            cells = ["{} to {}".format(*fruit_px), f"{fps:g}", f"{rest_ms:.0f}", f"{ros_ms:.1f}"]
            print("|", " | ".join(cells), f"| {ros_ms / rest_ms:.0%} |", flush=True)


if __name__ == "__main__":
    main()
