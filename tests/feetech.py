"""Six Feetech STS3215 servos behind a pseudo-terminal, for LeRobot's own SO-101 driver."""

import json
import os
import pty
import threading
import tty

import numpy as np
from arms import HOME, JOINTS

PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 1, 2, 3, 0x82, 0x83
MODEL, HIGHEST, TORQUE, GOAL, POSITION = 3, 11, 40, 42, 56
TOP = 4095


class Servos:
    """Each is at once where it was last sent. `goals` has every command, in LeRobot's units."""

    def __init__(self, calibration_folder):
        self.memory = {servo: bytearray(256) for servo in range(1, 7)}
        steps = np.append(HOME[:5] / 360 + 0.5, HOME[5] / 100) * TOP
        for memory, position in zip(self.memory.values(), steps, strict=True):
            for address, value in (MODEL, 777), (HIGHEST, TOP), (POSITION, round(position)):
                memory[address : address + 2] = value.to_bytes(2, "little")
        ranges = {"drive_mode": 0, "homing_offset": 0, "range_min": 0, "range_max": TOP}
        calibration = {joint: {"id": i} | ranges for i, joint in enumerate(JOINTS, 1)}
        (calibration_folder / "arm.json").write_text(json.dumps(calibration))
        self.goals, (self._line, terminal) = [], pty.openpty()
        tty.setraw(terminal)
        self.port = os.ttyname(terminal)
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def holding(self):
        return all(memory[TORQUE] for memory in self.memory.values())

    def _serve(self):
        line = os.fdopen(self._line, "rb")
        while line.read(2) == b"\xff\xff":
            servo, length = line.read(2)
            instruction, *given, _ = line.read(length)
            if instruction in (PING, READ, SYNC_READ):
                address, size = given[:2] or (0, 0)
                for asked in given[2:] or [servo]:
                    self._answer(asked, self.memory[asked][address : address + size])
            elif instruction == WRITE:
                self._write(servo, given[0], given[1:])
                self._answer(servo, b"")
            elif instruction == SYNC_WRITE:
                for asked, *data in np.reshape(given[2:], (-1, given[1] + 1)).tolist():
                    self._write(asked, given[0], data)
                if given[0] == GOAL:
                    steps = [
                        int.from_bytes(m[GOAL : GOAL + 2], "little") for m in self.memory.values()
                    ]
                    self.goals.append(
                        (np.array(steps) / TOP - ([0.5] * 5 + [0])) * ([360] * 5 + [100])
                    )

    def _write(self, servo, address, data):
        for place in (address, POSITION) if address == GOAL else (address,):
            self.memory[servo][place : place + len(data)] = data

    def _answer(self, servo, data):
        body = bytes([servo, len(data) + 2, 0, *data])
        os.write(self._line, b"\xff\xff" + body + bytes([~sum(body) & 255]))
