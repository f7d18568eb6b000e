"""Press a code of three keys on a pad of nine."""

import math
from itertools import product

import numpy as np
from PIL import ImageDraw

from lissom.tasks.hidden_goal.env import (
    CRASHED,
    FURNITURE,
    INK,
    OPENING,
    SOLVED,
    WANTED,
    WRONG_GOAL,
    HiddenGoalEnv,
    Vector,
    approach,
    crossing,
    rectangle,
)

PITCH, KEY, HOVER, CODE = 0.05, 0.016, 0.03, 3
KEYS = PITCH * np.array(list(product((-1.0, 0.0, 1.0), repeat=2)))

_RELEASE = 0.005  # The height at which a key comes back up.
_UNLOCKING = 12  # Ticks from the last key to success, in which no other may be pressed.
_ROUNDED = 0.02  # The program's idea of where a key is.


class KeypadEnv(HiddenGoalEnv):
    """The scene is the pad's middle and the share of the code that has been typed.

    The goal is the place on the pad of the next key, and of the one after it.
    """

    STEP = np.array([0.012, 0.012, 0.008])
    WINDOW = (0.0, 0.0, 0.26)

    @staticmethod
    def skilled(pose: Vector, scene: Vector, goal: Vector) -> Vector:
        """Rise, travel, and sink as the key comes near."""
        if scene[2] == 1:
            return np.array([0, 0, 0.4])
        gap = scene[:2] + goal[:2] - pose[:2]
        height = HOVER - 1.4 * HOVER * math.exp(-(gap @ gap) / 0.012**2)
        risen = 1 - 0.7 * math.exp(-((pose[2] / 0.01) ** 2))
        down = approach(np.array([height - pose[2]]), 30, 0.8)
        return np.concatenate([risen * approach(gap, 24, 0.9), down])

    @staticmethod
    def waypoint(pose: Vector, scene: Vector, goal: Vector) -> Vector:
        """Up, across and down, to a rounded position."""
        if scene[2] == 1:
            return np.array([*pose[:2], 2 * HOVER])
        key = _ROUNDED * np.round((scene[:2] + goal[:2]) / _ROUNDED)
        if math.dist(key, pose[:2]) < 0.007:
            return np.array([*key, -0.02])
        return np.array([*(key if pose[2] > HOVER / 3 else pose[:2]), HOVER + 0.005])

    def _lay_out(self, rng: np.random.Generator) -> tuple[Vector, Vector, Vector]:
        code = np.cumsum(rng.integers((0, 1, 1), len(KEYS))) % len(KEYS)  # No key twice in a row.
        self._code, self._typed, self._down = KEYS[[*code, code[-1], code[-1]]], 0, False
        self._waited = 0
        pose = rng.uniform((-0.08, -0.08, 0.03), (0.08, 0.08, 0.05))
        return pose, np.array([*rng.uniform(-0.02, 0.02, 2), 0]), self._code[:2].ravel()

    def _judge(self, before: Vector) -> str | None:
        self._waited += self._typed == CODE
        if self._pose[2] > 0:
            self._down &= self._pose[2] < _RELEASE
            return SOLVED if self._waited >= _UNLOCKING and not self._down else None
        touched = before if self._down else crossing(before, self._pose)
        self._pose, self._velocity[:] = np.array([*touched[:2], 0]), 0
        if self._down:
            return None
        under = abs(self._scene[:2] + KEYS - touched[:2]).max(1) < KEY / 2
        if not under.any():
            return CRASHED
        if self._typed == CODE or (KEYS[under] != self._code[self._typed]).any():
            return WRONG_GOAL
        self._typed, self._down = self._typed + 1, True
        self._scene[2], self._goal = self._typed / CODE, self._code[self._typed :][:2].ravel()
        return None

    def _draw(self, draw: ImageDraw.ImageDraw, with_goal: bool) -> None:
        middle = self._scene[:2]
        draw.polygon(self._pixels(rectangle(middle, (1.5 * PITCH, 1.5 * PITCH))), FURNITURE)
        for key in KEYS:
            wanted = with_goal and self._typed < CODE and (key == self._goal[:2]).all()
            outline = self._pixels(rectangle(middle + key, (KEY / 2, KEY / 2)))
            draw.polygon(outline, WANTED if wanted else OPENING)
        finger = self._pixels(self._pose[:2])
        draw.circle(finger, 3, INK)
        draw.circle(finger, 3 + self._length(self._pose[2]) / 2, outline=INK, width=2)
