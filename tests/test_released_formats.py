"""Policy folders and datasets as earlier releases wrote them. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from arms import MockArm, pictures, replaying, sweeps
from samples import frames_of, select

import lissom

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_format_1_acts_as_it_did_when_written(backend):
    policy = lissom.load(FIXTURES / "format-1", backend=backend)
    for frame in map(json.loads, (FIXTURES / "format-1.jsonl").read_text().splitlines()):
        np.testing.assert_allclose(policy.act(frame), frame["action"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("backend", ["onnx", "torch"])
@pytest.mark.parametrize("name", ["format-2", "format-4", "format-5", "format-6", "format-7"])
def test_formats_2_and_4_to_7_act_as_they_did_when_written(name, backend):
    """Format 2 has two cameras, two tasks, an analogue gripper, an angle and a quaternion.

    Format 4 has guided keypoints, a carried column, a gripper's age and an ensemble.
    Format 5 has a transformer, a history, a streaming planner and smoothing.
    Format 6 has a cloud that is seen from the hand, the RWKV + KAN head and consistency flow.
    Format 7 has a pushed thing with a goal, and its run ends in a stall.
    """
    policy, run = lissom.load(FIXTURES / name, backend=backend), np.load(FIXTURES / f"{name}.npz")
    for tick, action in enumerate(run["action"]):
        observation = {name: values[tick] for name, values in run.items()}
        np.testing.assert_allclose(policy.act(observation), action, atol=1e-3, rtol=0)


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_format_3_acts_as_it_did_when_written(backend):
    """It is like format 2, and is asked across gaps and delays."""
    policy = lissom.load(FIXTURES / "format-3", backend=backend)
    run = dict(np.load(FIXTURES / "format-3.npz"))
    for tick, action in enumerate(run["action"]):
        observation = {name: values[tick] for name, values in run.items()}
        plan = policy.replan(observation, delay=tick % 3, steps_executed=1 + tick % 2)
        np.testing.assert_allclose(plan[tick % 3], action, atol=1e-3, rtol=0)
    assert [view.shape for view in policy.views] == [(12, 16, 3), (16, 16, 3)]


def test_a_recording_opens_whole_and_can_be_added_to(tmp_path):
    root, written = (
        shutil.copytree(FIXTURES / "recorded", tmp_path / "set"),
        np.load(FIXTURES / "recorded.npz"),
    )
    policy, arm = replaying(sweeps(cameras=True)), MockArm(frames=pictures())
    lissom.run(policy, arm, record=root, seconds=0.1, timeout=2, quiet=True)
    demos = select(root)
    assert demos.ends.tolist() == [10, 15]
    for name in ("states", "actions"):
        np.testing.assert_array_equal(getattr(demos, name)[:10], written[name])
    np.testing.assert_allclose(frames_of(demos, 1)[9], pictures()["wrist"], atol=3)


def test_a_format_1_policy_can_be_fine_tuned(reach_zarr, tmp_path):
    lissom.train(reach_zarr, tmp_path, start_from=FIXTURES / "format-1", steps=1, quiet=True)
    frame = json.loads((FIXTURES / "format-1.jsonl").read_text().splitlines()[0])
    np.testing.assert_allclose(lissom.load(tmp_path).act(frame), frame["action"], atol=0.1)
    assert lissom.load(tmp_path).manifest.statistics.responses


def test_a_collected_dataset_opens_whole():
    demos, written = select(FIXTURES / "collected"), np.load(FIXTURES / "collected.npz")
    for name in ("states", "actions", "ends"):
        np.testing.assert_array_equal(getattr(demos, name), written[name])
    blocks = frames_of(demos).reshape(-1, 4, 32, 4, 32, 3).mean((2, 4))
    np.testing.assert_allclose(blocks, written["blocks"], atol=1.5)


@pytest.mark.parametrize("editor", ["warm-start", "grip"])
def test_guard_format_1_judges_as_it_did_when_written(editor, tmp_path):
    """It was calibrated on the policy of format 4."""
    folder = shutil.copytree(FIXTURES / "format-4", tmp_path / "policy")
    shutil.copytree(FIXTURES / "guard-1", folder / "guard")
    run, guard = (
        np.load(FIXTURES / "format-4.npz"),
        lissom.Guard.load(folder, alpha=1, editor=editor),
    )
    for tick, score in enumerate(json.loads((FIXTURES / "guard-1.json").read_text())):
        verdict = guard({k: v[tick] for k, v in run.items()}, run["action"][tick:][: 1 + tick % 4])
        assert verdict.edited
        assert verdict.score == pytest.approx(score, abs=0.01)
