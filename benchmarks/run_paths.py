"""Whether fruit keep their identity as a camera comes back to them by any way.

python -m benchmarks.run_paths --seeds 10
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial

import cv2

from ripeline.simulate import flat_paths

PATHS = {
    "To and fro": flat_paths.row(2500),
    "A loop": flat_paths.loop(1300, 1000),
    "Lanes that overlap by 28%": flat_paths.lanes(1100, 130),
    "Lanes that overlap by 17%": flat_paths.lanes(1100, 150),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=900)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with ProcessPoolExecutor(initializer=cv2.setNumThreads, initargs=[1]) as pool:
        for name, path_px in PATHS.items():
            for barrel in (0.02, 0.08):
                travel = partial(
                    flat_paths.travel,
                    path_px,
                    laps=2,
                    barrel=barrel,
                    blackout_chance=0.01,
                    ripening=(-400, 800),
                )
                runs, totals = list(pool.map(travel, seeds)), Counter()
                for run in runs:
                    totals.update(asdict(run))
                repeating = [seed for seed, run in zip(seeds, runs, strict=True) if run.repeated]
                print(f"{name}, barrel {barrel:.0%}:", dict(totals), repeating, flush=True)
