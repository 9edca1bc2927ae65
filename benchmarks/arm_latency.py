"""From `submit` to the pick's first byte: at the port's `write`, and at a pty's far end.

    python -m benchmarks.arm_latency [--picks 2000]

Perception is either idle or spinning in Python, which is the worst case for our threads.
The baseline, in the same run, is a bare pyserial write from the caller's own thread.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import serial

from ripeline.firmware_bridge.arm import Pick
from ripeline.firmware_bridge.connect import open_arm
from ripeline.firmware_bridge.native.frames import Deframer
from ripeline.firmware_bridge.native.messages import HEADER, PICK_BODY, Type
from ripeline.firmware_bridge.settings import ArmSettings
from ripeline.firmware_bridge.sim.arm import Behaviour, SimulatedArm
from ripeline.firmware_bridge.sim.terminal import serve

BARE = b"bare"


def far_end(pipe: Connection) -> None:
    """In a process of its own; the monotonic clock is shared."""
    arm, deframer = SimulatedArm(Behaviour(grip_s=0)), Deframer()
    picks_s: dict[int, float] = {}
    bare_s: list[float] = []

    def controller(received: bytes, now_ms: int) -> bytes:
        now_s = time.monotonic()
        for message in deframer.feed(received):
            if message[1] == Type.PICK:
                picks_s.setdefault(PICK_BODY.unpack_from(message, HEADER.size)[1], now_s)
        return arm.step(received, now_ms)

    def listener(received: bytes, now_ms: int) -> bytes:
        bare_s.extend([time.monotonic()] * received.count(BARE))
        return b""

    with serve(controller) as arm_port, serve(listener) as bare_port:
        pipe.send((arm_port, bare_port))
        pipe.recv()
    pipe.send((picks_s, bare_s))


def perceive(busy: bool, seconds: float = 0.008) -> None:
    end_s = time.monotonic() + seconds
    while time.monotonic() < end_s:
        if not busy:
            time.sleep(seconds)


def percentiles_ms(seconds: list[float]) -> dict[str, float]:
    cuts = statistics.quantiles(seconds, n=100)
    return {"p50_ms": round(cuts[49] * 1000, 2), "p99_ms": round(cuts[98] * 1000, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picks", type=int, default=2000)
    picks = parser.parse_args().picks
    pipe, far_pipe = multiprocessing.Pipe()
    multiprocessing.Process(target=far_end, args=(far_pipe,), daemon=True).start()
    arm_port, bare_port = pipe.recv()

    syncs_s: list[float] = []
    real_sync = os.fsync

    def timed_sync(file: int) -> None:
        started_s = time.monotonic()
        real_sync(file)
        syncs_s[-1] += time.monotonic() - started_s

    first_write_s: dict[int, float] = {}
    real_write = serial.Serial.write

    def timed_write(port: serial.Serial, data: bytes) -> int | None:
        if data[3] == Type.PICK:  # COBS leaves the type in its place
            first_write_s.setdefault(len(syncs_s) - 1, time.monotonic())
        return real_write(port, data)

    submitted_s, written_s = [], []
    with tempfile.TemporaryDirectory() as folder, serial.Serial(bare_port) as bare:
        settings = ArmSettings(port=arm_port, journal=Path(folder) / "journal")
        arm = open_arm(settings, unit="px", may_move=False)
        os.fsync, serial.Serial.write = timed_sync, timed_write
        for fruit in range(picks):
            arm.wait(10)
            syncs_s.append(0.0)
            submitted_s.append(time.monotonic())
            arm.submit(Pick(fruit, "ripe", (0, 0, 0), "px", time.monotonic() + 5))
            perceive(busy=fruit % 2 == 1)
            arm.wait(10)
            written_s.append(time.monotonic())
            bare.write(BARE)
            perceive(busy=fruit % 2 == 1)
        arm.close()
    pipe.send("finished")
    picks_s, bare_s = pipe.recv()

    report = {"sync": percentiles_ms(syncs_s), "load": round(os.getloadavg()[0], 1)}
    for first, perception in enumerate(("idle", "busy")):
        fruits = range(first, picks, 2)
        for place, times_s in (("at_write", first_write_s), ("at_far_end", picks_s)):
            less_sync_s = [times_s[n] - submitted_s[n] - syncs_s[n] for n in fruits]
            report[f"{perception}_{place}"] = percentiles_ms(less_sync_s)
        report[f"{perception}_bare_write"] = percentiles_ms(
            [bare_s[n] - written_s[n] for n in fruits]
        )
    print(json.dumps(report))


if __name__ == "__main__":
    main()
