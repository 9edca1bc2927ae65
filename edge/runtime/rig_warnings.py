"""What a rig asks for and does not get in this set-up. `run` and `doctor` both say it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from ripeline.edge.geometry.locator import Locator
from ripeline.edge.mapping.observation import Observation
from ripeline.edge.perception.perceiver import Perceiver
from ripeline.edge.picking.listener import Witness
from ripeline.edge.picking.reports import FruitReport
from ripeline.edge.rig.names import camera_module, is_camera, is_ros, is_simulated
from ripeline.edge.rig.tables import Rig
from ripeline.edge.sources.frame import Frame, Source
from ripeline.firmware_bridge.connect import DIALECTS, split_arm

log = logging.getLogger(__name__)

# Whether it holds, the reason, and the tables and keys that then have no effect.
_Rule = tuple[object, str, str]

_AT_REST = (
    "Picks are made only while the platform is at rest. To pick on the move or from a belt, give "
    "the arm's timing as `grip_after_s` under [motion]."
)
_SERIAL_KEYS = "arm.baud arm.journal arm.remember_unknown_s"
_MOTION_KEYS = " ".join(f"motion.{key}" for key in type(Rig().motion).model_fields)
_CORRIDOR_KEYS = "approach.radius_mm approach.cone_deg"
_STEREO_KEYS = "stereo.right_mm stereo.turn_deg stereo.nearest_mm"  # its lens also splits frames


@dataclass(frozen=True)
class RigInUse:
    rig: Rig
    source: Source
    perceiver: Perceiver
    locator: Locator
    python_arms: bool = False

    def warnings(self, frame: Frame) -> list[str]:
        """It takes a frame, because only that shows whether the source has depth."""
        given, warnings = _given_keys(self.rig), []
        for holds, reason, names in self._rules(frame):
            if holds and (unused := [name for name in names.split() if name in given]):
                given -= set(unused)
                listed = ", ".join(f"`{name}`" if "." in name else f"[{name}]" for name in unused)
                verb = "have" if len(unused) > 1 else "has"
                warnings.append(f"{listed} {verb} no effect, because {reason}.")
        rig, motion = self.rig, self.rig.motion
        may_move = self._is_live and rig.geometry and motion.source != "still"
        if may_move and self._dialects and not motion.has_arm_timing:
            warnings.append(_AT_REST)
        return warnings

    @property
    def _is_live(self) -> bool:
        return self.source.live or is_simulated(self.rig.camera.source)

    @property
    def _dialects(self) -> set[str]:
        if self.python_arms:
            return {"python"}
        return {split_arm(arm.port)[0] for arm in self.rig.every_arm if arm.port}

    def _rules(self, frame: Frame) -> Iterator[_Rule]:
        """A key is named once, with the first reason that holds."""
        rig = self.rig
        yield from self._geometry_rules(frame)
        yield from self._source_rules()
        yield from self._arm_rules()
        yield (
            not rig.models.detector,
            "there is no detector",
            "models.min_score models.accelerator models.threads_per_tile camera.fruit_px "
            "approach.keep_out",
        )
        yield (
            not rig.policy.pick,
            "no class is to be picked",
            "policy.threshold policy.looks policy.fruit_mm policy.tolerance_mm policy.attempts",
        )
        yield not rig.record.file, "there is no `record.file`", "record.max_mb record.pictures"
        yield not rig.view.on, "`view.on` is not set", "view.host view.port"
        yield not rig.publishes_to_ros, "nothing is published to ROS", "ros.namespace"

    def _geometry_rules(self, frame: Frame) -> Iterator[_Rule]:
        rig, geometry = self.rig, self.rig.geometry
        lens = "" if rig.lens is getattr(self.source, "lens", None) else "lens"
        if geometry is None:
            yield (
                True,
                "the rig has no [geometry]",
                f"{lens} {_STEREO_KEYS} {_MOTION_KEYS} approach.from_mm {_CORRIDOR_KEYS} "
                "policy.tolerance_mm crew.apart_mm crew.cluster_mm "
                "arm.workspace arm.base_mm arm.yaw_deg arm.rest_mm",
            )
            return
        range_from, detector = self.locator.range_source(frame), self.perceiver.detector
        plane = "geometry.plane_point_mm geometry.plane_normal geometry.plane_error_mm"
        yield range_from != "plane", f"distances come from {range_from}", plane
        yield range_from != "stereo", f"distances come from {range_from}", _STEREO_KEYS
        yield rig.lens, "the calibrated lens takes precedence", "geometry.fov_deg"
        yield (
            geometry.mount == "fixed",
            "the camera is not on the arm",
            "geometry.look_from_mm geometry.look_from_rpy_deg",
        )
        yield rig.approach.keep_out == (), "`keep_out = []` turns the check off", _CORRIDOR_KEYS
        yield (
            range_from not in ("depth", "stereo") and not (detector and detector.card.keep_out),
            "the gripper's way can be checked only with depth, stereo or a segmenter",
            _CORRIDOR_KEYS,
        )
        source = f"`motion.source` is {rig.motion.source}"
        yield rig.motion.source != "speed", source, "motion.speed_mm_per_s motion.speed_error"
        yield rig.motion.source == "still", source, "motion.grip_after_s motion.hand_mm_per_s"

    def _source_rules(self) -> Iterator[_Rule]:
        name = self.rig.camera.source or ""
        module = camera_module(name)[0]
        yield (
            not self.source.sequence,
            "each photo is a scene of its own; see `camera.sequence`",
            f"{_MOTION_KEYS} policy.looks policy.attempts policy.done_means_gone "
            "camera.every_frame",
        )
        yield (
            not is_camera(name),
            "the source is not a camera that ripeline opens",
            "camera.size_px camera.fps camera.lock camera.timeout_s camera.view camera.sensor "
            "camera.focus_mm",
        )
        yield not module, "the camera is not a picamera or csi", "camera.view"
        yield module != "csi", "the camera is not a csi", "camera.sensor"
        yield module != "picamera", "the camera is not a picamera", "camera.focus_mm"
        yield not (name and Path(name).is_dir()), "the source is not a folder", "camera.sequence"
        yield is_simulated(name), "a simulation skips no frames", "camera.every_frame"
        yield not name or is_simulated(name), "ripeline does not open this source", "camera.nir"
        yield (
            not (is_ros(name) or hasattr(self.source, "pose_frame") or self.rig.camera.nir),
            "the source is not a ROS camera or bag",
            "ros.colour ros.depth ros.camera_info ros.pose ros.gripper ros.arm_mm ros.arm_rpy_deg",
        )

    def _arm_rules(self) -> Iterator[_Rule]:
        arms, dialects = self.rig.every_arm, self._dialects
        others = " ".join(f"arm.{dialect}" for dialect in DIALECTS if dialect not in dialects)
        after_a_pick = "policy.attempts policy.done_means_gone"
        yield (
            not dialects,
            "there is no arm",
            f"{after_a_pick} policy.remember_s {_SERIAL_KEYS} {others}",
        )
        yield dialects == {"sim"}, "the arm is simulated", f"policy.remember_s {_SERIAL_KEYS}"
        yield self.python_arms, "the arm is given from Python", f"arm.port {_SERIAL_KEYS}"
        yield dialects == {"ros"}, "the arm is in ROS", "arm.baud"
        yield True, "no arm speaks that dialect", others
        yield "ros" not in dialects, "no arm is in ROS", "ros.arm_timeout_s ros.pick_timeout_s"
        yield (
            dialects == {"text"} and not any(arm.text.reply for arm in arms),
            "with no `reply` under [arm.text], no pick is known to have ended",
            after_a_pick,
        )
        yield len(arms) < 2, "there is only one arm", "crew.apart_mm"
        yield (
            all(arm.follows_approach is False for arm in arms),
            "no arm follows a chosen approach",
            "approach.cone_deg",
        )


class RigWarner(Witness):
    """Logs the warnings at the first frame, which is before any pick."""

    def __init__(self, in_use: RigInUse) -> None:
        self._in_use: RigInUse | None = in_use

    def saw(self, frame: Frame, observation: Observation, fruit: Sequence[FruitReport]) -> None:
        in_use, self._in_use = self._in_use, None
        for warning in in_use.warnings(frame) if in_use else ():
            log.warning("%s", warning)


def _given_keys(rig: Rig) -> set[str]:
    """The tables and keys that differ from their defaults. Those of [[arms]] count as [arm]'s."""
    tables = [*rig, *(("arm", arm) for arm in rig.arms)]
    return _changed(rig) | {
        f"{name}.{key}"
        for name, table in tables
        if isinstance(table, BaseModel)
        for key in _changed(table)
    }


def _changed(table: BaseModel) -> set[str]:
    return {key for key, value in table if not _is_default(value, table, key)}


def _is_default(value: object, table: BaseModel, key: str) -> bool:
    default = type(table).model_fields[key].default
    if isinstance(value, BaseModel) and isinstance(default, BaseModel):
        return value.model_dump() == default.model_dump()
    return bool(value == default)
