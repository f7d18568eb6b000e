"""Scripted demonstrators. Like people, they move in overlapping strokes that they aim loosely."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from lissom.tasks.franka import conveyor, stack
from lissom.tasks.franka.kinematics import (
    CLOSED,
    JOINTS,
    OPEN,
    Kinematics,
    Vector,
    orientation,
    yaw_of,
)
from lissom.tasks.franka.pour import PourEnv

Script = Iterator[None]
"""Yields once for each tick."""


class Expert:
    """Runs `_script`, which starts minimum-jerk strokes of a pose and works the gripper."""

    FPS = 10

    def __init__(self, seed: int) -> None:
        # The spawn key keeps this stream apart from that of the task with the same seed.
        self._random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[2]))
        self._pace = self._random.uniform(0.85, 1.15)
        self._strokes: list[tuple[Callable[[], Vector], int, float]] = []
        self._tick, self._width, self._running = 0, OPEN, self._script()

    def act(self, observation: Mapping[str, Vector]) -> Vector:
        self._seen = observation
        if not self._tick:
            self._start = self._pose()
        next(self._running, None)
        self._tick += 1
        pose = self._start
        for goal, began, ticks in self._strokes:
            time = min((self._tick - began) / ticks, 1)
            pose = pose + (goal() - pose) * time**3 * (10 - 15 * time + 6 * time**2)
        return np.append(self._command(pose), self._width).astype(np.float32)

    def _script(self) -> Script:
        raise NotImplementedError

    def _pose(self) -> Vector:
        return self._seen["robot"][:-1]

    def _command(self, pose: Vector) -> Vector:
        return pose

    def _stroke(self, goal: Vector | Callable[[], Vector], seconds: float, share: float) -> Script:
        """Start a stroke, and wait for that share of it. A goal that is a function may move."""
        ticks = seconds * self.FPS * self._pace
        self._strokes.append((goal if callable(goal) else lambda: goal, self._tick, ticks))
        yield from [None] * round(share * ticks)

    def _grip(self, width: float, seconds: float) -> Script:
        self._width = width
        yield from [None] * round(seconds * self.FPS)

    def _about(self, offset: ArrayLike, spread: ArrayLike) -> Vector:
        spread = np.array(spread)
        return np.add(offset, self._random.uniform(-spread, spread))


class PourExpert(Expert):
    """Its pose is that of the spout of a can in its hand: position, yaw and tilt."""

    FPS = PourEnv.FPS
    _SPOUT = np.array([0.09, 0.088])  # Ahead of the can's foot, and above it.
    _FROM_HANDLE = np.array([-0.153, 0, -0.018])  # To the spout, along the hand's axes.

    def _script(self) -> Script:
        x, y, _, heading, _ = self._seen["can"]
        ahead, height = self._SPOUT
        spout = x + ahead * math.cos(heading), y + ahead * math.sin(heading), height
        grasp = np.array([*spout, heading + math.pi / 2, 0])
        hover = grasp + self._about([0, 0, 0.11, 0, 0], [0.04, 0.04, 0.02, 0.1, 0])
        yield from self._stroke(hover, 1.3, 0.75)
        yield from self._stroke(
            grasp + self._about([0, 0, 0.045, 0, 0], [0.015] * 2 + [0] * 3), 0.8, 0.6
        )
        yield from self._stroke(grasp + self._about(0, [0.003, 0.004, 0.002, 0, 0]), 0.8, 1)
        yield from self._grip(CLOSED, 0.4)
        yield from self._stroke(
            grasp + self._about([0, 0, 0.14, 0, 0], [0.03] * 3 + [0, 0]), 0.9, 0.5
        )
        over = np.array([*self._seen["pot"], 0.13, 0, 0])
        near = over + self._about([0, 0.04, 0.08, 0, 0.1], [0.04, 0.04, 0.015, 0.1, 0.1])
        yield from self._stroke(near, 1.4, 0.7)
        yield from self._stroke(
            over + self._about([0, 0.01, 0.04, 0, 0.4], [0.01] * 3 + [0, 0]), 1.0, 0.6
        )
        yield from self._stroke(over + self._about([0, 0.01, 0, 0, 1.3], [0] * 4 + [0.08]), 1.8, 1)

    def _pose(self) -> Vector:
        self._kinematics = Kinematics()
        position, axes = self._kinematics.forward(self._seen["robot"][:JOINTS])
        return np.array([*position + axes @ self._FROM_HANDLE, yaw_of(axes), 0])

    def _command(self, pose: Vector) -> Vector:
        axes = orientation(*pose[3:])
        return self._kinematics.inverse(pose[:3] - axes @ self._FROM_HANDLE, axes)


class ConveyorExpert(Expert):
    _LAG = 2  # Ticks from a command to the arm's being there.

    def _script(self) -> Script:
        first = self._seen["block"]

        def block() -> Vector:
            """Where it will be, had it been left alone."""
            return first + velocity * (self._tick - 1 + self._LAG)

        velocity = np.zeros(4)
        hover = self._about([0, -0.02, 0.1, 0], [0.025, 0.035, 0.02, 0.15])
        yield from self._stroke(lambda: block() + hover, 1.5, 0.1)
        velocity[1] = (self._seen["block"] - first)[1] / self._tick
        yield from [None] * self._random.integers(7, 12)
        aim = self._about(0, [0.003, 0.004, 0.003, 0.03])
        yield from self._stroke(lambda: block() + aim, 1.1, 0.9)
        yield from self._grip(CLOSED, 0.3)
        lifted = block() + self._about([0, -0.06, 0.1, 0], [0.02, 0.02, 0.02, 0])
        yield from self._stroke(lifted, 0.8, 0.5)
        over = self._about([*conveyor.BIN, 0.11, 0], [0.02, 0.02, 0.015, 0.2])
        yield from self._stroke(over, 1.5, 1)
        yield from self._grip(OPEN, 0)


class StackExpert(Expert):
    def _script(self) -> Script:
        pile = self._about([*stack.TARGET, -stack.EDGE / 2, 0], [0.01, 0.01, 0, 0.2])
        up = np.array([0, 0, 1, 0])
        for name in self._random.permutation(stack.BLOCKS):
            block, clear = self._seen[name], max(pile[2] + 0.09, 0.11)
            loosely = [0.02, 0.02, 0.01, 0.1]
            yield from self._stroke(block + self._about(0.09 * up, loosely), 1.4, 0.75)
            yield from self._stroke(block + self._about(0, [0.003] * 4), 0.9, 1)
            yield from self._grip(CLOSED, 0.3)
            yield from self._stroke(block + self._about(clear * up, loosely), 0.8, 0.5)
            yield from self._stroke(pile + self._about(0.09 * up, loosely), 1.3, 0.85)
            place = pile + (stack.EDGE + 0.002) * up + self._seen["robot"][:4] - self._seen[name]
            yield from self._stroke(place, 0.9, 1.1)
            yield from self._grip(OPEN, 0.3)
            pile = self._seen[name]
            yield from self._stroke(
                place + self._about(0.07 * up, [0.005, 0.005, 0.01, 0]), 0.7, 0.6
            )
