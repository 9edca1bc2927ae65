"""Which fruit goes next, and to which arm. Pure: it is handed fruit, time and results.

A fruit worth picking still waits while it is out of reach, its position is stale or too uncertain,
the platform moves, a lower fruit of its cluster hangs on, or no arm is free to go there.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ripeline.edge.geometry.motion import MOVING_MM_PER_S, Aim, Platform
from ripeline.edge.picking.arm_coordination import ArmCoordinator
from ripeline.edge.picking.target import Action, Target
from ripeline.edge.rig.geometry_tables import ApproachTable, GeometryTable, MotionTable
from ripeline.edge.rig.tables import ArmTable
from ripeline.firmware_bridge.arm import Pick

# The default tolerance, in fruit sizes. A gripper forgives more along its way in than across it.
_ACROSS_SIZES, _ALONG_SIZES = 1 / 3, 0.55
_MISS_SIGMAS = 2.5  # about one pick in a hundred misses its range by more
_NEIGHBOUR_MEMORY_S = 1.5  # a neighbour is still there in a frame that misses it
# A lower fruit that cannot go, or is undecided, holds its cluster up no longer than this.
_CLUSTER_PATIENCE_S = 1.5
_LONGEST_PICK_S = 20  # an arm that is away for longer is not waited for
_LOWER_FIRST = "a lower fruit of its cluster goes first"
_NO_ARM = "no arm that reaches it is free"
_TOO_NEAR = "another arm is too near"
_MOVING = "the platform is moving, and the rig does not give the arm's timing"
_OUT_OF_REACH = "it is out of reach"
_UNSURE = "its position is less sure than the gripper's tolerance"
_BY_NEIGHBOUR = "its range is too unsure beside a fruit that must be left"
_UNSTEADY = "the platform's motion is too unsteady to aim"

Reach = tuple[int, int]  # a fruit's number and an arm's index


@dataclass(frozen=True)
class SchedulerConfig:
    geometry: GeometryTable | None = None
    arms: Sequence[ArmTable] = (ArmTable(),)
    max_age_s: float = 2.0
    motion: MotionTable = field(default_factory=MotionTable)
    live: bool = False  # whether the world moves on while the arm is on its way
    tolerance_mm: float | None = None
    approach: ApproachTable = field(default_factory=ApproachTable)
    apart_mm: float = 100
    cluster_mm: float = 0
    # Picks of earlier runs, each in its own arm's frame, on whose path an arm may still stand.
    astray: Sequence[Pick] = ()

    @property
    def unit(self) -> Literal["mm", "px"]:
        return "mm" if self.geometry else "px"

    @property
    def needs_rest(self) -> bool:
        return self.live and not self.motion.has_arm_timing


class Scheduler:
    def __init__(self, config: SchedulerConfig) -> None:
        self._config = config
        self.in_mm = config.geometry is not None
        self.platform = Platform(config.motion)
        self.coordinator = ArmCoordinator(config.arms, config.approach, config.apart_mm)
        self.coordinator.start_from([self.in_rig(pick) for pick in config.astray])
        self.queue: list[Target] = []  # the next to go is last
        self.waits_for: dict[int, str] = {}  # by number, for the newest frame's wanted fruit
        self._in_view: Sequence[Target] = ()
        self._in_hand: dict[int, Target] = {}  # by arm, until it is ready again
        self._takers: dict[Target, list[int]] = {}  # the arms that could take each queued fruit
        self._due_since_s: dict[int, float] = {}  # by number: when it could first have gone
        self._crowded_at_s: dict[int, float] = {}  # by number: when a neighbour was too near
        self._offered: set[Reach] = set()
        self._ready_at_s: dict[int, float] = {}  # by arm
        self._seen_at_s = -math.inf
        self._has_odometry = True

    def line_up(
        self, wanted: Sequence[Target], in_view: Sequence[Target], time_s: float, has_odometry: bool
    ) -> None:
        """Takes only the newest frame's fruit, so a position always comes from a fresh frame."""
        self._seen_at_s, self._in_view, self._has_odometry = time_s, in_view, has_odometry
        self._takers, self.waits_for = {}, {}
        for target in reversed(wanted):
            aims, self.waits_for[target.number] = self._aims(target, time_s, ())
            if aims:
                self._takers[target] = list(aims)
                self._due_since_s.setdefault(target.number, time_s)
        # An arm first clears what only it can reach, which keeps it away from its neighbours.
        self.queue = sorted(self._takers, key=lambda target: -len(self._takers[target]))
        if self.queue and self._config.geometry:
            velocity, _ = self.platform.velocity(self.queue[0].seen.position_mm)
            if np.linalg.norm(velocity) > MOVING_MM_PER_S:  # those about to pass go first
                self.queue.sort(key=lambda target: math.fsum(velocity * target.position))

    def drop(self, target: Target) -> None:
        """It is no longer wanted."""
        self.queue.remove(target)
        self.waits_for.pop(target.number, None)

    def forget(self, number: int) -> None:
        self._due_since_s.pop(number, None)
        self._crowded_at_s.pop(number, None)
        self._offered -= {(number, arm) for arm in range(len(self._config.arms))}

    def aims(self, now_s: float) -> dict[Reach, tuple[float, float, float]]:
        """Where each arm would be sent for each queued fruit, in the rig's frame."""
        return {
            (target.number, arm): aim.position_mm
            for target in self.queue
            for arm, aim in self._aims(target, now_s, ())[0].items()
        }

    def worth_stopping(self) -> dict[Reach, tuple[float, float, float]]:
        """The wanted fruit that each arm could take if the platform stood still, and where."""
        reasons = "", _LOWER_FIRST, _NO_ARM, _TOO_NEAR, _MOVING, _UNSTEADY
        return {
            (target.number, arm): target.position
            for target in self._in_view
            if self.waits_for.get(target.number) in reasons
            for arm in self.reaching(target)
            if self.coordinator.may_come_clear(arm, target.position, self._approach(target, arm))
        }

    def reaching(self, target: Target) -> list[int]:
        """The arms whose workspace holds the fruit now."""
        mounts = self.coordinator.stations
        return [i for i, one in enumerate(mounts) if not self.in_mm or one.reaches(target.position)]

    def next_pick(
        self, now_s: float, ready: Sequence[int], unreachable: Collection[Reach]
    ) -> tuple[Target, Pick] | None:
        """The pick has no label yet. `unreachable` is what the arms' own kinematics refuse."""
        self.coordinator.note_ready(ready)
        self._ready_at_s.update(dict.fromkeys(ready, now_s))
        self._in_hand = {arm: target for arm, target in self._in_hand.items() if arm not in ready}
        if now_s >= self._seen_at_s + self._config.max_age_s:
            self.waits_for.update((target.number, "its position is stale") for target in self.queue)
            self.queue.clear()
        for target in self.queue[::-1]:
            aims, self.waits_for[target.number] = self._aims(target, now_s, unreachable)
            if not aims:
                self.queue.remove(target)
                continue
            arm, self.waits_for[target.number] = self._choose_arm(target, aims, ready, now_s)
            if arm is not None:
                self.drop(target)
                self._in_hand[arm] = target
                self._offered.add((target.number, arm))
                return target, self.coordinator.send(self._pick(target, arm, aims[arm], now_s))
        return None

    def in_rig(self, pick: Pick) -> Pick:
        # A replay may be given a rig with fewer arms.
        pick = replace(pick, arm=min(pick.arm, len(self.coordinator.stations) - 1))
        return pick if pick.unit == "px" else self.coordinator.stations[pick.arm].pick_in_rig(pick)

    def _pick(self, target: Target, arm: int, aim: Aim, now_s: float) -> Pick:
        config, seen = self._config, target.seen
        expires_at_s = self._seen_at_s + config.max_age_s
        pick = Pick(
            target.number, "", aim.position_mm, config.unit, expires_at_s, arm, self._seen_at_s
        )
        if not config.geometry:
            return pick
        if aim.speed_mm_per_s > MOVING_MM_PER_S:  # a later start would use up the tolerance
            tolerance_mm = config.tolerance_mm or _ACROSS_SIZES * seen.diameter_mm
            slack_mm = tolerance_mm * math.sqrt(1 - self._share_of_tolerance(target, aim) ** 2)
            expires_at_s = min(expires_at_s, now_s + slack_mm / aim.speed_mm_per_s)
        error_mm = math.hypot(seen.across_mm, seen.along_mm, aim.error_mm, config.geometry.error_mm)
        return replace(
            pick,
            expires_at_s=expires_at_s,
            diameter_mm=target.diameter_mm and round(target.diameter_mm, 2),
            error_mm=round(error_mm, 2),
            approach=self._approach(target, arm),
        )

    def _approach(self, target: Target, arm: int) -> tuple[float, float, float]:
        """Where the rig states no direction, the gripper is taken to come from the camera."""
        if target.approach and self._steers(target, arm):
            return target.approach
        fixed = self.coordinator.stations[arm].fixed_approach
        return target.sight if fixed is None else tuple(fixed.tolist())

    def _steers(self, target: Target, arm: int) -> bool:
        mount = self.coordinator.stations[arm]
        return bool(target.approach and mount.can_follow(target.position, target.approach))

    def _aims(
        self, target: Target, now_s: float, unreachable: Collection[Reach]
    ) -> tuple[dict[int, Aim], str]:
        """By arm, for those that could take it. If there is none, the reason."""
        config = self._config
        if not config.geometry:
            return {0: Aim(target.position, 0, 0)}, ""
        if config.motion.source == "odometry" and not self._has_odometry:
            return {}, "the controller reports no odometry"
        aims = {}
        for arm, mount in enumerate(self.coordinator.stations):
            aim = self.platform.aim(target.seen.position_mm, now_s, mount.rest_mm)
            if mount.reaches(aim.position_mm) and (target.number, arm) not in unreachable:
                aims[arm] = aim
        if not aims:
            return {}, _OUT_OF_REACH
        aims = {
            arm: aim
            for arm, aim in aims.items()
            if not target.blocked_by(self._steers(target, arm))
        }
        if not aims:
            return (
                {},
                f"its approach crosses a {target.blocked_by(False) or target.blocked_by(True)}",
            )
        if self._share_of_tolerance(target, Aim(target.position, 0, 0)) > 1:
            return {}, _UNSURE
        if config.needs_rest and not self.platform.at_rest:
            return {}, _MOVING
        aims = {arm: aim for arm, aim in aims.items() if self._share_of_tolerance(target, aim) <= 1}
        return aims, "" if aims else _UNSTEADY

    def _share_of_tolerance(self, target: Target, aim: Aim) -> float:
        config, seen = self._config, target.seen
        assert config.geometry
        across_mm = math.hypot(seen.across_mm, aim.error_mm, config.geometry.error_mm)
        return math.hypot(
            across_mm / (config.tolerance_mm or _ACROSS_SIZES * seen.diameter_mm),
            seen.along_mm / (config.tolerance_mm or _ALONG_SIZES * seen.diameter_mm),
        )

    def _choose_arm(
        self, target: Target, aims: dict[int, Aim], ready: Sequence[int], now_s: float
    ) -> tuple[int | None, str]:
        free = [arm for arm in ready if arm in aims]
        if not free:
            return None, _NO_ARM
        if not self._config.geometry:
            return free[0], ""
        if self._may_hit_neighbour(target):
            self._crowded_at_s[target.number] = now_s
        if now_s - self._crowded_at_s.get(target.number, -math.inf) < _NEIGHBOUR_MEMORY_S:
            return None, _BY_NEIGHBOUR
        if self._has_lower_neighbour(target, now_s):
            return None, _LOWER_FIRST
        clear = [
            arm
            for arm in free
            if self.coordinator.is_clear(arm, aims[arm].position_mm, self._approach(target, arm))
        ]
        if not clear:
            return None, _TOO_NEAR
        clear = [arm for arm in clear if (target.number, arm) not in self._offered] or clear
        rests_mm = [mount.rest_mm for mount in self.coordinator.stations]
        return min(clear, key=lambda arm: math.dist(rests_mm[arm], aims[arm].position_mm)), ""

    def _may_hit_neighbour(self, target: Target) -> bool:
        """Whether an error in range could put the grip nearer a tried or unripe fruit."""
        miss_mm = _MISS_SIGMAS * target.seen.along_mm
        if miss_mm < target.seen.diameter_mm / 2:
            return False
        for other in self._in_view:
            left = other.status.sent or other.status.decision.action is Action.LEAVE
            if other is target or not (left and other.seen.confirmed):
                continue
            apart_mm = np.subtract(target.position, other.position)
            doubt_mm = _MISS_SIGMAS * other.seen.along_mm
            along_mm = np.clip(apart_mm @ other.sight, -doubt_mm, doubt_mm)
            if math.dist(apart_mm, np.multiply(along_mm, other.sight)) < miss_mm:
                return True
        return False

    def _has_lower_neighbour(self, target: Target, now_s: float) -> bool:
        """The way to an upper fruit would knock a lower one off."""
        cluster_mm, here_mm = self._config.cluster_mm, target.map_mm
        patient = now_s - self._due_since_s.get(target.number, 0) < _CLUSTER_PATIENCE_S
        for other in (*self._in_view, *self._in_hand.values()) if cluster_mm else ():
            if other.map_mm[2] >= here_mm[2] or math.dist(here_mm, other.map_mm) > cluster_mm:
                continue
            status = other.status
            if status.sent and status.outcome is None:
                return True
            may_go = not status.sent and status.decision.action is not Action.LEAVE
            if may_go and (patient or self._will_go(other, now_s)):
                return True
        return False

    def _will_go(self, target: Target, now_s: float) -> bool:
        return target in self.queue and any(
            now_s - self._ready_at_s.get(arm, -math.inf) < _LONGEST_PICK_S
            for arm in self._takers[target]
        )
