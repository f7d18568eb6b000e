import runpy
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_own_arrays_reaches_its_goal():
    names = runpy.run_path(str(EXAMPLES / "own_arrays.py"))
    assert np.linalg.norm(names["joints"] - names["goal"]) < 0.05


def test_own_robot_reaches_its_goal(reach_policy, monkeypatch):
    monkeypatch.setattr("sys.argv", ["own_robot.py", str(reach_policy)])
    robot = runpy.run_path(str(EXAMPLES / "own_robot.py"))["robot"]
    assert np.linalg.norm(robot.position - robot.goal) < 5
