"""From a rig to the parts of the line. A run and its replay build them the same way."""

from collections.abc import Sequence

from ripeline.edge.errors import InputError
from ripeline.edge.geometry.locator import Locator
from ripeline.edge.harvest.picker import Dispatch
from ripeline.edge.harvest.policy import Policy
from ripeline.edge.models.card import Card
from ripeline.edge.names import class_index
from ripeline.edge.perception.perceiver import Perceiver
from ripeline.edge.rig.tables import PolicyTable, Rig
from ripeline.edge.sources.frame import Source
from ripeline.edge.sources.opening import open_source
from ripeline.firmware_bridge.arm import Pick


def make_source(rig: Rig) -> Source:
    if rig.camera.source is None:
        raise InputError("Give a source, as --source or as `source` under [camera] in a rig file.")
    return open_source(rig.camera.source, rig.camera.sequence, rig.camera)


def make_perceiver(rig: Rig) -> Perceiver:
    if rig.models.detector is None:
        raise InputError(
            "Give a detector, as --detector or as `detector` under [models] in a rig file."
        )
    return Perceiver.load(
        rig.models.detector,
        rig.models.classifier,
        min_score=rig.models.min_score,
        fruit_px=rig.camera.fruit_px,
        accelerator=rig.models.accelerator,
        threads_per_tile=rig.models.threads_per_tile,
    )


def make_locator(rig: Rig) -> Locator | None:
    return Locator(rig.geometry, rig.lens, rig.stereo) if rig.geometry else None


def make_policy(table: PolicyTable, card: Card, sequence: bool) -> Policy:
    """`card` is that of the model which names the fruit."""
    pick_ids = tuple(sorted({class_index(name, card.classes) for name in table.pick}))
    threshold = table.threshold or card.thresholds.pick
    return Policy(card.classes, pick_ids, threshold, table.looks if sequence else 1)


def make_dispatch(rig: Rig, earlier_unknown: Sequence[Pick] = ()) -> Dispatch:
    return Dispatch(
        unit="mm" if rig.geometry else "px",
        workspace=rig.arm.workspace,
        max_age_s=rig.policy.max_age_s,
        earlier_unknown=earlier_unknown,
        motion=rig.motion,
        tolerance_mm=rig.policy.tolerance_mm,
    )
