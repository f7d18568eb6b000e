"""Take a block from a moving belt, and drop it in a bin."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lissom.errors import TaskError
from lissom.tasks.franka.env import Observation, TopDownEnv
from lissom.tasks.franka.kinematics import Vector

SPEEDS = (0.10, 0.16)
"""The range of the belt's speed, in metres a second."""
BIN = np.array([0.32, -0.28])

_BLOCK_RANGE = np.array([[0.5, 0.36, 0.06], [0.54, 0.42, 0.06]])
_BIN_HALF_WIDTH = 0.07
_ON_THE_TABLE = 0.03  # The height below which the block is neither on the belt nor carried.


class ConveyorEnv(TopDownEnv):
    """It succeeds once the block lies in the bin, let go, and fails if that lands elsewhere.

    Args:
        speed: Of the belt, in metres a second. By default, drawn for each episode.
    """

    PROPS, CAMERAS = "conveyor.xml", ("third_person", "wrist")
    START = np.array([0.42, 0.0, 0.2]), np.array([0.54, 0.14, 0.3])

    def __init__(self, speed: float | None = None, **options: Any) -> None:
        if speed is not None and not 0 < speed <= 1:
            raise TaskError(f"The belt's speed is {speed} m/s; it must be above 0, and at most 1.")
        self._chosen_speed = speed
        super().__init__(**options)

    def step(self, action: Vector) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        belt = self.data.joint("belt")
        belt.qpos, belt.qvel = 0, self._speed
        return super().step(action)

    def _arrange(self) -> None:
        random = self.np_random
        self._put("block", random.uniform(*_BLOCK_RANGE), random.uniform(-0.4, 0.4))
        drawn = random.uniform(*SPEEDS)
        self._speed = self._chosen_speed or drawn
        self.data.joint("block").qvel[1] = -self._speed
        self._lifted = False

    def _props(self) -> Mapping[str, Vector]:
        return {"block": self._pose_of("block")}

    def _judge(self) -> tuple[float, bool, dict[str, Any]]:
        block, held = self.data.body("block").xpos, self._touched("block")
        landed = block[2] < _ON_THE_TABLE and not held
        success = bool(landed and abs(block[:2] - BIN).max() < _BIN_HALF_WIDTH)
        self._lifted |= bool(held and block[2] > _BLOCK_RANGE[0, 2] + 0.02)
        gauges = {
            "belt_cm_per_s": 100 * self._speed,
            "hand_to_block_cm": 100 * float(np.linalg.norm(self.data.site("tool").xpos - block)),
        }
        info = {"is_success": success, "metrics": {"lifted": self._lifted}, "gauges": gauges}
        return float(success), bool(landed), info
