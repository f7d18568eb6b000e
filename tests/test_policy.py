import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import Reach

import lissom
from lissom.config import Replanning
from lissom.control.controller import Controller
from lissom.control.onnx_backend import open_onnx
from lissom.control.step import ControlStep
from lissom.control.torch_backend import open_torch
from lissom.data.statistics import Response
from lissom.folder.files import PolicyFiles
from lissom.nets.model import FlowModel

GOOD = {"state": np.array([150.0, 120.0, 7.0]), "goal": np.array([180.0, 170.0])}


def episode(policy, seed=500, steps=60):
    env, observations, actions = Reach(), [], []
    observation = env.reset(seed=seed)[0]
    for _ in range(steps):
        observations.append(observation)
        actions.append(policy.act(observation))
        observation = env.step(actions[-1])[0]
    return observations, np.array(actions)


def test_onnx_equals_pytorch_over_a_closed_loop_episode(reach_policy):
    onnx, reference = lissom.load(reach_policy), lissom.load(reach_policy, backend="torch")
    np.testing.assert_allclose(episode(onnx)[1], episode(reference)[1], atol=1e-3, rtol=0)
    np.testing.assert_allclose(onnx.plan, reference.plan, atol=1e-3, rtol=0)


@pytest.mark.parametrize("how", [{}, {"chunk": 4, "delay": 2}, {"chunk": 8, "cold": True}])
def test_a_batch_in_onnx_equals_single_episodes_in_pytorch(reach_policy, how):
    files, replanning = PolicyFiles.read(reach_policy), Replanning(**how)
    batch = Controller(files, range(3), replanning, open_onnx)
    singles = [Controller(files, [seed], replanning, open_torch) for seed in range(3)]
    recordings = [episode(lissom.load(reach_policy), seed, 20)[0] for seed in range(3)]
    for observations in zip(*recordings, strict=True):
        for i, observation in enumerate(observations):
            batch.observe(i, observation)
            singles[i].observe(0, observation)
        expected = np.concatenate([single.tick() for single in singles])
        np.testing.assert_allclose(batch.tick(), expected, atol=1e-3, rtol=0)


def test_warm_start_shifts_the_plan_and_keeps_its_near_end(reach_policy):
    manifest = PolicyFiles.read(reach_policy).manifest
    model = FlowModel(manifest.spec, manifest.config, manifest.statistics)
    seen = []
    model.head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[1:3]))
    step = ControlStep(model, manifest).eval()
    state = torch.tensor([[150.0, 120, 0, 0]])
    plan = state[:, :2] + torch.linspace(-5, 5, 24).view(1, 12, 2)
    memory = torch.cat([state, torch.zeros(1, 12 * 3)], dim=1)  # And an empty ensemble.
    for elapsed in (3, 0, 10):
        rest = {"elapsed": torch.tensor([elapsed]), "noise": torch.zeros(1, 12, 2)}
        step({"state": state, "memory": memory, "plan": plan} | rest)
    (noisy, times), first, used_up = seen
    assert times[0, 0].item() == pytest.approx(manifest.config.warm_start)
    assert not times[0, 9:].any()
    restored = noisy / times * model.codec.scale + model.codec.mean + state[:, :2]
    torch.testing.assert_close(restored[:, :9], plan[:, 3:], atol=1e-3, rtol=0)
    assert not any(tensor.any() for tensor in (*first, *used_up))


@pytest.mark.parametrize(
    ("how", "made_at"),
    [
        ({}, [0, 1, 2, 3, 4, 5, 6, 7]),
        ({"chunk": 3}, [0, 0, 0, 3, 3, 3, 6, 6]),
        ({"delay": 2}, [0, 0, 0, 1, 2, 3, 4, 5]),
        ({"chunk": 2, "delay": 3}, [0, 0, 0, 0, 0, 2, 2, 4]),
    ],
)
@pytest.mark.parametrize("forecast", [False, True])
def test_chunks_and_delay_execute_the_action_that_is_due(reach_policy, how, made_at, forecast):
    def clock(buffers):
        """Plans whose actions say when they were made and when they are due."""

        def run():
            buffers.next_plan[0, :, 0] = now = buffers.state[0, 0]
            buffers.next_plan[0, :, 1] = now + np.arange(-2, 10)

        return run

    files = PolicyFiles.read(reach_policy)
    # A world in which state[0] is the time, so that a forecast can be read off.
    responses = (Response(bias=1), *[Response()] * 3) if forecast else None
    statistics = files.manifest.statistics.model_copy(update={"responses": responses})
    files = replace(files, manifest=files.manifest.model_copy(update={"statistics": statistics}))
    controller = Controller(files, [0], Replanning(**how), lambda *_: clock, limits=None)
    for tick, made in enumerate(made_at):
        controller.observe(0, GOOD | {"state": [tick, 0]})
        lead = how.get("delay", 0) if forecast and made else 0
        assert controller.tick()[0, 0].tolist() == [made + lead, tick]


def test_the_seed_decides_the_actions_and_reset_forgets(reach_policy):
    policy = lissom.load(reach_policy, seed=1)
    first = episode(policy)[1]
    episode(policy, seed=9)
    policy.reset()
    assert policy.plan is None
    np.testing.assert_array_equal(episode(policy)[1], first)
    policy.reset(seed=2)
    second = episode(policy)[1]
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(episode(lissom.load(reach_policy, seed=2))[1], second)


def test_results_belong_to_the_caller(reach_policy):
    policy, twin = lissom.load(reach_policy), lissom.load(reach_policy)
    action, expected = policy.act(GOOD), twin.act(GOOD)
    assert policy.plan.shape == (10, 2)
    np.testing.assert_array_equal(policy.plan[0], action)
    policy.plan[:] = 0
    np.testing.assert_array_equal(policy.act(GOOD), twin.act(GOOD))
    np.testing.assert_array_equal(action, expected)


@pytest.mark.parametrize("state", [[150, 120], (150, 120, np.nan), np.array([150, 120, 7], ">i4")])
def test_a_sliced_input_may_come_whole_or_sliced(reach_policy, state):
    action = lissom.load(reach_policy).act(GOOD | {"state": state, "other": None})
    np.testing.assert_array_equal(action, lissom.load(reach_policy).act(GOOD))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"state": [1, 2], "gaol": [1, 2]}, r"missing 'goal'.*'gaol'"),
        (GOOD | {"goal": np.ones((1, 2))}, r"'goal' has shape \(1, 2\); expected \(2,\).*batch"),
        (GOOD | {"goal": np.ones(3)}, r"shape \(3,\)"),
        (GOOD | {"goal": 1.0}, r"shape \(\)"),
        (GOOD | {"state": np.ones(4)}, r"expected \(3,\), or \(2,\)"),
        (GOOD | {"goal": [1, np.nan]}, r"goal\[1\] is nan"),
        (GOOD | {"goal": [1e300, 1]}, r"goal\[0\] is inf"),
        (GOOD | {"state": [150, -65535]}, r"state\[1\] is -65535.*units"),
        (GOOD | {"goal": ["1", "2"]}, "must hold numbers"),
        (GOOD | {"goal": None}, "must hold numbers"),
        (GOOD | {"goal": [1j, 1]}, "must hold numbers"),
        (GOOD | {"goal": [[1], [1, 2]]}, "not an array"),
        (np.ones(4), "is a dict"),
    ],
)
def test_a_rejected_observation_leaves_no_trace(reach_policy, observation, message):
    policy, twin = lissom.load(reach_policy), lissom.load(reach_policy)
    for _ in range(3):
        np.testing.assert_array_equal(policy.act(GOOD), twin.act(GOOD))
        with pytest.raises(lissom.ObservationError, match=message):
            policy.act(observation)
        np.testing.assert_array_equal(policy.plan, twin.plan)


def test_a_plan_that_is_not_finite_is_never_executed(reach_policy):
    def broken(files, batch, threads):
        return lambda buffers: lambda: buffers.next_plan.put(-1, np.nan)

    controller = Controller(PolicyFiles.read(reach_policy), [0], backend=broken)
    controller.observe(0, GOOD)
    with pytest.raises(lissom.ObservationError, match="no finite plan"):
        controller.tick()


def test_acting_does_not_import_pytorch(reach_policy):
    program = (
        "import sys, lissom\n"
        "lissom.load(sys.argv[1]).act({'state': [1, 2], 'goal': [3, 4]})\n"
        "print('torch' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program, reach_policy]).strip() == b"False"
    )


@pytest.mark.parametrize("name", ["policy.json", "weights.safetensors", "step.onnx"])
@pytest.mark.parametrize("keep", [None, 0, 0.5])
def test_a_truncated_folder_names_the_file(reach_policy, tmp_path, name, keep):
    file = shutil.copytree(reach_policy, tmp_path / "copy") / name
    content = file.read_bytes()
    file.unlink()
    if keep is not None:
        file.write_bytes(content[: int(keep * len(content))])
    with pytest.raises(lissom.FolderError, match=name):
        lissom.load(file.parent)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format=99, novelty=1), "format 99, newer .* Upgrade"),
        (lambda m: m.pop("format"), "no format"),
        (lambda m: m.pop("statistics"), "statistics is missing"),
        (lambda m: m["config"].update(horizon=5), "does not fit"),
        (lambda m: m["spec"]["inputs"].pop(), "does not fit"),
        (lambda m: m["spec"].update(anchors=[0, 9]), "anchor"),
        (lambda m: m["spec"]["inputs"][0].update(columns=[0, 5]), "columns"),
    ],
)
def test_a_foreign_manifest_is_explained(reach_policy, tmp_path, edit, message):
    file = shutil.copytree(reach_policy, tmp_path / "copy") / "policy.json"
    manifest = json.loads(file.read_text())
    edit(manifest)
    file.write_text(json.dumps(manifest))
    with pytest.raises(lissom.FolderError, match=message):
        lissom.load(file.parent)


def test_a_folder_holds_no_local_paths(reach_policy, reach_zarr):
    for name in ("policy.json", "weights.safetensors", "step.onnx"):
        content = (reach_policy / name).read_bytes()
        for path in (Path(lissom.__file__).parent, Path(torch.__file__).parent, reach_zarr):
            assert bytes(path) not in content


@pytest.mark.parametrize("options", [{"device": "tpu"}, {"threads": 0}, {"seed": -1}])
def test_bad_load_options_are_named(reach_policy, options):
    with pytest.raises(lissom.ConfigError, match=next(iter(options))):
        lissom.load(reach_policy, **options)
