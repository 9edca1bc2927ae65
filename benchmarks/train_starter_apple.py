"""Compare `starter:apple` with an int8 YOLO on the apple test photos, in turn and on one thread.

    ripeline convert DATA/models/apples-yolo11n.onnx --data DATA/apples --out yolo.tflite
    python benchmarks/train_starter_apple.py DATA/apples yolo.tflite

Times are CPU time, from decoded pixels to final boxes.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from ripeline.calibrate.datasets import load_dataset
from ripeline.calibrate.evaluation import evaluate_detector
from ripeline.edge.models.card import Scale
from ripeline.edge.models.loading import load_model
from ripeline.edge.perception.detector import Detector

ROUNDS = 3
TILE_PX = 640

Work = Callable[[Detector, np.ndarray], object]


def on_the_photo(detector: Detector, rgb: np.ndarray) -> object:
    return detector.detect(rgb)


def on_a_tile(detector: Detector, rgb: np.ndarray) -> object:
    return detector.detect_at(rgb[:TILE_PX, :TILE_PX], Scale(relative_to="pixels"), 0.25)


def milliseconds(work: Work, detector: Detector, rgb: np.ndarray) -> float:
    work(detector, rgb)  # a new input size makes the runtime plan its memory again
    start_s = time.process_time()
    work(detector, rgb)
    return (time.process_time() - start_s) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("yolo")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    test = load_dataset(arguments.data).split("test")
    photos = [rgb for _, rgb in test.photos()] * ROUNDS
    names = ["starter:apple", arguments.yolo]
    detectors = [Detector(load_model(name, "detect", threads=1)) for name in names]

    for name, detector in zip(names, detectors, strict=True):
        scores = evaluate_detector(test, detector)
        print(f"{name}: AP50 {scores['ap50']:.1%}, AP {scores['ap']:.1%}")
    for label, work in [("A photo", on_the_photo), (f"{TILE_PX} px, unscaled", on_a_tile)]:
        times = [[milliseconds(work, detector, rgb) for detector in detectors] for rgb in photos]
        ours_ms, theirs_ms = np.median(times, axis=0)
        print(f"{label}: {ours_ms:.1f} against {theirs_ms:.1f} ms, {theirs_ms / ours_ms:.1f} times")


if __name__ == "__main__":
    main()
