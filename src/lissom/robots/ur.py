"""A Universal Robots arm, through ur_rtde."""

import math
from contextlib import ExitStack
from typing import Any, Literal

import numpy as np
from scipy.spatial.transform import Rotation

from lissom.errors import RobotError
from lissom.robots.options import ArmOptions
from lissom.robots.robot import Arm, Freshness, Motion, Reading, Robot, Vector, needing, talking_to

with needing("ur_rtde", 'in a clone of Lissom, pip install ".[ur]"'):
    import rtde_control
    import rtde_io
    import rtde_receive

_NAME = "The UR"
_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
_COMMAND_RATE_HZ = 125.0  # The maximum of a CB3. An e-Series accepts 500.
_LOOKAHEAD_S, _GAIN = 0.03, 300.0  # The minimum lookahead, since commands are already smooth.
_WATCHDOG_RATE_HZ = 5.0  # The controller stops its program if commands come less often.
_DECELERATION_M_S2 = 2.0
_STOP_TIMEOUT_S = 5.0
_FIRST_TOOL_OUTPUT = 16
# ur_rtde cannot read the safety configuration, so these are conservative for every model.
_JOINT_LIMITS = (1.5, 5.0, 500.0)  # Speed, acceleration and jerk.
_TOOL_LIMITS = ((0.5, 1.5), (2.5, 5.0), (250.0, 500.0))  # Each linear and angular.
_MAX_MEASURED_JOINT_SPEED = 2.0  # rad/s.


class UrOptions(ArmOptions, frozen=True):
    """The UR's further settings.

    Attributes:
        output: The tool's digital output that is high while the gripper is closed.
    """

    output: Literal[0, 1] = 0


class Ur(Robot):
    """Streams `servoJ` or `servoL` targets, under the controller's watchdog."""

    def __init__(self, address: str, **options: Any) -> None:
        self._address, self._options = address, UrOptions.parse(options)
        speed, acceleration, jerk = _JOINT_LIMITS
        joint_arm = Arm(
            _JOINTS,
            _COMMAND_RATE_HZ,
            low=-math.tau,
            high=math.tau,
            speed=speed,
            acceleration=acceleration,
            jerk=jerk,
            stop_timeout=_STOP_TIMEOUT_S,
        )
        self.arm = self._options.build_arm(joint_arm, _TOOL_LIMITS)
        with talking_to(_NAME):
            self._receiver = rtde_receive.RTDEReceiveInterface(address)
        self._control: Any = None
        self._outputs: Any = None
        self._freshness = Freshness()

    def observe(self) -> Reading:
        receiver = self._receiver
        with talking_to(_NAME):
            if receiver.isProtectiveStopped() or receiver.isEmergencyStopped():
                raise RobotError(f"{_NAME} is in a protective or an emergency stop.")
            timestamp = self._freshness(receiver.getTimestamp())
            tool_pose = receiver.getActualTCPPose()
            observation = {
                "joints": np.array(receiver.getActualQ()),
                "velocities": np.array(receiver.getActualQd()),
                "position": np.array(tool_pose[:3]),
                "rotvec": np.array(tool_pose[3:]),
            }
            pose = observation["joints"]
            if self.arm.tool:
                pose = self.arm.tool.join(tool_pose[:3], Rotation.from_rotvec(tool_pose[3:]))
                if self._control:
                    _check_joint_speeds(observation["velocities"])
            if self._options.gripper:
                value = self._options.to_gripper_value(not self._is_gripper_closed())
                observation["gripper"] = np.array([value])
                pose = np.append(pose, value)
        return Reading(pose, observation, timestamp)

    def start(self, motion: Motion) -> None:
        """Upload and run the control program. A dry run never calls this."""
        self._period = motion.period
        with talking_to(_NAME):
            self._fixed_rotation = Rotation.from_rotvec(self._receiver.getTargetTCPPose()[3:])
            if self._options.gripper:
                self._outputs = self._outputs or rtde_io.RTDEIOInterface(self._address)
                self._closed_output = self._is_gripper_closed()
            self._control = rtde_control.RTDEControlInterface(self._address)
            _check_accepted(self._control.setWatchdog(_WATCHDOG_RATE_HZ))

    def send(self, command: Vector) -> None:
        with talking_to(_NAME):
            servo, target = self._control.servoJ, command[:6]
            if self.arm.tool:
                rotation = self.arm.tool.rotation(command, self._fixed_rotation)
                servo, target = self._control.servoL, np.append(command[:3], rotation.as_rotvec())
            # The controller ignores the speed and acceleration arguments.
            _check_accepted(servo(target.tolist(), 0.0, 0.0, self._period, _LOOKAHEAD_S, _GAIN))
            should_close = self._options.to_opening(command[-1]) < 0.5
            if self._outputs and should_close != self._closed_output:
                _check_accepted(self._outputs.setToolDigitalOut(self._options.output, should_close))
                self._closed_output = should_close

    def stop(self) -> None:
        control, self._control = self._control, None
        if control:
            with talking_to(_NAME), ExitStack() as cleanup:
                cleanup.callback(control.disconnect)
                cleanup.callback(control.stopScript)  # The watchdog ends only with its program.
                control.servoStop(_DECELERATION_M_S2)

    def close(self) -> None:
        for interface in filter(None, (self._receiver, self._outputs)):
            interface.disconnect()

    def _is_gripper_closed(self) -> bool:
        return bool(self._receiver.getDigitalOutState(_FIRST_TOOL_OUTPUT + self._options.output))


def _check_accepted(accepted: bool) -> None:
    """ur_rtde returns False where other libraries raise."""
    if not accepted:
        raise RobotError(
            f"{_NAME} refused a command: it is in a safety stop, or its program has ended."
        )


def _check_joint_speeds(velocities: Vector) -> None:
    """Cartesian limits do not bound joint speeds, which diverge near a singularity."""
    index = int(abs(velocities).argmax())
    if (speed := abs(velocities[index])) > _MAX_MEASURED_JOINT_SPEED:
        raise RobotError(
            f"{_NAME}'s {_JOINTS[index]} moves at {speed:.3g} rad/s, over the limit of "
            f"{_MAX_MEASURED_JOINT_SPEED:g} rad/s. The tool may be near a singularity."
        )
