"""Move an arm to its rest pose before a driver disables its torque."""

import math
import time
from contextlib import suppress

import numpy as np

from lissom.errors import RobotError
from lissom.robots.robot import Robot, Vector

_COMMAND_PERIOD_S = 0.02
_SETTLING_STEPS = 150


def park_arm(
    robot: Robot, last_command: Vector, rest_pose: Vector, speed: Vector, tolerance: Vector
) -> None:
    """Move in a straight line in joint space, from rest to rest. Ctrl-C does not interrupt it.

    Args:
        robot: The arm, which takes positions.
        last_command: What it was last sent.
        rest_pose: A pose that it keeps without torque.
        speed: The peak speed of each joint. A gripper has infinity, and keeps `last_command`.
        tolerance: The largest distance of each joint from `rest_pose` that counts as parked.

    Raises:
        RobotError: The arm is not within `tolerance` after the move.
    """
    is_joint = np.isfinite(speed)
    start = np.where(is_joint, np.asarray(robot.observe().pose), last_command)
    displacement = np.where(is_joint, rest_pose - start, 0)
    duration_s = math.pi / 2 * np.max(abs(displacement) / speed)
    move_steps, errors = math.ceil(duration_s / _COMMAND_PERIOD_S) + 1, abs(displacement)
    for step in range(1, move_steps + _SETTLING_STEPS):
        with suppress(KeyboardInterrupt):
            phase = math.pi * min(step / move_steps, 1)
            robot.send(start + displacement * (1 - math.cos(phase)) / 2)
            time.sleep(_COMMAND_PERIOD_S)
            errors = abs(np.asarray(robot.observe().pose) - rest_pose)
            if step >= move_steps and (errors <= tolerance).all():
                return
    index = int(np.argmax(errors / tolerance))
    raise RobotError(
        f"The arm's torque is disabled with {robot.arm.names[index]} still "
        f"{errors[index]:.3g} from its rest pose, which it could not reach."
    )
