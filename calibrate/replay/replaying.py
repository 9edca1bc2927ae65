"""`ripeline replay`: the recorded run beside the same run with something changed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ripeline.calibrate.replay.history import Change, Comparison
from ripeline.calibrate.replay.players import Player, perceiver_of, recorded_model
from ripeline.edge.errors import InputError
from ripeline.edge.models.card import Task
from ripeline.edge.models.loading import load_model
from ripeline.edge.models.model import Model
from ripeline.edge.recording.reader import Asked, Recording, Seen
from ripeline.edge.recording.setup import RecordedModel
from ripeline.edge.rig.reading import read_tables, rig_from
from ripeline.edge.rig.tables import Rig

log = logging.getLogger(__name__)

_TASKS: dict[str, Task] = {"detector": "detect", "classifier": "classify"}


@dataclass(frozen=True)
class Variation:
    detector: str | None = None
    classifier: str | None = None
    pick: Sequence[str] = ()
    rig: Path | None = None

    def __bool__(self) -> bool:
        return bool(self.detector or self.classifier or self.pick or self.rig)


@dataclass(frozen=True, eq=False)
class Replay:
    frames: int
    fruit: dict[str, int]  # by likeliest class, in the replay
    to_pick: tuple[int, int]  # fruit judged worth picking, before and after
    changes: list[Change]
    from_pictures: bool


def replay(recording: Recording, variation: Variation) -> Replay:
    recorded_rig = recording.setup.rig
    rig, models = _varied(recording, variation)
    from_pictures = bool(models) or _what_sees(rig) != _what_sees(recorded_rig)
    before = None
    if from_pictures:
        # The recorded models look at the pictures too, so that compression changes both sides.
        old = {role: recorded_model(recording, role) for role in _TASKS}
        before = Player(recording, recorded_rig, perceiver_of(recorded_rig, *old.values()))
        after = Player(recording, rig, perceiver_of(rig, *(old | models).values()))
    else:
        after = Player(recording, rig, None)
    comparison, frames, inexact = _play(recording, before, after)
    if from_pictures and not frames:
        raise InputError(f"{recording.path} holds no pictures, so only the policy can be changed.")
    changes = comparison.changes()
    if not variation:  # then any difference at all is one, even if the verdict stands
        changes = [
            Change(comparison.before.get(n), comparison.after.get(n)) for n in sorted(inexact)
        ]
    tally = after.picker.tally()
    was, now = (
        sum(s.to_pick for s in side.values()) for side in (comparison.before, comparison.after)
    )
    fruit = {name: tally.fruit[name] for name in after.picker.policy.classes}
    return Replay(frames, fruit, (was, now), changes, from_pictures)


def _play(
    recording: Recording, before: Player | None, after: Player
) -> tuple[Comparison, int, set[int]]:
    """With no `before`, the recorded decisions stand for it.

    Also returns the frames played, and the fruit about which anything differs.
    """
    players = [player for player in (before, after) if player]
    comparison, played, inexact = Comparison(), 0, set[int]()
    frame = -1
    with tqdm(desc="Replaying", unit="frame", disable=None, leave=False) as progress:
        for event in recording.events():
            if isinstance(event, Seen):
                frame += 1
                if before and not event.has_frame:
                    continue
                old, new = before.see(event) if before else event.decisions, after.see(event)
                comparison.add(frame, event.has_frame, old, new)
                if old != new:
                    inexact |= {
                        case["fruit"] for case in old + new if (case in old) != (case in new)
                    }
                played += 1
                progress.update()
            elif isinstance(event, Asked):
                pick = [player.ask(event.now_s, event.pick) for player in players][-1]
                if pick != event.pick:
                    inexact |= {one.fruit for one in (pick, event.pick) if one}
            else:
                for player in players:
                    player.hear(event)
    if played <= frame:
        log.warning(
            "%d frames were recorded without a picture, and are left out.", frame + 1 - played
        )
    return comparison, played, inexact


def _varied(recording: Recording, variation: Variation) -> tuple[Rig, dict[str, Model | None]]:
    """The rig to try, and those of its models that are not the recorded ones."""
    setup = recording.setup
    tables = setup.rig.model_dump(mode="json")
    named = {"detector": variation.detector, "classifier": variation.classifier}
    models: dict[str, Model | None] = {}
    if variation.rig:
        given = read_tables(variation.rig)
        rig = rig_from(given, path=variation.rig)
        named = {role: name or getattr(rig.models, role) for role, name in named.items()}
        if rig.models.detector and not named["classifier"] and "classifier" in setup.models:
            models["classifier"] = None
        # What to pick is often an option of `run`, and so absent from the rig file.
        tables = given | {"policy": {"pick": tables["policy"]["pick"]} | given.get("policy", {})}
    for role, name in named.items():
        if name:
            model, recorded = load_model(name, _TASKS[role]), setup.models.get(role)
            fresh = RecordedModel.of(model)
            if not recorded or (fresh.sha256, fresh.card) != (recorded.sha256, recorded.card):
                models[role] = model
    return rig_from(tables, {"policy.pick": list(variation.pick) or None}, variation.rig), models


def _what_sees(rig: Rig) -> tuple[Any, ...]:
    """All of a rig, besides its models, that goes into an observation."""
    return rig.camera.fruit_px, rig.models.min_score, rig.geometry, rig.lens, rig.stereo, rig.colour
