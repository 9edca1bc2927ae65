"""When the warning that a model is out of its depth is given, beside the recall that it then has.

    python benchmarks/detect_domain_shift.py DATA MODEL [--split test] [--classifier MODEL]

Each row is one change of light. `Shifted` counts the photos that would each cause the warning if
they were the first frame. Gains multiply the 8-bit values, and sensor noise is added after them.
"""

import argparse

import numpy as np

from ripeline.datasets import load_dataset
from ripeline.edge.perception.perceiver import Perceiver
from ripeline.evaluate.metrics.detection import match_boxes

GAINS = {
    "unchanged": (1, 1, 1),
    "4 stops darker": (0.28, 0.28, 0.28),
    "6 stops darker": (0.15, 0.15, 0.15),
    "8 stops darker": (0.08, 0.08, 0.08),
    "10 stops darker": (0.043, 0.043, 0.043),
    "blue": (0.6, 0.85, 1.2),
    "dark and blue": (0.18, 0.25, 0.4),
    "very dark and blue": (0.1, 0.15, 0.25),
    "nearly black and blue": (0.035, 0.06, 0.12),
}
NOISE_LEVELS = 2


def row(perceiver, photos, gains):
    random, hits, shifted = np.random.default_rng(0), [], 0
    for sample, rgb in photos:
        if gains != (1, 1, 1):
            noise = NOISE_LEVELS * random.standard_normal(rgb.shape, np.float32)
            by_channel = np.resize(np.float32(gains), rgb.shape[2])  # near-infrared goes as red
            rgb = (rgb * by_channel + noise).clip(0, 255).astype(np.uint8)
        sightings = perceiver.see(rgb)
        hits.append(np.sum(match_boxes(sightings.found, sample.xyxy_px) >= 0))
        shifted += bool(sightings.domain_shift)
    recall = sum(hits) / sum(len(sample.xyxy_px) for sample, _ in photos)
    return f"{recall:.0%} | {shifted} of {len(photos)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("model")
    parser.add_argument("--split", default="test")
    parser.add_argument("--classifier")
    options = parser.parse_args()
    loaded = Perceiver.load(options.model, options.classifier)
    labelled = list(load_dataset(options.data).split(options.split).photos())
    print("| Light | Recall | Shifted |", "|---|---|---|", sep="\n")
    for name, light in GAINS.items():
        print(f"| {name} | {row(loaded, labelled, light)} |", flush=True)
