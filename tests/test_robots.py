"""The adapters. The Franka's meets franky-sim, and the UR's a stand-in for its library."""

import json
import subprocess
import sys
import threading
import time
import warnings
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import av
import numpy as np
import pytest
from arms import FPS, HOME, NAMES, MockArm, pictures, replaying, sweeps
from drawn_robots import run_in_virtual_time
from franky_stand_in import ArmStandIn
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import lissom
from lissom.robots.lerobot import LeRobotArm
from lissom.robots.options import ArmOptions
from lissom.robots.tool import Tool
from lissom.schema.geometry import from_rotation

HERE = Path(__file__).parent


@pytest.mark.parametrize("orientation", ["xyzw", "wxyz", "euler", "rotvec"])
@given(st.integers(0, 1000))
def test_a_tool_pointing_down_is_interpolated_the_short_way(orientation, seed):
    """There, every spelling is at the place where it leaps."""
    tool, rng = Tool(orientation), np.random.default_rng(seed)
    one, other = Rotation.from_rotvec(rng.normal(0, 0.1, (2, 3))) * Rotation.from_euler("x", np.pi)
    start = tool.join([1, 2, 3], one)
    end = np.append(start[:3], from_rotation(tool.groups[1], other, start[3:]))
    assert tool.rotation(end, None).approx_equal(other)
    assert (tool.rotation((start + end) / 2, None) * one.inv()).magnitude() < 0.5


def test_quaternions_are_in_the_order_asked_for():
    turn = Rotation.from_euler("z", np.pi / 3)
    np.testing.assert_allclose(Tool("wxyz").join([0] * 3, turn)[3:], [0.75**0.5, 0, 0, 0.5])
    np.testing.assert_allclose(Tool("xyzw").join([0] * 3, turn)[3:], [0, 0, 0.5, 0.75**0.5])


@pytest.mark.parametrize("options", [{"space": "cartesian"}, {"gripper": (1, 1)}, {"ip": "x"}])
def test_an_arm_is_not_guessed_at(options):
    with pytest.raises(lissom.ConfigError, match=next(iter(options))):
        ArmOptions.parse(options)


@pytest.mark.alone
def test_the_franka_against_its_simulator():
    pytest.importorskip("franky_sim")
    isolated = ["unshare", "--map-root-user", "--net"]
    if subprocess.run(["env", *isolated, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    # The simulated arm sporadically overshoots its commands, for a reason that is not yet known.
    for _ in range(3):
        try:
            return check_simulated_franka(isolated)
        except AssertionError as error:
            warnings.warn(f"Repeating the Franka simulation after: {error}", stacklevel=1)
    return check_simulated_franka(isolated)


def check_simulated_franka(isolated):
    output = subprocess.check_output(
        [*isolated, sys.executable, HERE / "franka_side.py"], timeout=300
    )
    joints, cartesian, interrupted = json.loads(output.splitlines()[-1]).values()
    np.testing.assert_allclose(joints["farthest"][:7], joints["wanted"][:7], atol=0.04)
    assert joints["gripper"] > 0.9  # Closed, in this dataset's terms.
    np.testing.assert_allclose(cartesian["farthest"][:3], cartesian["wanted"][:3], atol=0.015)
    np.testing.assert_allclose(cartesian["farthest"][3:], cartesian["wanted"][3:], atol=0.06)
    assert interrupted["interrupted"]
    assert 0.03 < interrupted["end"][0] < 0.9 * interrupted["wanted"][0]
    for result in (joints, cartesian, interrupted):
        assert result["drift"] < 0.005
        assert not result["in_control"]


@pytest.fixture
def controller(monkeypatch):
    """ur_rtde's three interfaces, with only the methods that the real ones have."""
    pytest.importorskip("rtde_control")
    from lissom.robots import ur

    arm = SimpleNamespace(
        q=[0, -1.5, 1.5, -1.5, -1.5, 0], tool=[0.4, 0, 0.3, 0, np.pi, 0], out=False
    )
    for name in ("control", "receive", "io"):
        module = getattr(ur, f"rtde_{name}")
        (kind,) = (
            key for key in dir(module) if key.startswith("RTDE") and key.endswith("Interface")
        )
        monkeypatch.setattr(module, kind, made := create_autospec(getattr(module, kind)))
        setattr(arm, name, made.return_value)

    def servo(field):
        def move(target, speed, acceleration, seconds, lookahead, gain):
            assert (len(target), seconds) == (6, 1 / 125)
            assert 0.03 <= lookahead <= 0.2
            assert 100 <= gain <= 2000
            setattr(arm, field, target)
            return True

        return move

    arm.control.servoJ.side_effect, arm.control.servoL.side_effect = servo("q"), servo("tool")
    arm.io.setToolDigitalOut.side_effect = lambda _, high: setattr(arm, "out", high) or True
    sensors = arm.receive
    sensors.getTimestamp.side_effect, sensors.getActualQ.side_effect = time.time, lambda: arm.q
    sensors.getActualTCPPose.side_effect = sensors.getTargetTCPPose.side_effect = lambda: arm.tool
    sensors.getActualQd.return_value = [0] * 6
    sensors.getDigitalOutState.side_effect = lambda pin: pin == 16 and arm.out
    sensors.isProtectiveStopped.return_value = sensors.isEmergencyStopped.return_value = False
    return arm


def on_ur(home, swing, grip=None, settings=None, **options):
    policy = replaying(sweeps(np.array(home), np.array(swing), None, grip))
    options = {"seconds": 0.7, "timeout": 2, "quiet": True} | options
    return lissom.run(policy, "ur", address="stand-in", settings=settings, **options)


def test_the_ur_servos_joints_and_a_gripper_under_a_watchdog(controller):
    on_ur([*controller.q, 1], [0.2] * 7, (1, 0), {"gripper": (0, 1)})
    calls = [call[0] for call in controller.control.method_calls if call[0] != "servoJ"]
    assert calls == ["setWatchdog", "servoStop", "stopScript", "disconnect"] * 2
    assert 0.12 < controller.q[0] < 0.2
    controller.io.setToolDigitalOut.assert_called_once_with(0, True)


def test_the_ur_executes_joint_velocities_as_velocities(controller):
    home, names = np.array(controller.q), [f"joint_{index}" for index in range(6)]
    path = home + 0.2 * np.sin(np.linspace(0, np.pi, 21))[:, None] ** 2
    data = lissom.Episodes.from_arrays(
        [{"state": path[:-1], "action": 10 * np.diff(path, axis=0)}] * 3, 10
    )
    names = {"state": tuple(names), "action": tuple(f"{name}_vel" for name in names)}
    data = replace(data, columns={k: replace(data.columns[k], names=v) for k, v in names.items()})
    run_in_virtual_time(replaying(data), "ur", address="stand-in", seconds=1)
    np.testing.assert_allclose(controller.q, home + 0.2, atol=0.03)


def test_the_ur_keeps_its_orientation_when_only_a_position_is_commanded(controller):
    on_ur(controller.tool[:3], [0.05] * 3, settings={"space": "cartesian", "orientation": "fixed"})
    assert 0.43 < controller.tool[0] < 0.45
    np.testing.assert_allclose(np.abs(controller.tool[3:]), [0, np.pi, 0], atol=1e-6)


def test_the_ur_is_left_alone_in_a_dry_run_and_its_faults_are_errors(controller):
    on_ur(controller.q, [0.2] * 6, dry_run=True, seconds=0.1)
    assert not controller.control.method_calls
    controller.control.servoJ.side_effect = lambda *_: False
    with pytest.raises(lissom.RobotError, match="refused a command"):
        on_ur(controller.q, [0.2] * 6)
    controller.control.stopScript.assert_called_once()
    controller.receive.getTimestamp.side_effect = lambda: 7.0
    with pytest.raises(lissom.RobotError, match="stale"):
        on_ur(controller.q, [0.2] * 6, dry_run=True, timeout=0.3)


def test_the_ur_ends_its_program_even_if_braking_fails(controller):
    controller.control.servoStop.side_effect = RuntimeError("no reply")
    with pytest.raises(lissom.RobotError, match="no reply"):
        on_ur(controller.q, [0.2] * 6)
    controller.control.stopScript.assert_called_once()
    controller.control.disconnect.assert_called_once()


def test_a_cartesian_ur_stops_when_a_joint_is_too_fast(controller):
    controller.receive.getActualQd.return_value = [0, 0, 0, -3, 0, 0]
    settings = {"space": "cartesian", "orientation": "fixed"}
    with pytest.raises(lissom.RobotError, match="wrist_1 moves at 3 rad/s"):
        on_ur(controller.tool[:3], [0.05] * 3, settings=settings)
    controller.control.stopScript.assert_called_once()


@pytest.mark.parametrize(
    ("robot", "orientation", "mode"), [("franka", "xyzw", "delta"), ("ur", "rotvec", "velocity")]
)
def test_cartesian_increments_drive_an_arm(controller, monkeypatch, robot, orientation, mode):
    """The tool points down, where its representation is discontinuous."""
    franka = ArmStandIn()
    monkeypatch.setattr(pytest.importorskip("franky"), "Robot", franka.connect)
    tool, start = Tool(orientation), np.array([0.4, 0, 0.3])
    start_rotation = Rotation.from_euler("x" if robot == "franka" else "y", np.pi)
    progress = np.sin(np.linspace(0, np.pi / 2, 26))[:, None] ** 2
    motion, episodes = np.array([0.03, -0.02, 0.01, 0.1, -0.05, 0.15]), []
    for scale in (1, 0.9, 1.1, 0.8, 1.2):
        path = scale * progress * motion
        rotations = Rotation.from_rotvec(path[:, 3:]) * start_rotation
        states = [tool.join(start + p[:3], r) for p, r in zip(path, rotations, strict=True)]
        actions = np.diff(path, axis=0) * (FPS if mode == "velocity" else 1)
        episodes.append({"state": np.array(states[:-1]), "action": actions})
    rotation_fields = "quaternion order=xyzw" if orientation == "xyzw" else "rotvec"
    feature_schema = [
        "state[:3] quantity=cartesian",
        f"state[3:] rotation={rotation_fields}",
        f"action[:3] quantity=cartesian mode={mode} scale=1 measured=state[:3]",
        f"action[3:] rotation=rotvec mode={mode} scale=1 measured=state[3:]",
    ]
    policy = replaying(lissom.Episodes.from_arrays(episodes, FPS), feature_schema=feature_schema)
    settings = {"space": "cartesian", "orientation": orientation}
    lissom.run(
        policy, robot, address="stand-in", settings=settings, seconds=0.5, timeout=2, quiet=True
    )
    pose = franka.targets[-1] if robot == "franka" else np.array(controller.tool)
    np.testing.assert_allclose(pose[:3] - start, motion[:3], atol=0.004)
    turn = tool.rotation(pose, None) * start_rotation.inv()
    np.testing.assert_allclose(turn.as_rotvec(), motion[3:], atol=0.02)


def test_a_lerobot_robot_is_never_read_and_written_at_once_and_its_cameras_can_go_stale():
    line, camera = threading.Lock(), SimpleNamespace(latest_timestamp=None)
    joints = dict(zip(NAMES, HOME, strict=True))

    def on_the_line(action=()):
        assert line.acquire(blocking=False)
        time.sleep(0.002)
        joints.update(action)
        line.release()
        return dict(joints)

    features = dict.fromkeys(NAMES, float)
    robot = SimpleNamespace(name="arm", is_connected=True, cameras={"top": camera})
    robot.action_features = robot.observation_features = features
    robot.get_observation = robot.send_action = on_the_line
    lissom.run(replaying(sweeps()), LeRobotArm(robot), seconds=0.5, timeout=2, quiet=True)
    assert joints[NAMES[0]] > 25
    camera.latest_timestamp = time.perf_counter() - 5
    with pytest.raises(lissom.RobotError, match="stale"):
        lissom.run(replaying(sweeps()), LeRobotArm(robot), quiet=True)
    robot.action_features = {"delta_x": float}
    with pytest.raises(lissom.ConfigError, match="neither positions"):
        LeRobotArm(robot)


def test_a_camera_gives_rgb_and_stops_the_arm_when_it_ends(arm_policy, tmp_path):
    from lissom.robots.cameras import LiveCamera

    with av.open(video := str(tmp_path / "top.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", 30, width=70, height=50)
        frame = pictures()["top"].copy()
        frame[:16, :16] = 255, 0, 0
        red = av.VideoFrame.from_ndarray(frame, "rgb24")
        container.mux(stream.encode(red) + stream.encode())
    np.testing.assert_allclose(LiveCamera("top", video, None).newest[0][9, 9], (255, 0, 0), atol=6)
    arm = MockArm(frames={"wrist": pictures()["wrist"]})
    options = {"seconds": 9, "timeout": 1.5, "unchecked": True, "quiet": True}
    with pytest.raises(lissom.RobotError, match="camera 'top' is stale"):
        lissom.run(arm_policy, arm, camera={"top": video}, **options)
    arm.assert_safe()
    with pytest.raises(lissom.RobotError, match="'top' gives no frames"):
        lissom.run(arm_policy, arm, camera={"top": str(tmp_path / "absent.mp4")}, quiet=True)
