"""Pick a watering can up by its handle, and empty it into a plant's pot."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any, Literal

import numpy as np

from lissom.errors import TaskError
from lissom.tasks.franka.env import FrankaEnv
from lissom.tasks.franka.kinematics import Vector
from lissom.tasks.franka.looks import randomise_looks

CAN_RANGE = np.array([[0.48, 0.12], [0.56, 0.22]])
POT_RANGE = np.array([[0.38, -0.26], [0.46, -0.18]])
SHIFT = (0.05, 0.10)
"""How far outside its range each of the two stands, in a shifted start."""
APART = 0.22

_STARTS = ("in-range", "shifted", "randomised")
_POT_RADIUS = 0.057
_DROPS = np.array(list(product((-0.021, -0.01, 0.001), (-0.0055, 0.0055), (0.0101, 0.0202))))
_POURING = 40  # Degrees of tilt. FloraFlow asks for this, within `_NEAR` metres of the pot.
_NEAR = 0.14


class PourEnv(FrankaEnv):
    """The score is the share of the water that is in the pot, and success is more than half."""

    PROPS, FPS = "pour.xml", 20
    START = np.array([0.38, -0.1, 0.22]), np.array([0.54, 0.16, 0.34])

    def __init__(
        self, starts: Literal["in-range", "shifted", "randomised"] = "in-range", **options: Any
    ) -> None:
        if starts not in _STARTS:
            raise TaskError(f"The starts of pour are {', '.join(_STARTS)}; got {starts!r}.")
        self._starts = starts
        super().__init__(**options)

    def _arrange(self) -> None:
        can = pot = np.zeros(2)
        while math.dist(can, pot) < APART:
            can, pot = self._spot(CAN_RANGE), self._spot(POT_RANGE)
        self._put("can", np.append(can, 0), self.np_random.uniform(-0.15, 0.15) - math.pi / 2)
        self.data.mocap_pos[0] = *pot, 0
        self._update_poses()
        body = self.data.body("can")
        self._water[:] = body.xpos + _DROPS @ body.xmat.reshape(3, 3).T
        if self._starts == "randomised":
            randomise_looks(self.model, self.np_random)
        self._errors: list[float] = []
        self._steepest, self._tilted_near = 0.0, False

    def _spot(self, box: Vector) -> Vector:
        if self._starts != "shifted":
            return self.np_random.uniform(box[0], box[1], 2)
        while True:
            spot = self.np_random.uniform(box[0] - SHIFT[1], box[1] + SHIFT[1])
            if SHIFT[0] <= math.dist(spot, spot.clip(*box)) <= SHIFT[1]:
                return spot

    @property
    def _water(self) -> Vector:
        return self.data.qpos[-_DROPS.size :].reshape(-1, 3)

    def _props(self) -> Mapping[str, Vector]:
        can = self._pose_of("can")
        return {"can": np.append(can, self._tilt()), "pot": self.data.mocap_pos[0, :2]}

    def _tilt(self) -> float:
        return math.acos(min(max(self.data.body("can").xmat[8], -1), 1))

    def _judge(self) -> tuple[float, bool, dict[str, Any]]:
        rim, water = self.data.site("rim").xpos, self._water
        error, tilt = (
            math.dist(self.data.site("spout").xpos[:2], rim[:2]),
            math.degrees(self._tilt()),
        )
        in_pot = (np.hypot(*(water - rim)[:, :2].T) < _POT_RADIUS) & (water[:, 2] < rim[2] / 2)
        spilt = ~in_pot & (water[:, 2] < 0.006)
        self._steepest = max(self._steepest, tilt)
        if tilt >= _POURING:
            self._errors.append(error)
            self._tilted_near |= error <= _NEAR
        share = float(in_pot.mean())
        metrics = {
            "floraflow_success": self._tilted_near,
            "spout_error_cm": 100 * float(np.mean(self._errors)) if self._errors else None,
            "tilt_degrees": self._steepest,
        }
        gauges = {"water_in_pot": share, "spout_error_cm": 100 * error, "tilt_degrees": tilt}
        info = {"is_success": share > 0.5, "metrics": metrics, "gauges": gauges}
        return share, bool((in_pot | spilt).all()), info
