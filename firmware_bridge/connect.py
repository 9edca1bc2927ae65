"""From the rig's `[arm]` table to a working arm."""

import contextlib
from typing import Literal

from ripeline.firmware_bridge.arm import Arm
from ripeline.firmware_bridge.dialects.text import TextLink
from ripeline.firmware_bridge.errors import ArmError
from ripeline.firmware_bridge.journal import Journal, default_path, device_behind
from ripeline.firmware_bridge.serial_arm import SerialArm
from ripeline.firmware_bridge.settings import ArmSettings


def open_arm(settings: ArmSettings, *, unit: Literal["mm", "px"], may_move: bool) -> Arm:
    dialect, _, port = (settings.port or "").partition(":")
    if dialect != "text":
        raise ArmError("Name the arm as text:PORT.")
    with contextlib.ExitStack() as resources:
        path = settings.journal or default_path(port)
        journal = Journal(path, settings.remember_unknown_s, device_behind(port))
        resources.callback(journal.close)
        owned = contextlib.ExitStack()
        link = TextLink(settings.text)
        arm = SerialArm(link, port, settings.baud, journal, settings.workspace, owned)
        owned.push(resources.pop_all())
    try:
        arm.wait_for_start()
    except BaseException:
        arm.close()
        raise
    return arm
