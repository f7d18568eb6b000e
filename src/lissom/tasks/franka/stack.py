"""Stack three blocks on a target, in any order."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from lissom.tasks.franka.env import TopDownEnv
from lissom.tasks.franka.kinematics import Vector

BLOCKS = ("red", "green", "blue")
EDGE = 0.04
TARGET = np.array([0.5, 0.2])

_RANGE = np.array([[0.36, -0.26], [0.62, 0.02]])
_APART = 0.11  # Room for an open hand.
_ON_TARGET, _LEVEL, _AT_REST = 0.04, 0.005, 0.02
_STUCK_SECONDS = 5


class StackEnv(TopDownEnv):
    """A block is placed once it rests on the pile, at its level's height, and is let go.

    The score is the share of blocks placed at one time, and success is all three.
    """

    PROPS = "stack.xml"
    START = np.array([0.4, -0.1, 0.18]), np.array([0.56, 0.1, 0.3])

    def _arrange(self) -> None:
        spots = np.zeros((len(BLOCKS), 2))
        while any(math.dist(*pair) < _APART for pair in combinations(spots, 2)):
            spots = self.np_random.uniform(_RANGE[0], _RANGE[1], spots.shape)
        for block, spot in zip(BLOCKS, spots, strict=True):
            self._put(block, np.append(spot, EDGE / 2), self.np_random.uniform(-0.6, 0.6))
        self._most, self._held_ticks = 0, 0

    def _props(self) -> Mapping[str, Vector]:
        return {block: self._pose_of(block) for block in BLOCKS}

    def _placed(self) -> int:
        free = [b for b in BLOCKS if not self._touched(b) and self._speed_of(b) < _AT_REST]
        spots = [self.data.body(block).xpos for block in free]
        heights = [z for *spot, z in spots if abs(spot - TARGET).max() < _ON_TARGET]
        level = 0
        while any(abs(height - (level + 0.5) * EDGE) < _LEVEL for height in heights):
            level += 1
        return level

    def _judge(self) -> tuple[float, bool, dict[str, Any]]:
        placed = self._placed()
        self._most = max(self._most, placed)
        self._held_ticks = self._held_ticks + 1 if any(map(self._touched, BLOCKS)) else 0
        metrics = {f"stack_{n}": self._most >= n for n in (1, 2)}
        metrics["unreleased"] = self._held_ticks > _STUCK_SECONDS * self.FPS
        success = placed == len(BLOCKS)
        info = {"is_success": success, "metrics": metrics, "gauges": {"blocks_placed": placed}}
        return placed / len(BLOCKS), success, info
