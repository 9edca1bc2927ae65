"""Fruit detection and maturity models on harvest robots and UAV images.

The public names load on first use, which keeps the command's start quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ripeline.edge.detections import Detections as Detections
    from ripeline.edge.errors import InputError as InputError
    from ripeline.edge.harvest.witness import Witness as Witness
    from ripeline.edge.perception.perceiver import Perceiver as Perceiver
    from ripeline.edge.rig.reading import load_rig as load_rig
    from ripeline.edge.running import run_rig as run_rig
    from ripeline.edge.sources.frame import Frame as Frame
    from ripeline.edge.sources.frame import Source as Source
    from ripeline.edge.sources.opening import open_source as open_source
    from ripeline.firmware_bridge.arm import Arm as Arm
    from ripeline.firmware_bridge.arm import Outcome as Outcome
    from ripeline.firmware_bridge.arm import Pick as Pick
    from ripeline.firmware_bridge.arm import PickResult as PickResult

_HOMES = {
    "Detections": "edge.detections",
    "InputError": "edge.errors",
    "Witness": "edge.harvest.witness",
    "Perceiver": "edge.perception.perceiver",
    "load_rig": "edge.rig.reading",
    "run_rig": "edge.running",
    "Frame": "edge.sources.frame",
    "Source": "edge.sources.frame",
    "open_source": "edge.sources.opening",
    **dict.fromkeys(("Arm", "Outcome", "Pick", "PickResult"), "firmware_bridge.arm"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
