"""Robots by name."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from lissom.errors import ConfigError, TaskError
from lissom.robots.robot import Robot
from lissom.spec import Spec

_ARMS = {"franka": "franka:Franka", "ur": "ur:Ur"}
_LEROBOT = "lerobot/"
_ALIASES = {"so101": "lerobot/so101_follower", "so100": "lerobot/so100_follower"}


def open_robot(name: str, address: str | None, options: Mapping[str, Any], spec: Spec) -> Robot:
    """Connect to it. No address has a default, so no arm is reached by accident."""
    name = _ALIASES.get(name, name)
    if name in _ARMS:
        if not address:
            raise ConfigError(f"--robot {name} needs the arm's --address.")
        return pkgutil.resolve_name(f"{__package__}.{_ARMS[name]}")(address, **options)
    if name.startswith(_LEROBOT):
        from lissom.robots.lerobot import LeRobotArm

        return LeRobotArm.open(name.removeprefix(_LEROBOT), address, options)
    from lissom.robots.task import TaskRobot
    from lissom.tasks.catalog import find_task

    try:
        task = find_task(name)
    except TaskError as error:
        arms = ", ".join([*_ALIASES, f"{_LEROBOT}TYPE", *_ARMS])
        raise ConfigError(f"A robot is {arms}, or a task. {error}") from None
    if address or options:
        raise ConfigError(f"The task '{name}' takes no --address and no --set.")
    task.check_rate(spec.fps)
    return TaskRobot(task, cameras=bool(spec.cameras), points=bool(spec.clouds))
