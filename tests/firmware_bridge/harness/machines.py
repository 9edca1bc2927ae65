"""Grbl, Marlin and a RoArm as their sources and manuals describe them, at the serial port."""

import json
import math
import re
from collections import deque

MOVE_MS = 400


class Machine:
    """Reads lines in turn. A handler is a generator, and blocks the next line while it runs."""

    banner = b""

    def __init__(self):
        self.heard = b""
        self.moves = []  # every target that it was sent to
        self.grips = []  # (closed, where the hand really was)
        self.position = self.target = (0.0, 0.0, 0.0)
        self.mute = False
        self._now_ms = self._arrives_ms = 0
        self._out = b""
        self.reboot()

    def reboot(self):
        self._partial, self._lines, self._handler = b"", deque(), None
        self.position = self.target = (0.0, 0.0, 0.0)
        self._out += self.banner

    @property
    def moving(self):
        return self.position != self.target

    def say(self, text):
        self._out += text.encode() + b"\r\n"

    def go(self, target):
        self.target, self._arrives_ms = tuple(target), self._now_ms + MOVE_MS
        self.moves.append(self.target)

    def step(self, received, now_ms):
        self._now_ms = now_ms
        self.heard += received
        if now_ms >= self._arrives_ms:
            self.position = self.target
        *lines, self._partial = (self._partial + self.real_time(received)).split(b"\n")
        self._lines += [line.decode() for line in lines]
        while self._handler or self._lines:
            self._handler = self._handler or self.handle(self._lines.popleft())
            if next(self._handler, "over") != "over":
                break
            self._handler = None
        out, self._out = self._out, b""
        return b"" if self.mute else out

    def real_time(self, received):
        return received

    def until_still(self):
        while self.moving:
            yield


def _xyz(line):
    return [float(re.search(rf"{axis}(-?[\d.]+)", line)[1]) for axis in "XYZ"]


class Grbl(Machine):
    banner = b"\r\nGrbl 1.1h ['$' for help]\r\n"

    def __init__(self, offset=(0, 0, 0), inches=False, locked=False):
        super().__init__()
        self.offset, self.scale, self.locked = offset, 25.4 if inches else 1, locked
        self.held_at_ms, self.reports, self.reset_in_motion = None, 0, False
        self.stall_mm = 0.0

    def real_time(self, received):
        for byte in received:
            if byte == ord("?"):
                self.report()
            elif byte == ord("!"):
                self.held_at_ms, self._arrives_ms = self._now_ms, math.inf
            elif byte == 0x18:
                self.reset_in_motion = self.moving and self.state != "Hold:0"
                self.held_at_ms = None
                self.reboot()
        return received.translate(None, b"?!\x18")

    @property
    def state(self):
        if self.held_at_ms is not None:
            return "Hold:0" if self._now_ms - self.held_at_ms > 300 else "Hold:1"
        return "Alarm" if self.locked else "Run" if self.moving else "Idle"

    def report(self):
        def text(point):
            return ",".join(f"{value / self.scale:.4f}" for value in point)

        machine = [at + by for at, by in zip(self.position, self.offset, strict=True)]
        offset = f"|WCO:{text(self.offset)}" if self.reports % 10 == 0 else ""
        self.reports += 1
        self.say(f"<{self.state}|MPos:{text(machine)}|FS:0,0{offset}>")

    def handle(self, line):
        if line == "$$":
            self.say(f"$13={int(self.scale != 1)}\r\n$130=200.000")
        elif line == "$H":
            self.locked, self.position, self.target = False, (0.0,) * 3, (0.0,) * 3
        elif self.locked and line[:1] in ("G", "M"):
            self.say("error:9")
            return
        elif line.startswith("G1 "):
            x, y, z = _xyz(line)
            self.go((x - self.stall_mm, y, z))
        elif line in ("G4 P0", "M8", "M9"):
            yield from self.until_still()
            if line != "G4 P0":
                self.grips.append((line == "M8", self.position))
        elif line not in ("", "$", "G90", "G21 G90 G94"):
            self.say("error:20")
            return
        self.say("ok")


class Marlin(Machine):
    banner = b"start\necho:Marlin 2.1.2\necho: Free Memory: 2679\n"

    def __init__(self, endstop_mm=1000.0):
        super().__init__()
        self.endstop_mm, self.last_line, self.damage_next_move = endstop_mm, 0, False

    def real_time(self, received):
        if received.startswith(b"M410"):
            self.target = self.position
        return received

    def handle(self, line):
        if self.damage_next_move and "G1 " in line:
            line = line.replace("X", "X9")
        if match := re.fullmatch(r"(N(\d+) (.*))\*(\d+)", line):
            checksum = 0
            for byte in match[1].encode():
                checksum ^= byte
            in_turn = "M110" in line or int(match[2]) == self.last_line + 1
            if checksum != int(match[4]) or not in_turn:
                self.say(f"Error:checksum mismatch, Last Line: {self.last_line}")
                self.say(f"Resend: {self.last_line + 1}\nok")
                return
            self.last_line, line = int(match[2]), match[3]
        word = line.split()[0]
        if word == "M115":
            self.say("FIRMWARE_NAME:Marlin 2.1.2 PROTOCOL_VERSION:1.0\nCap:EMERGENCY_PARSER:1")
        elif word == "G1":
            self.go(min(value, self.endstop_mm) for value in _xyz(line))
        elif word == "M400":
            self.say("echo:busy: processing")
            yield from self.until_still()
        elif word == "M114":
            self.say("X:{:.2f} Y:{:.2f} Z:{:.2f} E:0.00 Count X:0 Y:0 Z:0".format(*self.target))
        elif word in ("M106", "M107"):  # at once, whatever is queued
            self.grips.append((word == "M106", self.position))
        elif word not in ("M110", "M18", "G28", "G90", "M410"):
            self.say(f'echo:Unknown command: "{line}"')
        self.say("ok N5 P15 B3")


class RoArm(Machine):
    banner = b"rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)\r\n"
    REACH_MM = 519

    def __init__(self, m3=False):
        self.m3, self.gripper, self.commands = m3, 3.14, []
        super().__init__()

    def reboot(self):
        super().reboot()
        self.position = self.target = (310.0, 0.0, 235.0)
        self.echo_mode = 2 if self.m3 else 1

    def step(self, received, now_ms):
        if self.echo_mode == 2:
            self.feedback()
        return super().step(received, now_ms)

    def feedback(self):
        x, y, z = self.position
        pitch = {"tit": 0} if self.m3 else {}
        self.say(json.dumps({"T": 1051, "x": x + 1.2, "y": y, "z": z - 2} | pitch))

    def set_gripper(self, angle):
        if angle != self.gripper:
            self.gripper = angle
            self.grips.append((angle > 3, self.position))

    def handle(self, line):
        command = json.loads(line)
        self.commands.append(command)
        assert command.get("T", 0) not in (0, 210), "the arm went limp"
        if self.echo_mode == 1:
            self.say(line + "\r\n")
        if command["T"] == 605:
            self.echo_mode = command["cmd"]
        elif command["T"] == 104:
            assert command["spd"] > 0, "the firmware hangs"
            self.set_gripper(command["g" if self.m3 else "t"])
            target = [command[axis] for axis in "xyz"]
            share = min(1, self.REACH_MM / math.hypot(*target))
            self.go(value * share for value in target)
            while self._now_ms < self._arrives_ms - 150:  # the servos trail the last setpoint
                yield
        elif command["T"] == 105:
            self.feedback()
        elif command["T"] == 106:
            self.set_gripper(command["cmd"])
