"""The fastest right way to run a TFLite file on this CPU, by what the file's card allows."""

import json
from contextlib import suppress
from typing import Any

from ripeline.edge.models.card_store import CARD_NAME
from ripeline.edge.models.runtimes import CPU, Runtime, litert, without_vnni


def fastest_form(whole: litert.Session, content: bytes, threads: int) -> Runtime:
    is_measured = _card_says(whole, "measured", "conversion", "narrow_weights") is True
    narrows = is_measured and without_vnni.lacks_vnni()

    def narrow(part: bytes) -> litert.Session | None:
        return without_vnni.narrow_session(part, threads) if narrows else None

    def open_trunk(trunk: bytes) -> litert.Session:
        return narrow(trunk) or litert.Session(trunk, threads, CPU)

    if _card_says(whole, "head", "decoder") == "yolo-maps":
        with suppress(ModuleNotFoundError):  # tflite-runtime has no schema to read a graph with
            from ripeline.edge.models.runtimes.sparse_boxes import with_sparse_boxes

            if sparse := with_sparse_boxes(whole, content, threads, open_trunk):
                return sparse
    return narrow(content) or whole


def _card_says(session: litert.Session, *keys: str) -> Any:
    try:
        value = json.loads(session.metadata[CARD_NAME])
        for key in keys:
            value = value[key]
    except (ValueError, LookupError, TypeError):  # loading reports a bad card
        return None
    return value
