"""The exported file, run by ONNX Runtime alone."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
import torch
from arms import HOME, STATE, TOP, WRIST
from samples import run_lissom

import lissom
from lissom.exporting.resizing import Resize
from lissom.images import fitted, resize
from lissom.spec import Camera

HERE = Path(__file__).parent


class Exported:
    def __init__(self, path, seed=0):
        self.session = ort.InferenceSession(path.read_bytes())  # So no other file can help.
        self.inputs = {value.name: value for value in self.session.get_inputs()}
        self.memory = np.zeros(self.inputs["memory"].shape, np.float32)
        self.rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[1]))

    def plan(self, observation):
        noise = self.rng.standard_normal(self.inputs["noise"].shape, np.float32)
        given = observation | {"memory": self.memory, "noise": noise}
        action, plan, self.memory = self.session.run(None, {k: given[k] for k in self.inputs})
        np.testing.assert_array_equal(action, plan[0])
        return plan


def test_the_example_acts_as_the_policy_does_without_importing_lissom(reach_policy, tmp_path):
    result = run_lissom("export", reach_policy, "--out", tmp_path / "a/policy.onnx", "--json")
    written = json.loads(result.stdout)
    assert written["inputs"]["state"] == "float32 (2,)"
    program = (HERE.parent / "examples/exported.py").read_text()
    program += (
        "import sys; assert not {'lissom', 'torch'} & set(sys.modules); print(action.tolist())"
    )
    action = json.loads(
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "a")
    )
    policy, state = lissom.load(reach_policy), [150, 120]
    for _ in range(30):
        state = policy.act({"state": state, "goal": [110, 190]})
    np.testing.assert_allclose(action, state, atol=1e-3)
    assert bytes(Path(lissom.__file__).parent) not in Path(written["path"]).read_bytes()


def test_tasks_grippers_and_rotations_act_as_they_do_locally(tmp_path):
    folder, run = HERE / "fixtures/format-2", dict(np.load(HERE / "fixtures/format-2.npz"))
    limits = lissom.Limits(speed=0.3)
    exported = Exported(lissom.export(folder, tmp_path / "p.onnx", limits=limits).path, seed=4)
    policy = lissom.load(folder, seed=4, limits=limits)
    for tick in range(len(run["action"])):
        seen = {name: values[tick] for name, values in run.items()}
        policy.act(seen)
        seen = {k: v.astype("f") if v.dtype == float else v for k, v in seen.items()}
        seen["task"] = np.array([policy.spec.tasks.index(seen["task"])])
        np.testing.assert_allclose(exported.plan(seen), policy.plan, atol=1e-3)
    for task in (-1, 2):
        with pytest.raises(Exception, match="out of data bounds"):
            exported.plan(seen | {"task": np.array([task])})


def test_full_size_frames_and_jumps_act_as_they_do_locally_and_nan_is_refused(arm_policy, tmp_path):
    exported = Exported(lissom.export(arm_policy, tmp_path / "p.onnx").path)
    policy, rng = lissom.load(arm_policy), np.random.default_rng(0)
    for _ in range(20):
        top, wrist = rng.integers(256, size=(2, 50, 70, 3), dtype=np.uint8)
        seen = {STATE: rng.normal(HOME, 15).astype(np.float32), TOP: top, WRIST: wrist}
        policy.act(seen)
        np.testing.assert_allclose(exported.plan(seen), policy.plan, atol=0.01)
    for bad in (np.nan, np.inf, 1e9, 200):
        exported.memory = exported.memory * (bad != 200)  # Too far only for a start.
        with pytest.raises(Exception, match="refused: an input is not finite"):
            exported.plan(seen | {STATE: np.full(6, bad, np.float32)})


@pytest.mark.parametrize("shape", [(480, 640), (720, 1280), (224, 224), (301, 517), (96, 96)])
def test_resizing_matches_pillows(shape):
    frame = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    camera = Camera(name="c", shape=frame.shape, size=fitted(shape, 128))
    error = Resize(camera)(torch.tensor(frame)).numpy().astype(int) - resize(frame, camera.size)
    assert abs(error).max() <= 1
    assert abs(error).mean() < 0.1


def test_no_other_file_is_replaced(reach_policy):
    with pytest.raises(lissom.FolderError, match="--overwrite"):
        lissom.export(reach_policy, reach_policy / "step.onnx")
