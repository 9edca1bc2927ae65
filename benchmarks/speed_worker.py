"""One row of speed_peers.py, in a process of its own so that its peak memory is its own."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np

ANSWER = "answer "


def serve(detect_all):
    """`detect_all(photos, min_score)` gives each photo's boxes: corners, then score."""
    for line in sys.stdin:
        request = json.loads(line)
        started_s = time.perf_counter()
        found = detect_all(request["photos"], request["min_score"])
        seconds = time.perf_counter() - started_s
        peak_kb = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
        boxes = [np.asarray(rows, float).reshape(-1, 5).tolist() for rows in found]
        print(
            "\n"
            + ANSWER
            + json.dumps({"seconds": seconds, "boxes": boxes, "peak_mb": peak_kb / 1024}),
            flush=True,
        )
