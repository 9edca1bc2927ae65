"""`run`: from frames to picks."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ripeline.cli.options import (
    AcceleratorOption,
    ClassifiersOption,
    DetectorOption,
    FruitPxOption,
    MinScoreOption,
    NirOption,
    PickOption,
)
from ripeline.cli.output import JsonFlag, counts, show


def run(
    rig: Annotated[Path | None, typer.Argument(help="A rig file. Options override it.")] = None,
    source: Annotated[
        str | None,
        typer.Option(
            help="A photo, folder, video, bag, recording, camera number or device, picamera, csi, "
            "realsense, rtsp:// address, ros:NAMESPACE, sim, sim:canopy or sim:pergola."
        ),
    ] = None,
    nir: NirOption = None,
    detector: DetectorOption = None,
    classifier: ClassifiersOption = None,
    pick: PickOption = None,
    arm: Annotated[
        str | None,
        typer.Option(help="sim, PORT, text:PORT, grbl:PORT, marlin:PORT, roarm:PORT or ros:NAME."),
    ] = None,
    sequence: Annotated[
        bool, typer.Option("--sequence", help="The folder's photos follow one another.")
    ] = False,
    every_frame: Annotated[
        bool, typer.Option("--every-frame", help="Detect in unchanged frames too.")
    ] = False,
    min_score: MinScoreOption = None,
    fruit_px: FruitPxOption = None,
    accelerator: AcceleratorOption = None,
    allow_motion: Annotated[
        bool, typer.Option("--allow-motion", help="Let a real arm move for a recorded source.")
    ] = False,
    forget: Annotated[
        bool, typer.Option("--forget", help="Try again the fruit that earlier runs tried.")
    ] = False,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE.mcap", help="Record the run, for `replay`.")
    ] = None,
    record_max_mb: Annotated[
        float | None, typer.Option(help="The recording's size cap. [default: 4096]")
    ] = None,
    no_pictures: Annotated[
        bool, typer.Option("--no-pictures", help="Keep pictures out of the recording.")
    ] = False,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write a row for each counted fruit.")
    ] = None,
    tracks: Annotated[
        Path | None,
        typer.Option(metavar="FILE.txt", help="Write each frame's boxes in MOTChallenge format."),
    ] = None,
    view: Annotated[bool, typer.Option("--view", help="Serve a live page.")] = False,
    view_host: Annotated[
        str | None, typer.Option(help="0.0.0.0 opens the page to the network, with a token.")
    ] = None,
    view_port: Annotated[int | None, typer.Option(help="[default: 8642, or a free one]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Track fruit, decide on each, and send each pick to the arm once."""
    from ripeline import line

    options = {
        "camera.source": source,
        "camera.nir": nir,
        "camera.sequence": sequence or None,
        "camera.every_frame": every_frame or None,
        "camera.fruit_px": fruit_px,
        "models.detector": detector,
        "models.classifier": classifier or None,
        "models.min_score": min_score,
        "models.accelerator": accelerator,
        "policy.pick": pick or None,
        "arm.port": arm,
        "record.file": record,
        "record.max_mb": record_max_mb,
        "record.pictures": False if no_pictures else None,
        "record.log": log,
        "record.tracks": tracks,
        "view.on": view or bool(view_host) or view_port is not None or None,
        "view.host": view_host,
        "view.port": view_port,
    }
    summary = line.run(rig, options=options, allow_motion=allow_motion, forget=forget)
    after_picks = {name.replace("_", " "): count for name, count in summary.after_picks.items()}
    lines = [
        f"Frames: {summary.frames}",
        f"Fruit:  {counts(summary.fruit)}",
        *(f"  {name}: {counts(by_class)}" for name, by_class in summary.traits.items()),
        *(f"  {count:4} {reason}" for reason, count in summary.reasons.items()),
        *(f"  {count:4} not sent: {reason}" for reason, count in summary.not_sent.items()),
        f"Picks:  {counts(summary.picks)}",
        *([f"After:  {counts(after_picks)}"] if any(after_picks.values()) else []),
        *(f"  Arm {number} stopped: {why}" for number, why in summary.stopped_arms.items()),
        *summary.errors,
    ]
    show(asdict(summary), "\n".join(lines), as_json)
    if summary.interrupted:
        raise typer.Exit(130)
    if summary.stopped_arms or summary.errors:
        raise typer.Exit(1)
