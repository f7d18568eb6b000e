"""Any robot of LeRobot's, in its own units: degrees on an SO-101."""

import dataclasses
import inspect
import math
import pkgutil
import threading
import time
import typing
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import Any, Self

import numpy as np

from lissom.errors import ConfigError, RobotError
from lissom.robots.parking import park_arm
from lissom.robots.robot import Arm, Reading, Robot, Vector, needing, talking_to
from lissom.schema.groups import FeatureGroup

_DISABLE_TORQUE = "disable_torque_on_disconnect"
_YAM_TYPES = ("yam_follower", "bi_yam_follower")  # Disconnecting always disables their torque.
_PARKING_SPEED_DEG_S, _PARKING_TOLERANCE_DEG = 15.0, 5.0
_SOCKET_LINGER_MS = 200


class LeRobotArm(Robot):
    """Wraps a `lerobot.robots.Robot`, and connects it if necessary."""

    def __init__(self, robot: Any) -> None:
        self._robot, self._name = robot, f"The {robot.name}"
        names = list(robot.action_features)
        if unknown := [name for name in names if not name.endswith((".pos", ".vel"))]:
            raise ConfigError(
                f"{self._name} takes {unknown}, which are neither positions (.pos) nor velocities "
                "(.vel), so Lissom would not know how to stop it."
            )
        velocities = [i for i, name in enumerate(names) if name.endswith(".vel")]
        speed = [_get_speed_limit(robot, name) for name in names]
        self.arm = Arm(names, speed=speed, velocities=velocities, groups=_describe_motors(robot))
        self._state_keys = [
            key for key, kind in robot.observation_features.items() if kind is float
        ]
        # A network client has a socket for each direction. A serial line carries both.
        self._is_remote = hasattr(robot, "last_remote_state")
        self._bus_lock: AbstractContextManager[Any] = (
            nullcontext() if self._is_remote else threading.Lock()
        )
        self._remote_state, self._remote_state_time = None, -math.inf
        self._rest_pose: Vector | None = None
        self._last_command: Vector | None = None
        if not robot.is_connected:
            self._connect()

    @classmethod
    def open(cls, robot_type: str, address: str | None, options: Mapping[str, Any]) -> Self:
        """Connect to a robot of a registered type.

        Args:
            robot_type: Such as `so101_follower`.
            address: Its serial port, or its host if it is a network client.
            options: Other fields of its LeRobot configuration.
        """
        with needing("LeRobot", "pip install 'lerobot[feetech]' (it needs Python 3.12)"):
            import draccus
            import lerobot.cameras
            import lerobot.robots as robots
            from lerobot.utils.import_utils import register_third_party_plugins
        register_third_party_plugins()
        for package in (lerobot.cameras, robots):  # Importing a type registers it.
            for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
                with suppress(ImportError):
                    import_module(module.name)
        if robot_type not in (config_types := robots.RobotConfig.get_known_choices()):
            known_types = ", ".join(sorted(config_types))
            raise ConfigError(f"LeRobot has no robot '{robot_type}'. It has: {known_types}.")
        config_type, values = config_types[robot_type], dict(options)
        if address:
            is_client = any(f.name == "remote_ip" for f in dataclasses.fields(config_type))
            values.setdefault("remote_ip" if is_client else "port", address)
        with talking_to(f"The {robot_type}"):
            config = draccus.decode(config_type, _set_torque_defaults(config_type, values))
            return cls(robots.make_robot_from_config(config))

    def observe(self) -> Reading:
        timestamp = time.monotonic() - self._get_camera_age()
        with self._bus_lock, talking_to(self._name):
            observation = self._robot.get_observation()
        if self._is_remote:
            timestamp = min(timestamp, self._get_remote_state_time())
        positions = [name for name in self.arm.names if name.endswith(".pos")]
        if missing := sorted({*positions, *self._state_keys} - set(observation)):
            raise RobotError(f"{self._name} sent no reading of {missing}.")
        pose = [observation[name] if name in positions else 0.0 for name in self.arm.names]
        state = np.array([observation[key] for key in self._state_keys])
        return Reading(pose, {"state": state, **observation}, timestamp)

    def send(self, command: Vector) -> None:
        self._last_command = command
        with self._bus_lock, talking_to(self._name):
            self._robot.send_action(dict(zip(self.arm.names, command.tolist(), strict=True)))

    def close(self) -> None:
        """Disconnect. If that disables torque, first return to the pose found at connection."""
        try:
            if self._rest_pose is not None and self._last_command is not None:
                degree = np.array([_get_units_per_degree(self._robot, n) for n in self.arm.names])
                park_arm(
                    self,
                    self._last_command,
                    self._rest_pose,
                    np.minimum(_PARKING_SPEED_DEG_S * degree, self.arm.limit("speed")),
                    _PARKING_TOLERANCE_DEG * degree,
                )
        finally:
            with talking_to(self._name):
                self._robot.disconnect()

    def _connect(self) -> None:
        robot = self._robot
        with talking_to(self._name):
            # Calibration disables torque. A network client has no such parameter.
            can_calibrate = "calibrate" in inspect.signature(robot.connect).parameters
            robot.connect(**({"calibrate": False} if can_calibrate else {}))
            if not robot.is_calibrated:
                robot.disconnect()
                raise RobotError(
                    f"{self._name} does not match the calibration of the id '{robot.id}'. "
                    "Name its own with --set id=NAME, or run lerobot-calibrate."
                )
            if command_socket := getattr(robot, "zmq_cmd_socket", None):
                # By default, disconnecting waits forever to deliver commands to a dead host.
                command_socket.linger = _SOCKET_LINGER_MS
        if robot.name in _YAM_TYPES:  # It was unpowered until now, so is at rest.
            self._rest_pose = np.array(self.observe().pose)

    def _get_camera_age(self) -> float:
        """Return the age of the oldest camera's latest frame, in seconds."""
        # A bimanual robot's own `cameras` omits one of two cameras with the same name.
        parts = [getattr(self._robot, f"{side}_arm", self._robot) for side in ("left", "right")]
        cameras = [c for p in (self._robot, *parts) for c in getattr(p, "cameras", {}).values()]
        now = time.perf_counter()
        timestamps = [getattr(camera, "latest_timestamp", None) or now for camera in cameras]
        return now - min([now, *timestamps])

    def _get_remote_state_time(self) -> float:
        """Return when the last message came. Until the next, the client returns the same dict."""
        if self._robot.last_remote_state is not self._remote_state:
            self._remote_state = self._robot.last_remote_state
            self._remote_state_time = time.monotonic()
        return self._remote_state_time


def _set_torque_defaults(
    config_type: Any, values: Mapping[str, Any], default: Any = False
) -> dict[str, Any]:
    """Return `values` with torque kept on at disconnection for each arm that does not say.

    LeRobot's default disables it, so that the arm falls from wherever it has stopped.
    """
    values, field_types = dict(values), typing.get_type_hints(config_type)
    arm_fields = [
        name
        for name, field_type in field_types.items()
        if dataclasses.is_dataclass(field_type) and isinstance(values.get(name, {}), Mapping)
    ]
    if _DISABLE_TORQUE in field_types:
        default = values.setdefault(_DISABLE_TORQUE, default)
    elif arm_fields:
        default = values.pop(_DISABLE_TORQUE, default)
    for name in arm_fields:
        if arm_values := _set_torque_defaults(field_types[name], values.get(name, {}), default):
            values[name] = arm_values
    return values


def _get_arm_config(robot: Any, action_name: str) -> Any:
    """Return the configuration of the arm that `action_name` belongs to, if there is one."""
    config, side = getattr(robot, "config", None), action_name.partition("_")[0]
    return getattr(config, f"{side}_arm_config", config)


def _describe_motors(robot: Any) -> list[FeatureGroup]:
    """Declare the joints and grippers of each arm whose configuration gives their unit."""
    groups = []
    for index, name in enumerate(robot.action_features):
        use_degrees = getattr(_get_arm_config(robot, name), "use_degrees", None)
        if use_degrees is None or not name.endswith(".pos"):
            continue
        if "gripper" in name:
            groups.append(FeatureGroup(indices=(index,), quantity="gripper"))
        else:  # Other than a YAM's, a joint that is not in degrees spans -100 to 100.
            unit = "deg" if use_degrees else "rad" if robot.name in _YAM_TYPES else "%"
            groups.append(FeatureGroup(indices=(index,), quantity="joint", unit=unit))
    return groups


def _get_units_per_degree(robot: Any, action_name: str) -> float:
    """Convert for a YAM, whose joints are in degrees or radians. A gripper gives infinity."""
    if "gripper" in action_name:
        return math.inf
    return 1.0 if _get_arm_config(robot, action_name).use_degrees else math.radians(1)


def _get_speed_limit(robot: Any, action_name: str) -> float:
    """Return the speed to which the driver itself limits this joint, in its units a second."""
    speed_deg_s = getattr(_get_arm_config(robot, action_name), "max_joint_speed_deg_s", None)
    return speed_deg_s * _get_units_per_degree(robot, action_name) if speed_deg_s else math.inf
