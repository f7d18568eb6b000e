"""`run` executes each action as its schema says, and refuses what it cannot settle."""

import math
from dataclasses import replace

import numpy as np
import pytest
from arms import MockArm, assert_within, replaying, scripted
from drawn_robots import run_in_virtual_time
from scipy.spatial.transform import Rotation

import lissom
from lissom import FeatureGroup

FPS = 20
JOINTS = ("shoulder", "elbow")
WAVE = np.sin(np.linspace(0, np.pi, 41))[:, None] ** 2


def build_dataset(states, actions, state_names=(), action_names=(), tasks=None):
    episodes = [{"state": s, "action": a} for s, a in zip(states, actions, strict=True)]
    episodes = (
        [e | {"task": t} for e, t in zip(episodes, tasks, strict=True)] if tasks else episodes
    )
    data = lissom.Episodes.from_arrays(episodes, FPS)
    names = {"state": tuple(state_names), "action": tuple(action_names)}
    columns = {key: replace(data.columns[key], names=value) for key, value in names.items()}
    return replace(data, columns=data.columns | columns)


def draw_paths(home, swing):
    scales = np.random.default_rng(0).uniform(0.7, 1, (8, 1, len(home)))
    return np.add(home, WAVE * scales * swing)


def build_position_dataset(paths, names=()):
    return build_dataset(paths[:, :-1], paths[:, 1:], names, names)


PATHS = draw_paths([0.5, -1], [0.6, 0.4])
VELOCITIES = build_dataset(
    PATHS[:, :-1], FPS * np.diff(PATHS, axis=1), JOINTS, [f"{name}_vel" for name in JOINTS]
)


def test_velocities_are_integrated_from_the_start_state_and_bound_by_name():
    arm = MockArm([-0.97, 0.52], JOINTS[::-1])
    run_in_virtual_time(replaying(VELOCITIES), arm, seconds=1)
    arm.assert_safe()
    np.testing.assert_allclose(arm.commands[0], [-1, 0.5], atol=1e-3)
    np.testing.assert_allclose(arm.pose[::-1], PATHS[0, 20], atol=0.02)


def test_a_robot_that_takes_only_velocities_gets_them_and_ends_at_zero():
    class VelocityArm(MockArm):
        def observe(self):
            return lissom.Reading([0, 0], {"state": PATHS[0, 0]})

    arm = VelocityArm([0, 0], JOINTS, velocities=[0, 1])
    run_in_virtual_time(replaying(VELOCITIES), arm, seconds=0.7)
    largest = FPS * np.diff(PATHS[0], axis=0).max(0)
    np.testing.assert_allclose(arm.commands.max(0), largest, rtol=1e-5)
    assert not arm.pose.any()


def test_a_base_that_never_stood_still_in_the_demonstrations_starts_from_rest():
    paths = draw_paths([0.5, 0.3], [0.6, 0.02])
    data = build_dataset(paths[:, :-1, :1], paths[:, 1:], JOINTS[:1], ("shoulder", "x.vel"))
    arm = MockArm([0.5, 0], ("shoulder", "x.vel"), velocities=[1])
    run_in_virtual_time(replaying(data), arm)
    assert arm.commands[:, 1].max() > 0.02
    assert arm.pose[1] == 0


def test_a_compliant_arm_gets_the_controllers_own_offsets():
    """It covers a quarter of its error in each control step, as the demonstrations' arm did."""

    class CompliantArm(MockArm):
        measured = PATHS[0, 0]

        def observe(self):
            return lissom.Reading(self.measured)

        def send(self, command):
            super().send(command)
            self.offsets.append(command - self.measured)
            self.measured = self.measured + 0.25 * (command - self.measured)

    actions = np.diff(PATHS, axis=1) / 0.05
    data = build_dataset(PATHS[:, :-1], actions, JOINTS)
    overrides = "action quantity=joint mode=delta measured=state scale=0.2 tracking_gain=0.25"
    arm = CompliantArm(PATHS[0, 0], JOINTS, rate=None)
    arm.movements, arm.offsets = [(None, [])], []
    run_in_virtual_time(replaying(data), arm, seconds=1, feature_schema=overrides)
    np.testing.assert_allclose(arm.offsets[10:], 0.2 * actions[0, 10:20], atol=1e-5)


def test_a_soft_controllers_deltas_move_a_stiff_arm_as_far_as_the_demonstrations():
    """As in robosuite, ±1 commands ±0.2, of which the arm covers a quarter in one step."""
    data = build_dataset(PATHS[:, :-1], np.diff(PATHS, axis=1) / 0.05, JOINTS)
    overrides = "action quantity=joint mode=delta measured=state scale=0.2"
    arm = MockArm(PATHS[0, 0], JOINTS)
    run_in_virtual_time(replaying(data, feature_schema=overrides), arm, seconds=1)
    np.testing.assert_allclose(arm.pose, PATHS[0, 20], atol=0.02)


def test_an_integrated_target_does_not_wind_up_against_an_obstacle():
    class BlockedArm(MockArm):
        def observe(self):
            return lissom.Reading(PATHS[0, 0])

    arm = BlockedArm(PATHS[0, 0], JOINTS)
    run_in_virtual_time(scripted(VELOCITIES, lambda *_: [0.5, 0]), arm, seconds=2)
    assert 0.125 < arm.commands[:, 0].max() - 0.5 < 0.23  # The velocities add up to 1.


def test_tool_frame_deltas_are_rotated_into_the_base_frame():
    pointing = Rotation.from_euler("z", math.pi / 2)
    pose = np.r_[0.4, 0, 0.3, pointing.as_quat()]
    actions = np.random.default_rng(0).uniform(-0.01, 0.01, (4, 30, 6))
    states = pose + np.random.default_rng(1).uniform(-1, 1, (4, 30, 7)) * ([0.2] * 3 + [0] * 4)
    overrides = [
        "state[3:] rotation=quaternion order=xyzw",
        "action[:3] quantity=cartesian mode=delta measured=state[:3]",
        "action[3:] rotation=rotvec mode=delta measured=state[3:]",
        "action scale=1 tracking_gain=1 frame=tool",
    ]
    policy = scripted(
        build_dataset(states, actions),
        lambda step, _: (
            [0.005, 0, 0, 0, 0, 0] * np.array(step < 10)
            + [0, 0, 0, 0.005, 0, 0] * np.array(10 <= step < 20)
        ),
    )
    arm = MockArm(pose, "abcdefg")
    run_in_virtual_time(policy, arm, seconds=1.5, start=pose, feature_schema=overrides)
    np.testing.assert_allclose(arm.pose[:3], [0.4, 0.05, 0.3], atol=1e-3)
    expected = pointing * Rotation.from_euler("x", 0.05)
    assert Rotation.from_quat(arm.pose[3:]).approx_equal(expected, atol=2e-3)


@pytest.mark.parametrize("limits", [{}, {"low": 0, "high": 360}])
def test_a_joint_that_wraps_takes_the_short_way(limits):
    arm = MockArm([345.0, 40], JOINTS, speed=200, **limits)
    data = build_position_dataset(draw_paths([345, 40], [40, 20]) % 360, JOINTS)
    run_in_virtual_time(replaying(data), arm, seconds=1)
    angles = np.unwrap(arm.commands[:, 0], period=360)
    assert abs(np.diff(angles)).max() <= 200 / 200
    assert 370 < angles[-1] < 386
    assert (arm.commands[:, 0].max() <= 360) == bool(limits)


@pytest.mark.parametrize("levels", [(0, 90), (0, 1)])
def test_a_two_valued_dimension_keeps_the_robots_limits(levels):
    paths = draw_paths([0.5, -1, 0], [0.6, 0.4, 0])
    paths[:, :, 2] = np.where(np.arange(41) < 5, *levels)
    limits = {"speed": [9, 9, 2 * levels[1]], "acceleration": [90, 90, 20 * levels[1]]}
    arm = MockArm(paths[0, 0], "abc", **limits)
    run_in_virtual_time(replaying(build_position_dataset(paths)), arm)
    assert arm.pose[2] == pytest.approx(levels[1])
    for order, limit in enumerate(limits.values(), 1):
        assert abs(np.diff(arm.commands[:, 2], order)).max() * 200**order <= 1.001 * limit[2]


def test_euler_angles_keep_limits_on_single_values():
    paths = draw_paths([3, 1.3, 0], [0.1, 0.2, 1])
    arm = MockArm(paths[0, 0], ("roll", "pitch", "yaw"), high=[4, 2, 0.6], low=-4, speed=0.8)
    policy = replaying(build_position_dataset(paths, arm.arm.names))
    run_in_virtual_time(policy, arm, seconds=1.5)
    motion, commands = arm.movements[-1]
    assert_within(motion, np.array(commands))
    assert motion.speed.max() == 0.8
    assert 0.3 < arm.commands[:, 2].max() <= 0.6


def test_each_task_has_its_own_start():
    paths = np.concatenate([PATHS, PATHS[:4] + 0.3])
    data = build_dataset(paths[:, :-1], paths[:, 1:], tasks=["pick"] * 8 + ["place"] * 4)
    for task, start in {"pick": [0.5, -1], "place": [0.8, -0.7]}.items():
        arm = MockArm([0.6, -0.9], JOINTS)
        run_in_virtual_time(replaying(data), arm, task=task, seconds=0.05)
        np.testing.assert_allclose(arm.movements[0][1][-1], start, atol=0.01)


def test_a_pose_is_compared_only_within_its_unit_group():
    paths = draw_paths([300, 0.1], [200, 0.3])
    arm = MockArm([300, 2.5], ("x", "yaw"))
    with pytest.raises(lissom.RobotError, match=r"yaw is at 2\.5.*far outside"):
        run_in_virtual_time(replaying(build_position_dataset(paths, arm.arm.names)), arm)
    assert not arm.movements


def test_an_undetermined_mode_is_refused_until_the_option_settles_it():
    actions = np.random.default_rng(0).uniform(-1, 1, (8, 40, 2))
    policy = scripted(build_dataset(PATHS[:, :-1], actions), lambda *_: [0.5, 0])
    arm = MockArm(PATHS[0, 0], JOINTS)
    with pytest.raises(lissom.RobotError, match=r"--feature-schema 'action\[0\] mode="):
        run_in_virtual_time(policy, arm)
    assert not arm.movements
    overrides = {"action": {"quantity": "joint", "mode": "velocity", "scale": 0.4}}
    run_in_virtual_time(policy, arm, seconds=1, feature_schema=overrides)
    np.testing.assert_allclose(arm.pose, [0.7, -1], atol=0.02)


QUATERNIONS = np.array(
    [Rotation.from_rotvec(path).as_quat() for path in draw_paths([1, 0, 0], [0.2, 0.3, 0.4])]
)


@pytest.mark.parametrize(
    ("overrides", "declaration", "message"),
    [
        (
            "shoulder mode=position",
            {"velocities": [0]},
            "shoulder has mode=position.*mode=velocity",
        ),
        (
            "shoulder unit=deg",
            {"groups": [FeatureGroup(indices=(0,), unit="rad")]},
            "shoulder has unit=deg.*'shoulder unit=rad'",
        ),
        (
            "shoulder quantity=joint",
            {"groups": [FeatureGroup(indices=(0, 1), quantity="cartesian")]},
            "shoulder has quantity=joint.*quantity=cartesian",
        ),
        ("elbow mode=delta", {}, "scale of elbow cannot be determined"),
        ("elbow mode=delta", {"groups": [FeatureGroup(indices=(1,), mode="delta")]}, "rate=None"),
    ],
)
def test_conflicting_schemas_are_refused_before_moving(overrides, declaration, message):
    arm = MockArm(PATHS[0, 0], JOINTS, **declaration)
    with pytest.raises(lissom.RobotError, match=message):
        run_in_virtual_time(
            replaying(build_position_dataset(PATHS, JOINTS)), arm, feature_schema=overrides
        )
    assert not arm.movements


def test_a_quaternion_in_another_order_is_matched_by_name_or_refused():
    policy = replaying(build_position_dataset(QUATERNIONS, ("qx", "qy", "qz", "qw")))
    groups = [FeatureGroup(indices=(0, 1, 2, 3), rotation="quaternion", order="wxyz")]
    pose = np.roll(QUATERNIONS[0, 0], 1)
    with pytest.raises(lissom.RobotError, match=r"has order=xyzw.*order=wxyz"):
        run_in_virtual_time(policy, MockArm(pose, "abcd", groups=groups))
    arm = MockArm(-pose, ("qw", "qx", "qy", "qz"), groups=groups)
    run_in_virtual_time(policy, arm, seconds=1)
    np.testing.assert_allclose(arm.pose, -np.roll(QUATERNIONS[0, 20], 1), atol=0.01)
