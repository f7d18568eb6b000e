"""Execute every `lissom run` command of the manual, against stand-ins for arms and cameras."""

import re
import shlex
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from arms import HOME, NAMES, STATE, TOP, WRIST, pictures, sweeps
from servers import foreign

import lissom
from lissom.cli import app
from lissom.robots.lerobot import LeRobotArm
from lissom.running import servo

ROOT = Path(__file__).parents[1]
SO101_FLAGS = "--robot so101 --address /dev/ttyACM0 --set id=my_arm --camera top=0 wrist=2"
TRAINING_OPTIONS = {"steps": 2, "width": 8, "image_size": 16, "quiet": True}


def list_run_commands():
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    text = "".join(re.findall("```sh\n(.*?)```", "".join(map(Path.read_text, pages)), re.DOTALL))
    lines = text.replace("\\\n", "").splitlines()
    return [" ".join(line.split()) for line in lines if line.startswith("lissom run")]


COMMANDS = list_run_commands()


class CaptureStandIn:
    """An OpenCV camera: index 0 is the top one, and 2 the wrist's."""

    def __init__(self, index):
        self._frame = pictures()[{0: "top", 2: "wrist"}[index]]

    def read(self):
        time.sleep(0.02)
        return True, self._frame

    def set(self, *_):
        return True

    def release(self):
        pass


@pytest.fixture
def so101_commands(monkeypatch):
    """Stand in for LeRobot's SO-101 driver, and return the commands that it receives."""
    commands, features = [], dict.fromkeys(NAMES, float)
    driver = SimpleNamespace(
        name="so101_follower",
        is_connected=True,
        action_features=features,
        observation_features=features,
        get_observation=lambda: commands[-1] if commands else dict(zip(NAMES, HOME, strict=True)),
        send_action=commands.append,
        disconnect=lambda: None,
    )

    def open_driver(robot_type, address, options):
        assert (robot_type, address, options) == (driver.name, "/dev/ttyACM0", {"id": "my_arm"})
        return LeRobotArm(driver)

    monkeypatch.setattr(LeRobotArm, "open", open_driver)
    monkeypatch.setattr(pytest.importorskip("cv2"), "VideoCapture", CaptureStandIn)
    return commands


@pytest.fixture
def franka(monkeypatch):
    from franky_stand_in import ArmStandIn

    arm = ArmStandIn()
    monkeypatch.setattr(pytest.importorskip("franky"), "Robot", arm.connect)
    return arm


@pytest.fixture
def execute(monkeypatch, capsys):
    """Return a function that executes a command for a short episode, and returns its output."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(servo, "_SETTLING_TIME_S", 0)

    def execute_command(command, policy_directory):
        words = shlex.split(command.replace("runs/pick", str(policy_directory)), comments=True)
        app([*words[1:], "--seconds", "0.3", "--timeout", "5"], exit_on_error=False)
        return capsys.readouterr().out

    return execute_command


def test_each_command_has_a_test():
    assert all("so101" in command or "…" in command or "franka" in command for command in COMMANDS)
    assert any("top=0 wrist=2" in command for command in COMMANDS)


@pytest.mark.parametrize("command", [c for c in COMMANDS if "so101" in c])
def test_an_so101_command_passes_its_dry_run_and_then_drives(
    command, so101_commands, execute, arm_policy, tmp_path
):
    if "wrist" not in command:
        arm_policy = lissom.train(
            sweeps(cameras=True), tmp_path, inputs=[STATE, TOP], **TRAINING_OPTIONS
        )
    lines = execute(command, arm_policy).splitlines()
    assert not so101_commands
    assert lines[-1].startswith(f"  ok      scene   '{WRIST if 'wrist' in command else TOP}'")
    assert "checklist" not in execute(command.replace(" --dry-run", ""), arm_policy)
    assert so101_commands[-1][NAMES[0]] > 1


@pytest.mark.parametrize("command", [c for c in COMMANDS if "…" in c])
def test_an_openpi_server_drives_the_arm(command, so101_commands, execute, arm_policy):
    requests, target = [], np.add(HOME, [5, 0, 0, 0, 0, 0])
    with foreign(lambda request: requests.append(request) or np.tile(target, (10, 1))) as url:
        command = command.replace("ws://HOST:8000", url).replace("--robot …", SO101_FLAGS)
        execute(command, arm_policy)
    np.testing.assert_array_equal(requests[-1]["observation/image"], pictures()["top"])
    assert so101_commands[-1][NAMES[0]] == pytest.approx(5, abs=1)


@pytest.mark.parametrize("command", [c for c in COMMANDS if "franka" in c])
def test_a_franka_command_drives_the_arm(command, franka, execute, tmp_path):
    home = franka.joints
    data, requests = sweeps(home, np.full(7, 0.2), None, None), []
    lissom.train(data, tmp_path, holdout=0.4, **TRAINING_OPTIONS)
    with ExitStack() as stack:
        if "--agent" in command:
            lissom.calibrate(tmp_path, data, quiet=True)
            plan = data.episodes[0].tracks["action"].read()[10:20]
            url = stack.enter_context(foreign(lambda request: requests.append(request) or plan))
            command = command.replace("ws://127.0.0.1:8000", url)
        execute(command, tmp_path)
    assert all(request["prompt"] in command for request in requests)
    assert bool(requests) == ("--agent" in command)
    assert abs(franka.joints - home).max() > 0.005
    assert not franka.is_in_control
