"""The Franka adapter's limits, error handling and hand, against stand-ins for franky."""

import time
from contextlib import closing

import numpy as np
import pytest
from arms import replaying, sweeps
from franky_stand_in import HOME, ArmStandIn, HandStandIn

import lissom
from lissom.robots.franka_hand import FrankaHand

franky = pytest.importorskip("franky")
from lissom.robots.franka import Franka  # noqa: E402

# From libfranka's rate_limiting.h, versions 0.21 (FR3) and 0.9 (Panda).
FR3_ACCELERATION, PANDA_ACCELERATION = np.full(7, 10), np.array([15, 7.5, 10, 12.5, 15, 20, 20])
FR3_SPEED = np.array([2.62, 2.62, 2.62, 2.62, 5.26, 4.18, 5.26])
PANDA_SPEED = np.array([2.175, 2.175, 2.175, 2.175, 2.61, 2.61, 2.61])


@pytest.fixture
def install_arm(monkeypatch):
    def install(urdf_name="fr3"):
        arm = ArmStandIn(urdf_name)
        monkeypatch.setattr(franky, "Robot", arm.connect)
        return arm

    return install


def run_sweep(home=HOME, settings=None, **options):
    policy = replaying(sweeps(np.array(home), np.full(len(home), 0.05), None, None))
    options = {"seconds": 0.1, "timeout": 2, "quiet": True} | options
    return lissom.run(policy, "franka", address="stand-in", settings=settings, **options)


@pytest.mark.parametrize(
    ("urdf_name", "model", "speed", "acceleration"),
    [
        ("fr3", None, FR3_SPEED, FR3_ACCELERATION),
        ("fr3v2", None, FR3_SPEED, FR3_ACCELERATION),
        ("fer", None, PANDA_SPEED, PANDA_ACCELERATION),
        (None, "panda", PANDA_SPEED, PANDA_ACCELERATION),
        (None, None, PANDA_SPEED, np.minimum(FR3_ACCELERATION, PANDA_ACCELERATION)),
        ("future", None, PANDA_SPEED, np.minimum(FR3_ACCELERATION, PANDA_ACCELERATION)),
    ],
)
def test_limits_are_half_of_the_connected_model_rating(
    install_arm, urdf_name, model, speed, acceleration
):
    install_arm(urdf_name)
    arm = Franka("stand-in", model=model).arm
    np.testing.assert_allclose(arm.limit("speed"), np.minimum(speed / 2, PANDA_SPEED))
    np.testing.assert_allclose(arm.limit("acceleration"), acceleration / 2)
    np.testing.assert_allclose(arm.limit("jerk"), 500 * acceleration / 2)
    expected_high = 2.9 if urdf_name else 2.8973 if model else 2.7437
    assert arm.limit("high")[0] == pytest.approx(expected_high - 0.02)


def test_a_model_that_contradicts_the_arm_is_refused(install_arm):
    install_arm("fr3")
    with pytest.raises(lissom.ConfigError, match="reports that it is 'fr3'"):
        Franka("stand-in", model="panda")


def test_cartesian_limits_and_collision_thresholds_reach_franky(install_arm):
    arm = install_arm()
    settings = {"space": "cartesian", "orientation": "fixed", "collision_force": 45}
    run_sweep(arm.tool_pose.translation, settings)
    assert arm.translation_acceleration_limit.value == 9 / 2
    assert arm.rotation_jerk_limit.value == 8500 / 2
    assert arm.elbow_velocity_limit.value == 1.5 / 2
    assert arm.parameters["default_force_threshold"] == 45
    assert arm.parameters["relative_dynamics_factor"] == 1


def test_an_old_reflex_is_cleared_except_in_a_dry_run(install_arm):
    arm = install_arm()
    arm.errors = {"joint_reflex"}
    run_sweep(dry_run=True)
    assert arm.errors
    arm.is_recoverable = False
    with pytest.raises(lissom.RobotError, match=r"after automatic recovery: \['joint_reflex'\]"):
        run_sweep()
    assert not arm.targets
    arm.is_recoverable = True
    run_sweep()
    assert arm.targets


def test_a_reflex_during_motion_ends_the_run_without_recovery(install_arm):
    arm = install_arm()
    move = arm.move

    def collide(motion, asynchronous):
        if len(arm.targets) == 3:
            arm.errors.add("cartesian_reflex")
        move(motion, asynchronous)

    arm.move = collide
    with pytest.raises(lissom.RobotError, match=r"cartesian_reflex.*--set collision_force"):
        run_sweep(episodes=2)
    assert (len(arm.targets), arm.errors) == (3, {"cartesian_reflex"})


def test_an_unchanged_target_is_sent_again_only_if_the_motion_has_ended(install_arm):
    arm = install_arm()
    with closing(Franka("stand-in")) as robot:
        for offset in (0.01, 0.01, 0.02, 0.02):
            robot.send(np.add(HOME, offset))
        assert len(arm.targets) == 2
        arm.is_in_control = False
        robot.send(np.add(HOME, 0.02))
        assert len(arm.targets) == 3


def ramp_opening(hand, start, end):
    for opening in np.linspace(start, end, 12):
        hand.set_opening(opening)
        time.sleep(0.012)


def wait_for_width(hand, width):
    deadline = time.monotonic() + 5
    while abs(0.08 * hand.get_opening()[0] - width) > 0.0041:
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("closes_to_contact", [False, True])
@pytest.mark.parametrize("object_width", [0, 0.04, 0.07])
def test_a_gradual_squeeze_and_release_sends_no_failing_command(object_width, closes_to_contact):
    gripper = HandStandIn(object_width, closes_to_contact)
    with closing(FrankaHand(gripper, 20)) as hand:
        ramp_opening(hand, 1, 0)
        wait_for_width(hand, object_width)
        ramp_opening(hand, 0, 1)
        wait_for_width(hand, 0.08)
    assert "grasp" not in gripper.commands[gripper.commands.index("move") :]


def test_a_held_object_is_not_released_by_targets_within_its_width():
    gripper = HandStandIn(0.04)
    gripper.width, gripper.is_grasped = 0.04, True  # As an earlier run left it.
    with closing(FrankaHand(gripper, 20)) as hand:
        ramp_opening(hand, 0.5, 0)
        hand.reset_target()
        ramp_opening(hand, 0, 0.5)
        assert not gripper.commands
        hand.set_opening(1)
        wait_for_width(hand, 0.08)
    assert gripper.commands == ["move"]
