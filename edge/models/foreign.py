"""Cards for files that other tools made, where the file's own metadata settles everything."""

import ast
from pathlib import Path

from ripeline.edge.errors import InputError
from ripeline.edge.models.card import Card, Head, InputSpec
from ripeline.edge.models.runtimes import Runtime
from ripeline.edge.names import ripeness_order


def foreign_card(path: Path, runtime: Runtime) -> Card | None:
    metadata = runtime.metadata
    if metadata.get("task") != "detect" or "names" not in metadata:
        return None
    try:
        classes = tuple(
            str(name) for _, name in sorted(ast.literal_eval(metadata["names"]).items())
        )
        height_px, width_px = ast.literal_eval(metadata["imgsz"])
        arguments = ast.literal_eval(metadata.get("args", "{}"))
    except (ValueError, SyntaxError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The metadata in {path} is damaged. Export it again.") from error
    final = metadata.get("end2end") == "True" or arguments.get("nms")
    return Card(
        task="detect",
        classes=classes,
        ripeness_order=ripeness_order(classes),
        input=InputSpec(
            name=runtime.inputs[0].name,
            width_px=width_px,
            height_px=height_px,
            layout="nchw",
            std=(255, 255, 255),
            resize="letterbox",
        ),
        head=Head(decoder="yolo-end-to-end" if final else "yolo"),
        provenance={key: metadata[key] for key in ("description", "license") if key in metadata},
    )
