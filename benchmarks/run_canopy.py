"""Each fruit once, in a deep canopy: real apple crops, `starter:apple`, and named cases.

python -m benchmarks.run_canopy [--cases depth wind ...] [--seeds 20] [--first-seed 540]

The approach check is off. Seeds below 540 are for design, and 540 to 559 for reporting.
docs/demo.md explains the columns.
"""

import argparse
import logging
import os
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np

import ripeline
from ripeline.simulate.canopy.cases import CASES, CanopyCase, run_arguments
from ripeline.simulate.canopy.photos import PhotoTextures
from ripeline.simulate.canopy.score import CanopyScore, score_canopy
from ripeline.simulate.world import World

DETECTOR = "starter:apple"
COLUMNS = (
    "Case",
    "Picks",
    "Repeats",
    "Counted / fruit",
    "Count off by",
    "In reach, tried",
    "Within 60 mm",
    "Within stated error, twice it",
    "CPU ms a frame",
)


def load_photos(folder: Path) -> PhotoTextures:
    """From the val and test photos of a YOLO dataset, which the detector was not trained on."""
    photos = PhotoTextures([], [])
    for path in sorted([*folder.glob("images/val/*.jpg"), *folder.glob("images/test/*.jpg")]):
        rgb = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
        labels = folder / "labels" / path.parent.name / f"{path.stem}.txt"
        rows = np.array(labels.read_text().split(), float).reshape(-1, 5)
        centres, halves = rows[:, 1:3], rows[:, 3:] / 2
        photos.add(rgb, np.hstack([centres - halves, centres + halves]) * (rgb.shape[1::-1] * 2))
    if not (photos.skins and photos.tiles):
        raise SystemExit(f"{folder} has no usable val or test photos. Give --data, or --painted.")
    return photos


def run_case(
    case: CanopyCase, seed: int, photos: PhotoTextures | None, **options: Any
) -> tuple[World, CanopyScore]:
    """Makes each of the case's runs, and scores the last."""
    with tempfile.TemporaryDirectory() as state, mock.patch.dict(os.environ, XDG_STATE_HOME=state):
        for world in case.worlds(seed, photos):
            arguments = run_arguments(world)
            arguments["options"] |= case.options | options
            summary = ripeline.run(detector=DETECTOR, pick="apple", **arguments)
    return world, score_canopy(world, sum(summary.fruit.values()))


def parse_arguments(parser: argparse.ArgumentParser, cases: list[str]) -> argparse.Namespace:
    """Adds the options that choose the scenes, and loads `photos`."""
    parser.add_argument("--cases", nargs="+", choices=CASES, default=cases)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=540)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/apples"))
    parser.add_argument("--painted", action="store_true", help="use no photos")
    options = parser.parse_args()
    options.photos = None if options.painted else load_photos(options.data)
    logging.getLogger("ripeline").setLevel(logging.ERROR)  # every grip fails, and is logged
    return options


def share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_score(name: str, score: CanopyScore, cpu_ms: float) -> None:
    covered = (score.within_stated, score.within_twice_stated)
    print_row(
        name,
        score.picks,
        score.repeats,
        f"{score.counted} / {score.fruit}",
        share(score.miscounted, score.fruit),
        f"{share(score.in_reach_tried, score.in_reach)} of {score.in_reach}",
        share(score.near_picks, score.picks),
        ", ".join(share(count, score.stated) for count in covered),
        f"{cpu_ms:.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", action="store_true", help="also print a row for each seed")
    options = parse_arguments(parser, list(CASES))
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    for name in options.cases:
        total, cpu_ms = CanopyScore(), []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            start_s = time.process_time()
            # The approach check would leave fruit for reasons other than their identity.
            world, score = run_case(CASES[name], seed, options.photos, **{"approach.keep_out": ()})
            frames = len(world.truths) + (len(world.earlier.truths) if world.earlier else 0)
            cpu_ms.append(1000 * (time.process_time() - start_s) / frames)  # rendering included
            total += score
            if options.each:
                print_score(f"{name}, seed {seed}", score, cpu_ms[-1])
        print_score(name, total, float(np.mean(cpu_ms)))


if __name__ == "__main__":
    main()
