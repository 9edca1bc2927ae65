"""`ripeline run`: putting a rig's parts together, and taking them down in a safe order."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

from ripeline.edge.files import refuse_if_input
from ripeline.edge.harvest import parts
from ripeline.edge.harvest.loop import Loop, Simulation, Summary
from ripeline.edge.harvest.memory import Memory
from ripeline.edge.harvest.observation import Observer
from ripeline.edge.harvest.picker import Picker
from ripeline.edge.harvest.watchdog import Watchdog
from ripeline.edge.harvest.witness import Witness
from ripeline.edge.perception.perceiver import Perceiver
from ripeline.edge.recording.recorder import Recorder
from ripeline.edge.recording.setup import Setup
from ripeline.edge.rig.tables import Rig
from ripeline.edge.sources.frame import Source
from ripeline.firmware_bridge.arm import Arm
from ripeline.firmware_bridge.connect import open_arm

log = logging.getLogger(__name__)


def run_rig(
    rig: Rig,
    allow_motion: bool = False,
    forget: bool = False,
    simulation: Simulation | None = None,
    *,
    source: Source | None = None,
    arm: Arm | None = None,
    witnesses: Sequence[Witness] = (),
) -> Summary:
    """Pick until the source ends or Ctrl-C is pressed. `forget` drops earlier runs' fruit.

    A `source` or an `arm` given here takes the place of the rig's. The arm is closed at the end.
    """
    with contextlib.ExitStack() as stack:
        if arm:
            stack.callback(arm.close)
        source = simulation or source or parts.make_source(rig)
        perceiver = parts.make_perceiver(rig)
        log.info("The detector runs on: %s.", rig.models.accelerator)
        policy = parts.make_policy(rig.policy, perceiver.card, source.sequence)
        if not policy.pick_ids:
            log.info("No --pick class is given, so fruit are only counted.")
        locator = parts.make_locator(rig)
        recorder = _open_recorder(rig, source, perceiver, stack)
        memory = None
        if arm is None and rig.arm.port:
            arm = open_arm(
                rig.arm,
                unit=parts.make_dispatch(rig).unit,
                may_move=source.live or allow_motion,
                tap=recorder.serial if recorder else None,
            )
            stack.callback(arm.close)
            if not simulation:  # each simulated world is new, so earlier runs say nothing of it
                memory = Memory.of_arm(rig.arm, rig.policy.remember_s, forget)
        earlier_unknown = arm.earlier_unknown if arm and not (forget or simulation) else ()
        if arm and simulation:
            arm = simulation.attach(arm)
        picker = Picker(policy, parts.make_dispatch(rig, earlier_unknown), not source.sequence)
        observer = Observer(perceiver, locator, source.sequence, memory.earlier if memory else ())
        witnesses = [Watchdog(), *witnesses]
        if recorder:
            recorder.begin(
                Setup.of(rig, perceiver.models, picker, source.sequence), perceiver.models
            )
            witnesses.append(recorder)
        if rig.view.on:
            witnesses.append(_open_view(rig, picker, source, arm, recorder, stack))
        return Loop(rig, source, observer, picker, arm, memory, simulation, witnesses).run()


def _open_recorder(
    rig: Rig, source: Source, perceiver: Perceiver, stack: contextlib.ExitStack
) -> Recorder | None:
    if rig.record.file is None:
        return None
    models = [Path(model.network.name) for model in perceiver.models.values()]
    refuse_if_input(rig.record.file, [*source.files.values(), *models])
    recorder = Recorder(rig.record.file, rig.record.max_mb, source.live)
    return stack.enter_context(contextlib.closing(recorder))


def _open_view(
    rig: Rig,
    picker: Picker,
    source: Source,
    arm: Arm | None,
    recorder: Recorder | None,
    stack: contextlib.ExitStack,
) -> Witness:
    from ripeline.edge.viewing.server import serving
    from ripeline.edge.viewing.state import LiveState

    def health() -> dict[str, str]:
        return {
            "Camera": getattr(source, "problem", "") or "working",
            "Arm": (arm.problem or ("ready" if arm.ready else "busy")) if arm else "none",
            "Recording": (recorder.problem or "on") if recorder else "off",
        }

    state = LiveState(picker, health)
    stack.enter_context(serving(state, rig.view))
    return state
