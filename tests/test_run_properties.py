"""Whatever the units, the rotation representation, the action mode or the fault, commands stay
within the robot's physical limits and end at rest."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from drawn_robots import (
    ANGULAR_LIMITS,
    BASE_LIMITS,
    FPS,
    JOINT_LIMITS,
    JOINT_RANGE,
    LINEAR_LIMITS,
    MODES,
    REPRESENTATIONS,
    SERVO_RATE_HZ,
    WORKSPACE,
    DrawnRobot,
    Encoding,
    build_policy,
    draw_path,
    run_in_virtual_time,
)

import lissom

ENCODINGS = [Encoding(*pair) for pair in itertools.product(REPRESENTATIONS, MODES)]
# One control step to detect the fault, the slowest axis's braking, and then the base's ramp.
# The three axes of a rotation share its acceleration limit.
MAX_STOPPING_TIME_S = (
    1 / FPS + 3**0.5 * ANGULAR_LIMITS[0] / ANGULAR_LIMITS[1] + BASE_LIMITS[0] / BASE_LIMITS[1]
)
CASES = pytest.mark.parametrize(
    ("seed", "encoding"),
    [(index + index // 3, encoding) for index, encoding in enumerate(ENCODINGS)],
    ids=[f"{encoding.representation}-{encoding.mode}" for encoding in ENCODINGS],
)


def raise_error(error):
    raise error


FAULTS = [
    ("observe", lambda: {"time": -9.0}, lissom.RobotError),
    ("observe", lambda: {"time": 1.8e9}, lissom.RobotError),
    ("observe", lambda: {"pose": [np.nan]}, lissom.RobotError),
    ("observe", lambda: raise_error(OSError("unplugged")), OSError),
    ("observe", lambda: raise_error(KeyboardInterrupt()), KeyboardInterrupt),
    ("send", lambda: raise_error(TimeoutError("no status packet")), TimeoutError),
    ("send", lambda: raise_error(OSError("checksum error")), OSError),
]


def assert_within_physical_limits(robot):
    path = robot.decode_commands()
    turns = (path.rotation[1:] * path.rotation[:-1].inv()).as_rotvec()
    for order in range(3):
        factor = SERVO_RATE_HZ ** (order + 1) / 1.001
        assert abs(np.diff(path.position, order + 1, 0)).max() * factor <= LINEAR_LIMITS[order]
        assert abs(np.diff(path.joint, order + 1)).max() * factor <= JOINT_LIMITS[order]
        angular = np.linalg.norm(np.diff(turns, order, 0), axis=1)
        assert angular.max() * factor <= ANGULAR_LIMITS[order]
    assert abs(path.base_velocity).max() <= BASE_LIMITS[0] * 1.001
    assert abs(np.diff(path.base_velocity)).max() * SERVO_RATE_HZ <= BASE_LIMITS[1] * 1.001
    assert (path.position.min(0) >= np.subtract(WORKSPACE[:3], 1e-9)).all()
    assert (path.position.max(0) <= np.add(WORKSPACE[3:], 1e-9)).all()
    assert JOINT_RANGE[0] - 1e-9 <= path.joint.min() <= path.joint.max() <= JOINT_RANGE[1] + 1e-9
    assert path.base_velocity[-1] == 0
    assert robot.stop_count == robot.start_count == 2


@CASES
def test_limits_hold_and_the_robot_ends_at_rest_after_a_fault(seed, encoding):
    rng = np.random.default_rng(seed)
    units = {"length_unit": rng.choice(["m", "mm"]), "angle_unit": rng.choice(["rad", "deg"])}
    encoding = replace(encoding, **units, sign=rng.choice([-1, 1]))
    (faulty_method, inject, error_type), first_count = FAULTS[seed % 7], rng.integers(60, 110)

    def fault(method, count):
        # A send fails twice in a row, and then recovers.
        is_over = method == "send" and count >= first_count + 2
        return (
            inject() if method == faulty_method and count >= first_count and not is_over else None
        )

    robot = DrawnRobot(encoding, seed, fault)
    with pytest.raises(error_type):
        run_in_virtual_time(build_policy(encoding, seed, noise=3), robot, workspace=WORKSPACE)
    assert_within_physical_limits(robot)
    path = robot.decode_commands()
    assert np.ptp(path.position, axis=0).max() > 0.02
    assert (path.rotation * path.rotation[0].inv()).magnitude().max() > 0.1
    assert robot.episode_command_count < first_count + MAX_STOPPING_TIME_S * SERVO_RATE_HZ


@CASES
def test_units_and_rotation_signs_change_no_physical_command(seed, encoding):
    paths = []
    for variant in (encoding, replace(encoding, length_unit="mm", angle_unit="deg", sign=-1)):
        robot = DrawnRobot(variant, seed)
        run_in_virtual_time(build_policy(variant, seed, noise=0), robot, workspace=WORKSPACE)
        assert_within_physical_limits(robot)
        paths.append(robot.decode_commands())
    first, second = paths
    np.testing.assert_allclose(first.position, second.position, atol=1e-5)
    np.testing.assert_allclose(first.joint, second.joint, atol=1e-4)
    np.testing.assert_allclose(first.base_velocity, second.base_velocity, atol=1e-5)
    np.testing.assert_array_equal(first.gripper, second.gripper)
    assert (first.rotation * second.rotation.inv()).magnitude().max() < 1e-4
    # Every action mode leads where the demonstration went.
    demonstration = draw_path(seed, 0)
    reached, expected = first.joint.argmax(), demonstration.joint.argmax()
    np.testing.assert_allclose(first.position[reached], demonstration.position[expected], atol=0.01)
    assert (first.rotation[reached] * demonstration.rotation[expected].inv()).magnitude() < 0.06
    assert first.joint[reached] == pytest.approx(demonstration.joint[expected], abs=0.04)
