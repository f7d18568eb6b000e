"""`LeRobotArm` on LeRobot's bimanual SO-101, YAM and LeKiwi drivers, with emulated hardware."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from arms import MockArm

import lissom
from lissom.robots import parking


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if "LEROBOT_PYTHON" not in os.environ:
        pytest.skip("set LEROBOT_PYTHON, as the README says")
    command = [os.environ["LEROBOT_PYTHON"], Path(__file__).with_name("lerobot_drivers_side.py")]
    output = subprocess.check_output(command, cwd=tmp_path_factory.mktemp("drivers"), timeout=300)
    return json.loads(output.splitlines()[-1])


def test_both_so101_arms_keep_torque_unless_it_is_disabled(outcomes):
    assert outcomes["default_torque"] == [True, True]
    assert outcomes["disabled_torque"] == [False, False]


def test_a_yam_is_at_its_rest_pose_when_torque_is_disabled(outcomes):
    np.testing.assert_allclose(outcomes["yam"]["release"], np.zeros((2, 6)), atol=2)
    np.testing.assert_allclose(outcomes["yam"]["speed"], [17, np.radians(17)])


def test_each_arm_declares_its_own_units(outcomes):
    assert outcomes["yam"]["schema"] == [["joint", "deg"], ["gripper", None], ["joint", "rad"]]


def test_a_lekiwi_connects_and_its_readings_age_when_the_host_is_silent(outcomes):
    lekiwi = outcomes["lekiwi"]
    assert (lekiwi["pan"], lekiwi["command"]) == (5, 6)
    assert lekiwi["live_age"] < 1 <= lekiwi["silent_age"]


def test_parking_limits_speed_keeps_the_grasp_and_ignores_ctrl_c(monkeypatch):
    def interrupt_sleep(_):
        if len(arm.commands) == 5:
            raise KeyboardInterrupt

    arm, speed = MockArm([60, -30, 12], ["a", "b", "gripper"]), np.array([15, 15, np.inf])
    arm.start(None)
    monkeypatch.setattr(parking.time, "sleep", interrupt_sleep)
    parking.park_arm(arm, np.array([61, -30, 2]), np.array([0, 0, 50]), speed, speed / 3)
    np.testing.assert_allclose(arm.pose, [0, 0, 2], atol=1e-9)
    assert 14 < abs(np.diff(arm.commands, axis=0)).max() / 0.02 <= 15
    arm.send = lambda _: None
    with pytest.raises(lissom.RobotError, match="b still 20 from its rest pose"):
        parking.park_arm(arm, arm.pose, np.array([0, 20, 50]), speed, speed / 3)
