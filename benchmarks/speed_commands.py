"""The CPU time of the offline commands and the Python API, on a small and a large input.

    taskset -c 0 python -m benchmarks.speed_commands DATA [--only WORD] [--profile FOLDER]

Each is a whole process, with its start. `label` is timed until its page is ready, and `train` for
100 steps or with no fine-tuning, which shows what it costs besides learning.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from ripeline.edge.sources.photos import list_photos, read_photo
from ripeline.simulate import seasons
from ripeline.simulate.video import write_video

SEE = """
import sys, ripeline
perceiver = ripeline.Perceiver.load("starter:fruit")
for frame in ripeline.open_source(sys.argv[1]):
    perceiver.see(frame.rgb)
"""
RUN = """
import sys, ripeline
ripeline.run(source=sys.argv[1], detector="starter:fruit", pick="fruit", arm="sim")
"""


def inputs(data, work):
    """A folder of 100 photos of 18 megapixels, and a minute of video at 1080p."""
    photos, folder = list_photos(data / "apples/images/test"), work / "photos"
    folder.mkdir()
    for number, path in enumerate(photos):
        large = np.tile(cv2.imread(str(path)), (2, 2, 1))
        for shift in range(10):
            cv2.imwrite(str(folder / f"{number}-{shift}.jpg"), np.roll(large, 250 * shift, axis=1))
    row = np.hstack([read_photo(path)[:1080] for path in photos[:4]])
    frames = [row[:, 4 * step : 4 * step + 1920] for step in range(1800)]
    return folder, write_video(work / "pan.mp4", frames, rate=30)


def surveys(folder, **size):
    random = np.random.default_rng(0)
    return seasons.save(seasons.surveys_of(seasons.field(random, **size), random), folder)


def jobs(data, work):
    folder, video = inputs(data, work)
    photo, clip = list_photos(data / "apples/images/test")[0], data / "palm/videos/clip-7.mp4"
    for name, text in (("see", SEE), ("run", RUN)):
        (work / f"{name}.py").write_text(text)
    ripeline, palm = ("-m", "ripeline"), data / "palm"
    grade = (*ripeline, "grade", "--detector", "starter:fruit", "--good", "ripe")
    grade += ("--classifier", "starter:oil-palm-maturity", "--out", "out")
    forecast = (*ripeline, "forecast", "--out", "out")
    label = (*ripeline, "label", "--out", "out")
    detector = (*ripeline, "train", "detector", "--out", "out.keras", "--steps", "100", "--data")
    classifier = (*ripeline, "train", "classifier", "--out", "out.keras", "--epochs", "0", "--data")
    return {
        "`label`, a short clip": (*label, clip),
        "`label`, a minute at 1080p": (*label, video),
        "`label`, 100 photos of 18 megapixels": (*label, folder),
        "`grade`, one photo": (*grade, photo),
        "`grade`, ten photos": (*grade, photo.parent),
        "`forecast`, 40 zones": (*forecast, *surveys(work / "few")),
        "`forecast`, 5,000 zones": (*forecast, *surveys(work / "many", zones=5000, surveys=8)),
        "`train detector`, 26 photos": (*detector, data / "tomatoes"),
        "`train detector`, 503 photos": (*detector, palm),
        "`train classifier`, 26 photos": (*classifier, data / "tomatoes"),
        "`train classifier`, 503 photos": (*classifier, palm),
        "`Perceiver.see`, one photo": (work / "see.py", photo),
        "`Perceiver.see`, 100 photos of 18 megapixels": (work / "see.py", folder),
        "`ripeline.run`, a short clip": (work / "run.py", clip),
        "`ripeline.run`, a minute at 1080p": (work / "run.py", video),
    }


def cost(arguments):
    """In CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, **pipes)
        said = []
        for line in child.stderr:
            said.append(line)
            if line.startswith("Open http"):
                child.send_signal(signal.SIGINT)
        _, status, use = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("".join(said))
    return use.ru_utime + use.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default="", help="a word in the names of the rows to run")
    parser.add_argument("--profile", type=Path, help="a folder for each row's cProfile output")
    options = parser.parse_args()
    print("| What | CPU s |\n|---|---|")
    with tempfile.TemporaryDirectory() as work:
        for number, (name, job) in enumerate(jobs(options.data.resolve(), Path(work)).items()):
            if options.only in name:
                out = options.profile and options.profile.resolve() / f"{number}.prof"
                profiler = ("-m", "cProfile", "-o", out) if out else ()
                print(f"| {name} | {cost([*profiler, *job]):.1f} |", flush=True)


if __name__ == "__main__":
    main()
