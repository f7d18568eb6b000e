"""Insert a plug into one of a power strip's three sockets."""

import math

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

PITCH, CLEARANCE, TWIST, DEPTH = 0.04, 0.002, math.radians(4), 0.015
SOCKETS = (-PITCH, 0.0, PITCH)

_PLUG = 0.008, 0.005  # Half of each side.
_ROUNDED = 0.005  # The program's idea of where a socket is.


def socket(scene: Vector, along: float) -> Vector:
    return scene[:2] + along * np.array([math.cos(scene[2]), math.sin(scene[2])])


class ChargerEnv(HiddenGoalEnv):
    """The pose is x, y, z and yaw. The scene is the strip's x, y and yaw.

    The goal is the socket's place along the strip.
    """

    STEP = np.array([0.004, 0.004, 0.003, 0.04])
    WINDOW = (0.0, 0.0, 0.2)

    @staticmethod
    def skilled(pose: Vector, scene: Vector, goal: Vector) -> Vector:
        """Sink along a funnel, which reaches the strip only once the plug is lined up."""
        gap, twist = socket(scene, goal[0]) - pose[:2], scene[2:] - pose[3:]
        astray = math.hypot(*(gap / CLEARANCE), twist[0] / TWIST)
        floor = 0.03 - 0.06 / (1 + astray**2)
        pace = 0.4 + 0.5 * math.tanh(max(pose[2], 0) / 0.03)
        down = approach(np.array([floor - pose[2] - 0.01]), 70, pace)
        return np.concatenate([approach(gap, 55, 0.9), down, approach(twist, 4, 0.9)])

    @staticmethod
    def waypoint(pose: Vector, scene: Vector, goal: Vector) -> Vector:
        """Across, then down, to a rounded position."""
        place = _ROUNDED * np.round(socket(scene, goal[0]) / _ROUNDED)
        above = pose[2] < 0 or math.dist(place, pose[:2]) < 0.004
        return np.array([*place, -2 * DEPTH if above else 0.03, scene[2]])

    def _lay_out(self, rng: np.random.Generator) -> tuple[Vector, Vector, Vector]:
        pose = rng.uniform((-0.06, -0.05, 0.06, -0.4), (0.06, 0.05, 0.08, 0.4))
        scene = rng.uniform((-0.015, -0.015, -0.25), (0.015, 0.015, 0.25))
        return pose, scene, rng.choice(SOCKETS, 1)

    def _judge(self, before: Vector) -> str | None:
        if self._pose[2] >= 0:
            return None
        entry = before if before[2] < 0 else crossing(before, self._pose)
        along = min(SOCKETS, key=lambda along: math.dist(socket(self._scene, along), entry[:2]))
        off = math.dist(socket(self._scene, along), entry[:2])
        if off > CLEARANCE or abs(entry[3] - self._scene[2]) > TWIST:
            return CRASHED
        if along != self._goal[0]:
            return WRONG_GOAL
        self._pose[[0, 1, 3]] = entry[[0, 1, 3]]  # The socket guides it.
        return SOLVED if self._pose[2] < -DEPTH else None

    def _draw(self, draw: ImageDraw.ImageDraw, with_goal: bool) -> None:
        scene, (x, y, z, yaw) = self._scene, self._pose
        draw.polygon(self._pixels(rectangle(scene[:2], (1.5 * PITCH, 0.02), scene[2])), FURNITURE)
        for along in SOCKETS:
            half = _PLUG[0] + CLEARANCE, _PLUG[1] + CLEARANCE
            colour = WANTED if with_goal and along == self._goal[0] else OPENING
            draw.polygon(self._pixels(rectangle(socket(scene, along), half, scene[2])), colour)
        plug = self._pixels(rectangle((x, y), _PLUG, yaw))
        draw.polygon(plug, INK if z < 0 else None, INK, 2)
        draw.circle(self._pixels((x, y)), 2 + self._length(max(z, 0)) / 2, outline=INK)
