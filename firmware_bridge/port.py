"""Opening a serial port, with errors that say what to do."""

import errno

import serial
from serial.tools import list_ports

from ripeline.firmware_bridge.errors import ArmError

READ_TIMEOUT_S = 0.05
WRITE_TIMEOUT_S = 1.0


def open_port(name: str, baud: int) -> serial.SerialBase:
    try:
        return serial.serial_for_url(
            name, baud, timeout=READ_TIMEOUT_S, write_timeout=WRITE_TIMEOUT_S, exclusive=True
        )
    except Exception as error:  # pyserial also lets ValueError, KeyError and termios.error out
        raise ArmError(_advice(name, baud, error)) from error


def read_some(port: serial.SerialBase) -> bytes:
    """What has arrived, after waiting at most `READ_TIMEOUT_S` for the first byte."""
    return port.read(max(1, port.in_waiting))  # type: ignore[attr-defined]


def no_answer_advice(name: str, baud: int, heard_bytes: bool) -> str:
    if heard_bytes:
        return (
            f"{name} answers, but not in the expected protocol. Check that the controller runs at "
            f"{baud} baud (`baud` under [arm]), and name its dialect if it is not running "
            f"ripeline's firmware: grbl:{name}, marlin:{name}, roarm:{name} or text:{name}."
        )
    return (
        f"Nothing answers on {name}. Check that the controller is powered, has its firmware and "
        f"runs at {baud} baud (`baud` under [arm]). A sketch that only listens is text:{name}."
    )


def _advice(name: str, baud: int, error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code == errno.EACCES:
        return (
            f"No permission to use {name}. Join the dialout group with "
            "`sudo usermod -aG dialout $USER`, then log in again."
        )
    if code in (errno.EAGAIN, errno.EBUSY):
        return f"{name} is in use by another run or program. Stop that one first."
    existing = ", ".join(sorted(port.device for port in list_ports.comports())) or "none"
    if code == errno.ENOENT:
        return f"There is no port {name}. Check the cable. Serial ports here: {existing}."
    return (
        f"Cannot open {name} as a serial port at {baud} baud: {error}. "
        f"Serial ports here: {existing}."
    )
