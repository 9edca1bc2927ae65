"""`train segmenter`."""

from typing import Annotated

import typer

from ripeline.cli.output import JsonFlag, show
from ripeline.cli.train import (
    Credit,
    Data,
    Drop,
    Join,
    Minutes,
    NoNir,
    Out,
    Seed,
    Steps,
    Weights,
    label_rules,
    summary,
)
from ripeline.train.segmenter.options import SegmenterArch, SegmenterOptions


def segmenter(
    data: Data,
    out: Out,
    fruit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS",
            help="A class that is fruit; may be repeated. The rest are keep-out zones. "
            "[default: by their names]",
        ),
    ] = None,
    fruit_per_blob: Annotated[
        float | None,
        typer.Option(
            min=1, max=20, help="A fruit's width over its mask's. [default: 4 for a calyx, else 1]"
        ),
    ] = None,
    arch: Annotated[
        SegmenterArch, typer.Option(help="fcn-8s is on VGG-16, and wants a GPU.")
    ] = SegmenterOptions.arch,
    weights: Weights = None,
    minutes: Minutes = None,
    steps: Steps = None,
    scale: Annotated[
        float | None,
        typer.Option(min=0.01, max=4, help="Resize photos by this. [default: by fruit and wires]"),
    ] = None,
    drop: Drop = None,
    join: Join = None,
    credit: Credit = None,
    seed: Seed = 0,
    no_nir: NoNir = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a segmenter on masks or polygons, to find fruit and what the arm must keep out of."""
    from ripeline.train.segmenter.launch import train_segmenter

    names = tuple(name.strip() for text in fruit or () for name in text.split(",") if name.strip())
    labels = label_rules((), drop, join)
    options = SegmenterOptions(
        arch, weights, steps, scale, names, fruit_per_blob, labels, seed, not no_nir
    )
    result = train_segmenter(data, out, options, minutes, credit)
    by_class = ", ".join(f"{name} {iou:.1%}" for name, iou in result["val"]["iou_by_class"].items())
    text = f"Val IoU: {by_class}\n" + summary(result, data, {"ap50": "AP50", "ap": "AP"})
    show(result, text, as_json)
