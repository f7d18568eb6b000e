"""The CUDA paths, against eager PyTorch and against the CPU."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from kinds import KINDS, planned
from samples import SMALL, flags, run_lissom
from test_training import interrupt_at

import lissom
from lissom.control.cuda_backend import CudaStep
from lissom.control.planner import Planner
from lissom.control.torch_backend import open_torch
from lissom.evaluation.latency import typical_observations
from lissom.folder.files import PolicyFiles
from lissom.training import footage, loop
from lissom.training.objectives import OBJECTIVES
from lissom.training.team import Team
from lissom.training.trainer import Trainer

pytestmark = pytest.mark.gpu


def stirred(kind, device="cuda", graphed=True):
    """A trainer whose weights are all non-zero. One with its own objective runs eagerly."""
    manifest, demos = planned(kind)
    teach = None if graphed else OBJECTIVES[manifest.config.objective]
    trainer, generator = Trainer(demos, manifest, teach, Team(device)), torch.Generator()
    for weight in trainer.networks.parameters():
        weight.data += 0.02 * torch.randn(weight.shape, generator=generator).to(device)
    return trainer


def errors(trainer, steps=range(4)):
    return [trainer.learn(step, 1e-3) for step in steps]


@pytest.mark.parametrize("kind", KINDS)
def test_a_graph_trains_as_eager_steps_do(kind):
    graphed, eager = stirred(kind), stirred(kind, graphed=False)
    rounded = bool(planned(kind)[0].spec.cameras)
    np.testing.assert_allclose(errors(graphed), errors(eager), rtol=2e-2 if rounded else 1e-3)
    np.testing.assert_allclose(graphed.validate(), eager.validate(), rtol=2e-2)


@pytest.mark.parametrize("kind", ["cameras", "clouds"])
def test_frames_that_do_not_fit_are_streamed(kind, monkeypatch):
    resident = errors(stirred(kind))
    monkeypatch.setattr(footage, "_ROOM", 0)
    np.testing.assert_allclose(errors(stirred(kind)), resident, rtol=1e-2)


def test_a_program_that_allows_tf32_does_not_spoil_mean_flow():
    exact = errors(stirred("tasks"))
    torch.set_float32_matmul_precision("high")
    try:
        np.testing.assert_allclose(errors(stirred("tasks")), exact, rtol=1e-5)
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("kind", KINDS)
def test_the_graph_plans_as_the_cpu_does(kind):
    manifest, weights = planned(kind)[0], stirred(kind, "cpu").average.state_dict()
    weights = safetensors.torch.save({name: w.contiguous() for name, w in weights.items()})
    files = PolicyFiles(manifest, weights, b"")
    binders = CudaStep(files, 2), open_torch(files, 2, 1)
    planners = [Planner(manifest, bind, [0, 1], None) for bind in binders]
    observations, scale = typical_observations(manifest), np.max(manifest.statistics.plan_scale)
    for tick in range(6):
        for planner in planners:
            for episode in range(2):
                planner.observe(episode, observations[tick + 9 * episode])
        plans = [planner.replan(delay=tick % 2) for planner in planners]
        np.testing.assert_allclose(*plans, atol=5e-3 * scale)


def test_a_run_moves_between_devices_and_its_policy_runs_on_both(reach_zarr, tmp_path, monkeypatch):
    for device, stop in ("cuda", 300), ("cpu", 400):
        monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
        with interrupt_at(monkeypatch, stop):
            lissom.train(reach_zarr, tmp_path, resume=True, device=device, quiet=True, **SMALL)
    lissom.train(reach_zarr, tmp_path, resume=True, device="cuda", quiet=True)
    assert lissom.evaluate(tmp_path, "Reach-v0", episodes=20, workers=1, quiet=True).success >= 0.9
    cpu, gpu = (lissom.load(tmp_path, device=device) for device in ("cpu", "cuda"))
    assert (cpu.device, gpu.device) == ("cpu", "cuda")
    for observation in typical_observations(cpu.manifest)[:20]:
        np.testing.assert_allclose(gpu.act(observation), cpu.act(observation), atol=1e-2)


def test_clients_of_a_server_share_a_gpu_without_mixing(arm_policy):
    def episode(policy, seed):
        policy.reset(seed)
        return [policy.act(seen) for seen in typical_observations(policy.manifest)[seed:][:30]]

    def remote(seed):
        with lissom.connect(server.url, deadline=30) as policy:
            return episode(policy, seed)

    local = lissom.load(arm_policy, device="cuda")
    with lissom.serve(arm_policy, port=0, device="cuda") as server, ThreadPoolExecutor() as pool:
        for seed, actions in enumerate(list(pool.map(remote, range(4)))):
            np.testing.assert_allclose(actions, episode(local, seed), atol=1e-2)


def test_bench_shows_both_devices(arm_policy):
    printed = json.loads(run_lissom("bench", arm_policy, "--steps", 100, "--json").stdout)
    assert set(printed["devices"]) == {"cpu", "cuda"}
    assert printed["p50_ms"] == printed["devices"][printed["device"]]["p50_ms"]


def test_torchrun_trains_on_every_gpu_over_nccl(reach_zarr, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=gpu"]
    train = ["-m", "lissom", "train", reach_zarr, "--out", tmp_path, "--device", "cuda"]
    size = {"batch_size": 64 * torch.cuda.device_count()}
    subprocess.run([*launch, *train, *flags(SMALL | size)], check=True, timeout=300)
    assert lissom.evaluate(tmp_path, "Reach-v0", episodes=20, workers=1, quiet=True).success >= 0.9


def test_an_editor_that_leaves_the_gpu_trains_there(
    reach_zarr, reach_policy, tmp_path, monkeypatch
):
    monkeypatch.setenv("LISSOM_DEVICE", "cuda")
    lissom.train_editor(reach_policy, "residual", reach_zarr, tmp_path, steps=5, quiet=True)
    assert list(tmp_path.glob("*.onnx"))
