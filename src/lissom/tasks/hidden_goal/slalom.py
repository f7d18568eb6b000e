"""Steer through three rows of posts to one of four exits."""

import math

import numpy as np
from PIL import ImageDraw

from lissom.tasks.hidden_goal.env import (
    CRASHED,
    FURNITURE,
    INK,
    SOLVED,
    WANTED,
    WRONG_GOAL,
    HiddenGoalEnv,
    Vector,
)

ROWS = np.array([0.15, 0.30, 0.45])
PITCH, POST, TOOL, FINISH = 0.12, 0.034, 0.01, 0.55

_STAGGER = np.array([0.0, 0.5, 0.0]) * PITCH  # Where each row has a post.
_SPACING, _WALL = 0.15, 0.3
_EARLY = 0.05  # How far short of a row the program turns towards the next.


class SlalomEnv(HiddenGoalEnv):
    """The scene is each row's sideways offset, and the goal the gap to take in each."""

    STEP = np.array([0.015, 0.015])
    WINDOW = (0.0, 0.28, 0.64)

    @staticmethod
    def skilled(pose: Vector, scene: Vector, goal: Vector) -> Vector:
        """Follow half a cosine from gap to gap, and slow down in each."""
        (x, y), gaps = pose, [scene[0], *(scene + goal), scene[2] + goal[2]]
        ahead = min(max(y + 0.008, 0) / _SPACING, 3.999)
        row, phase = int(ahead), math.pi * (ahead % 1)
        across = gaps[row + 1] - gaps[row]
        slope = across * math.pi * math.sin(phase) / (2 * _SPACING)
        line = gaps[row] + across * (1 - math.cos(phase)) / 2 - 0.008 * slope
        heading = math.atan(slope + (line - x) / 0.05)
        return (0.8 - 0.12 * math.cos(2 * phase)) * np.array([math.sin(heading), math.cos(heading)])

    @staticmethod
    def waypoint(pose: Vector, scene: Vector, goal: Vector) -> Vector:
        """The next gap, in a straight line."""
        row = int(np.searchsorted(ROWS, pose[1] + _EARLY))
        return np.array([(scene + goal)[min(row, 2)], _SPACING * (row + 1)])

    def _lay_out(self, rng: np.random.Generator) -> tuple[Vector, Vector, Vector]:
        scene = rng.uniform(-0.02, 0.02) + rng.uniform(-0.008, 0.008, 3)
        rights = rng.permutation(np.arange(3) < rng.integers(4))  # Each exit is as likely.
        pose = rng.uniform((-0.04, -0.01), (0.04, 0.01))
        return pose, scene, PITCH * np.cumsum(rights - 0.5)

    def _judge(self, before: Vector) -> str | None:
        x, y = self._pose
        aside = (x - self._scene - _STAGGER + PITCH / 2) % PITCH - PITCH / 2
        if abs(x) > _WALL or np.hypot(aside, y - ROWS).min() < POST + TOOL:
            return CRASHED
        if y < FINISH:
            return None
        return SOLVED if abs(x - self._scene[2] - self._goal[2]) < PITCH / 2 else WRONG_GOAL

    def _draw(self, draw: ImageDraw.ImageDraw, with_goal: bool) -> None:
        for first, y in zip(self._scene + _STAGGER, ROWS, strict=True):
            for x in first + PITCH * np.arange(-3, 4):
                draw.circle(self._pixels((x, y)), self._length(POST), FURNITURE)
        if with_goal:
            x = self._scene[2] + self._goal[2]
            draw.line(self._pixels([(x - PITCH / 2, FINISH), (x + PITCH / 2, FINISH)]), WANTED, 8)
        draw.circle(self._pixels(self._pose), self._length(TOOL), INK)
