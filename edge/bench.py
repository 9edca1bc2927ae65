"""`ripeline bench`: where a frame's time goes on this board, and how a model runs quickest."""

import io
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from ripeline.edge.errors import InputError
from ripeline.edge.geometry.preparing import prepared
from ripeline.edge.harvest import parts
from ripeline.edge.harvest.observation import Observer
from ripeline.edge.harvest.picker import Picker
from ripeline.edge.models.model import usable_cores
from ripeline.edge.models.runtimes import CPU
from ripeline.edge.outputs.drawing import jpeg_bytes
from ripeline.edge.perception.perceiver import Perceiver
from ripeline.edge.rig.tables import Rig
from ripeline.edge.sources.frame import Frame
from ripeline.edge.tracking.features import find_features

_ACCELERATORS = ("cuda", "tensorrt", "edgetpu")
_BLANK_FRAME_PX = (1920, 1080)


@dataclass(frozen=True)
class Way:
    detector: str
    accelerator: str
    threads_per_tile: int
    detect_ms: float


@dataclass(frozen=True)
class Bench:
    frame_px: tuple[int, int]
    tiles: int
    fruit: int
    ways: list[Way]  # quickest first
    stages_ms: dict[str, float]  # of the quickest way


def bench(rig: Rig, detectors: Sequence[str], rounds: int) -> Bench:
    frame = _sample_frame(rig)
    loaded = dict(_ways_to_run(rig, detectors))
    times_ms = _interleaved_ms(
        [partial(p.detector.detect, frame.rgb) for p in loaded.values()], rounds
    )
    ways = sorted(
        (Way(*way, ms) for way, ms in zip(loaded, times_ms, strict=True)),
        key=lambda way: way.detect_ms,
    )
    perceiver = loaded[ways[0].detector, ways[0].accelerator, ways[0].threads_per_tile]
    tiles, fruit = perceiver.detector.tiles(frame.rgb), perceiver.see(frame.rgb).found
    return Bench(
        frame.size_px, len(tiles), len(fruit), ways, _stages_ms(rig, perceiver, frame, rounds)
    )


def _sample_frame(rig: Rig) -> Frame:
    if rig.camera.source is None:  # the network takes as long with no fruit
        width, height = rig.camera.size_px or _BLANK_FRAME_PX
        ramp = np.linspace(0, 255, width * height * 3).astype(np.uint8)
        return Frame(ramp.reshape(height, width, 3), 0, "blank")
    return prepared(next(iter(parts.make_source(rig))), rig.stereo, rig.colour)


def _ways_to_run(
    rig: Rig, detectors: Sequence[str]
) -> Iterator[tuple[tuple[str, str, int], Perceiver]]:
    splits = [(CPU, count) for count in range(1, usable_cores() + 1) if usable_cores() % count == 0]
    others = [
        (name, 1) for name in dict.fromkeys((*_ACCELERATORS, rig.models.accelerator)) if name != CPU
    ]
    for detector, (accelerator, threads) in itertools.product(detectors, splits + others):
        way = {"detector": detector, "accelerator": accelerator, "threads_per_tile": threads}
        try:
            perceiver = parts.make_perceiver(
                rig.model_copy(update={"models": rig.models.model_copy(update=way)})
            )
        except InputError:
            if accelerator in (CPU, rig.models.accelerator):
                raise
            continue  # this board has no such device
        yield (detector, accelerator, threads), perceiver


def _stages_ms(rig: Rig, perceiver: Perceiver, frame: Frame, rounds: int) -> dict[str, float]:
    rgb, detector, classifier = frame.rgb, perceiver.detector, perceiver.classifier
    feeds = [
        detector.model.batch_feeds(batch) for batch in detector.model.batches(detector.tiles(rgb))
    ]
    locator = parts.make_locator(rig)
    observation = Observer(perceiver, locator, sequence=True).observe(frame)
    xyxy_px, jpeg = observation.sightings.found.xyxy_px, jpeg_bytes(rgb)
    picker = Picker(parts.make_policy(rig.policy, perceiver.card, True), parts.make_dispatch(rig))
    jobs: dict[str, Callable[[], object]] = {
        "decode a JPEG": lambda: Image.open(io.BytesIO(jpeg)).load(),
        "network": lambda: detector.model.network.map(
            lambda runtime, feed: runtime.run(feed), feeds
        ),
        "tile and merge": lambda: detector.detect(rgb),
        "classify": lambda: classifier and classifier.classify(rgb, xyxy_px),
        "locate": lambda: locator and locator.locate(xyxy_px, frame),
        "image features": lambda: find_features(rgb),
        "track and decide": lambda: picker.observe(observation),
    }
    stages_ms = dict(zip(jobs, _interleaved_ms(list(jobs.values()), rounds), strict=True))
    # Tiles are cut and read on the network's own threads, so their cost is what is left over.
    stages_ms["tile and merge"] = max(stages_ms["tile and merge"] - stages_ms["network"], 0)
    return stages_ms


def _interleaved_ms(jobs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each job's median, after one round to warm up. Taking turns evens out heat and load."""
    seconds = np.zeros((1 + rounds, len(jobs)))
    for row, column in np.ndindex(seconds.shape):
        started_s = time.perf_counter()
        jobs[column]()
        seconds[row, column] = time.perf_counter() - started_s
    return (1000 * np.median(seconds[1:], axis=0)).tolist()
