"""Tiled detection beside SAHI, supervision and Ultralytics, from JPEG files to final boxes.

    python -m benchmarks.speed_peers DATA

DATA holds apples/ and models/apples-yolo11n.{onnx,pt}. The peers get an environment of their own
under --work, because Ultralytics is AGPL. In each round every row does all the test photos in turn.
Under `taskset -c 0`, the times are CPU times.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.speed_worker import ANSWER
from ripeline.core.detections import Detections
from ripeline.datasets import load_dataset
from ripeline.evaluate.metrics.detection import AP_MIN_SCORE, average_precision, truths_for

HERE = Path(__file__).resolve().parent
PEERS = (
    "ultralytics==8.4.190 sahi==0.12.8 supervision==0.34.3 "
    "openvino==2026.5.1 nncf==3.4.0 torch==2.14.1 onnx onnxruntime onnxslim ncnn pnnx"
)
PEER_ROWS = {
    "b": "SAHI, ONNX fp32, its defaults",
    "c": "supervision's slicer, ONNX fp32, its defaults",
    "e": "SAHI, Ultralytics' OpenVINO int8",
    "f1": "Ultralytics, OpenVINO int8 by NNCF, whole photo at 0.75",
    "f2": "The same at full size",
}
DEPLOYED_SCORE = 0.25


class Row:
    def __init__(self, name, *command):
        self.name, self.seconds, self.peak_mb = name, [], 0
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(list(map(str, command)), text=True, **pipes)

    def ask(self, photos, min_score):
        print(
            json.dumps({"photos": photos, "min_score": min_score}),
            file=self._process.stdin,
            flush=True,
        )
        answer = next(line for line in self._process.stdout if line.startswith(ANSWER))
        return json.loads(answer.removeprefix(ANSWER))


def peers_python(work, given):
    """It also sets this process's environment so that the peers keep off the network."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(work))
    python = given or work / "peers/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        pip = [python, "-m", "pip", "-q"]
        subprocess.run([*pip, "install", "--no-compile", *PEERS.split()], check=True)
        subprocess.run([*pip, "uninstall", "-y", "openvino-telemetry"], check=True)
    return python


def prepared_rows(data, work, peers, avx2):
    work.mkdir(parents=True, exist_ok=True)
    peers = peers_python(work, peers)
    if not (work / "e_openvino_model").exists():
        subprocess.run([peers, HERE / "speed_peer_rows.py", "export", data, work], check=True)
    ours, as_onnx = work / "ours.tflite", work / "ours.onnx"
    convert = [Path(sys.executable).with_name("ripeline"), "convert", "--data", data / "apples"]
    for out in (ours, as_onnx):
        if not out.exists():
            subprocess.run(
                [*convert, data / "models/apples-yolo11n.onnx", "--out", out], check=True
            )
    if avx2:
        library = work / "avx2.so"
        build = ["cc", "-O2", "-shared", "-fPIC", HERE / "speed_avx2.c", "-o", library]
        subprocess.run(build, check=True)
        os.environ["LD_PRELOAD"] = str(library)
    own = (sys.executable, HERE / "speed_own_rows.py")
    return [
        *(
            Row(name, peers, HERE / "speed_peer_rows.py", row, data, work)
            for row, name in PEER_ROWS.items()
        ),
        Row("ripeline, the same weights in int8 ONNX", *own, "detect", as_onnx),
        Row("ripeline, the same weights in int8 TFLite", *own, "detect", ours),
        Row("The same with tracking and deciding", *own, "line", ours),
        Row("Its network alone, on the same tiles", *own, "network", ours),
        Row("ripeline, starter:apple", *own, "detect", "starter:apple"),
    ]


def accuracy(truths, boxes):
    if not boxes:
        return ""
    tables = [np.reshape(rows, (-1, 5)) for rows in boxes]
    scores = average_precision(
        truths, [Detections(t[:, :4], t[:, 4], np.zeros(len(t))) for t in tables]
    )
    return f"{100 * scores.ap:.2f} / {100 * scores.ap50:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=HERE.parent / "build/speed")
    parser.add_argument(
        "--peers", type=Path, help="the Python of an environment that has the peers"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512 and VNNI from every row")
    options = parser.parse_args()
    test = load_dataset(options.data.resolve() / "apples").split("test")
    photos, truths = [str(s.path) for s in test.samples], truths_for(test, test.samples, ["apple"])
    rows = prepared_rows(
        options.data.resolve(), options.work.resolve(), options.peers, options.avx2
    )
    at_low_score = [accuracy(truths, row.ask(photos, AP_MIN_SCORE)["boxes"]) for row in rows]
    for _ in range(options.rounds):
        answers = [row.ask(photos, DEPLOYED_SCORE) for row in rows]
        for row, answer in zip(rows, answers, strict=True):
            row.seconds.append(answer["seconds"] / len(photos))
    print(
        "| Set-up | s a photo | Times SAHI | AP / AP50 | At score 0.25 | Peak MB |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for row, low, answer in zip(rows, at_low_score, answers, strict=True):
        ratio = np.median(np.divide(rows[0].seconds, row.seconds))
        print(
            f"| {row.name} | {np.median(row.seconds):.3f} | {ratio:.2f} | {low} | "
            f"{accuracy(truths, answer['boxes'])} | {answer['peak_mb']:.0f} |"
        )
    f1, f2, _, ours, line, network, starter = rows[-7:]
    for what, slower, quicker in (
        ("The same weights against OpenVINO at full size", f2, ours),
        ("starter:apple against OpenVINO at 0.75", f1, starter),
        ("Detection over its network alone", ours, network),
        ("The whole line over its network alone", line, network),
    ):
        low, middle, high = np.percentile(np.divide(slower.seconds, quicker.seconds), [25, 50, 75])
        print(f"{what}: {middle:.2f} (quartiles {low:.2f} and {high:.2f})")


if __name__ == "__main__":
    main()
