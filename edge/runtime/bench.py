"""`ripeline bench`: the time of each stage on this board, and the fastest detector set-up."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import simplejpeg

from ripeline.core.errors import InputError
from ripeline.core.pages import jpeg_bytes
from ripeline.edge.geometry.frame_correction import corrected_frame
from ripeline.edge.mapping.observer import Observer
from ripeline.edge.models.loading import load_model
from ripeline.edge.models.model import usable_cores
from ripeline.edge.models.runtimes import CPU
from ripeline.edge.perception.classifier import Classifier
from ripeline.edge.perception.detector import Detector
from ripeline.edge.perception.perceiver import Perceiver
from ripeline.edge.picking.picker import RunStart
from ripeline.edge.rig.tables import Rig
from ripeline.edge.runtime import factories
from ripeline.edge.sources.frame import Frame, Source

_ACCELERATORS = ("cuda", "tensorrt")
_BLANK_FRAME_PX = (1920, 1080)


@dataclass(frozen=True)
class BenchConfig:
    detector: str
    accelerator: str
    threads_per_tile: int
    detect_ms: float


@dataclass(frozen=True)
class Bench:
    frame_px: tuple[int, int]
    tiles: int
    fruit: int
    ways: list[BenchConfig]  # fastest first; the name is a key of `--json`
    stages_ms: dict[str, float]  # with the fastest configuration


def bench(rig: Rig, detectors: Sequence[str], rounds: int, source: Source | None = None) -> Bench:
    """A `source` given here takes the place of the rig's."""
    frame = _sample_frame(rig, source)
    loaded = dict(_configurations(rig, detectors))
    times_ms = _interleaved_ms([partial(d.detect, frame.pixels) for d in loaded.values()], rounds)
    timed = sorted(
        (BenchConfig(*config, ms) for config, ms in zip(loaded, times_ms, strict=True)),
        key=lambda config: config.detect_ms,
    )
    best = loaded[timed[0].detector, timed[0].accelerator, timed[0].threads_per_tile]
    # A rig that names no detector is one that classifies whole frames.
    models = rig.models.model_copy(update={"detector": timed[0].detector})
    rig = rig.model_copy(update={"models": models})
    tiles, fruit = best.tiles(frame.pixels), best.detect(frame.pixels, rig.models.min_score)
    return Bench(frame.size_px, len(tiles), len(fruit), timed, _stages_ms(rig, best, frame, rounds))


def _sample_frame(rig: Rig, source: Source | None) -> Frame:
    if not (source or rig.camera.source):  # the network takes as long with no fruit
        width, height = rig.camera.size_px or _BLANK_FRAME_PX
        ramp = np.linspace(0, 255, width * height * 3).astype(np.uint8)
        return Frame(ramp.reshape(height, width, 3), 0, "blank")
    return corrected_frame(next(iter(source or factories.make_source(rig))), rig.stereo, rig.colour)


def _configurations(
    rig: Rig, detectors: Sequence[str]
) -> Iterator[tuple[tuple[str, str, int], Detector]]:
    splits = [(CPU, count) for count in range(1, usable_cores() + 1) if usable_cores() % count == 0]
    others = [
        (name, 1) for name in dict.fromkeys((*_ACCELERATORS, rig.models.accelerator)) if name != CPU
    ]
    for detector, (accelerator, threads) in itertools.product(detectors, splits + others):
        try:
            model = load_model(detector, "detect", None, accelerator, threads)
        except InputError:
            if accelerator in (CPU, rig.models.accelerator):
                raise
            continue  # this board has no such device
        yield (detector, accelerator, threads), Detector(model, rig.camera.fruit_px)


def _stages_ms(rig: Rig, detector: Detector, frame: Frame, rounds: int) -> dict[str, float]:
    rgb, model = frame.pixels, detector.model
    feeds = [model.batch_feeds(batch) for batch in model.batches(detector.tiles(rgb))]
    classifiers = [Classifier(load_model(name, "classify")) for name in rig.models.classifier]
    perceiver = Perceiver(detector, classifiers, rig.models.min_score)
    locator = factories.make_locator(rig)
    observer = Observer(perceiver, locator, sequence=True)
    observation = observer.observe(frame)
    xyxy_px, jpeg = observation.sightings.found.xyxy_px, jpeg_bytes(frame.rgb)
    policy = factories.make_policy(rig.policy, perceiver.attributes, True)
    picker = factories.make_picker(rig, policy, RunStart())
    jobs: dict[str, Callable[[], object]] = {
        "decode a JPEG": lambda: simplejpeg.decode_jpeg(jpeg),
        "network": lambda: model.network.map(
            lambda copy, feed: len(model.run(copy, feed, perceiver.min_score)), feeds
        ),
        "tile and merge": lambda: detector.detect(rgb),
        "classify": lambda: [one.classify(rgb, xyxy_px) for one in classifiers],
        "locate": lambda: locator.measure(xyxy_px, frame),
        "image features": lambda: observer.front_end.track(frame, locator.lens_for(frame.size_px)),
        "track and decide": lambda: picker.observe(observation),
    }
    stages_ms = dict(zip(jobs, _interleaved_ms(list(jobs.values()), rounds), strict=True))
    # Tiles are cut and decoded on the network's threads, so their time is found by subtraction.
    stages_ms["tile and merge"] = max(stages_ms["tile and merge"] - stages_ms["network"], 0)
    return stages_ms


def _interleaved_ms(jobs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each job's median, after one round to warm up. Interleaving evens out heat and load."""
    seconds = np.zeros((1 + rounds, len(jobs)))
    for row, column in np.ndindex(seconds.shape):
        started_s = time.perf_counter()
        jobs[column]()
        seconds[row, column] = time.perf_counter() - started_s
    return (1000 * np.median(seconds[1:], axis=0)).tolist()
