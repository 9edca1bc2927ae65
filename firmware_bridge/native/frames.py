"""Frames on the wire: a zero, the COBS coding of a message and its CRC-32, and a zero."""

import zlib

MAX_FRAME_BYTES = 63  # what an AVR's receive ring holds
_MAX_CODED_BYTES = MAX_FRAME_BYTES - 2


def frame(message: bytes) -> bytes:
    runs = (message + _crc(message)).split(b"\0")
    return b"\0" + b"".join([bytes((len(run) + 1,)) + run for run in runs]) + b"\0"


class Deframer:
    """Finds the intact messages in a stream, however it is split or damaged."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, received: bytes) -> list[bytes]:
        *coded, partial = (self._partial + received).split(b"\0")
        self._partial = partial[: _MAX_CODED_BYTES + 1]  # enough to know that it is too long
        return [message for chunk in coded if chunk and (message := _decode(chunk))]


def _crc(message: bytes) -> bytes:
    return zlib.crc32(message).to_bytes(4, "little")


def _decode(coded: bytes) -> bytes | None:
    count = len(coded)
    if count > _MAX_CODED_BYTES:
        return None
    # Each code byte is the distance to the next, and stands where a zero was.
    plain = bytearray(coded)
    position = 0
    while position < count:
        plain[position] = 0
        position += coded[position]
    message = bytes(plain[1:-4])
    return message if position == count and plain[-4:] == _crc(message) else None
