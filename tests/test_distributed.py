"""Several processes that train one policy."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import safetensors.numpy
import torch
from kinds import KINDS, planned
from samples import flags, write_zarr
from test_cameras import looking

import lissom
from lissom.training.checkpoint import Checkpoint
from lissom.training.team import Team
from lissom.training.trainer import Trainer

OPTIONS = {"steps": 50, "width": 16, "batch_size": 32, "image_size": 32}
# In bfloat16, each process would round its part of a gradient differently from the whole.
FLOAT32_SCRIPT = """\
from lissom.cli import main
from lissom.nets import camera_encoder
from lissom.training import loop, optimizer
camera_encoder.supports_bfloat16 = optimizer.supports_bfloat16 = lambda device: False
loop.CHECKPOINT_SECONDS = -1
main()
"""


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr("lissom.nets.camera_encoder.supports_bfloat16", lambda device: False)
    monkeypatch.setattr("lissom.training.optimizer.supports_bfloat16", lambda device: False)


class Member(Team):
    """Keeps what it would have sent."""

    def __init__(self, rank, size):
        super().__init__("cpu")
        self.rank, self.size = rank, size

    def average(self, tensors):
        self.sent = torch.cat([tensor.flatten() for tensor in tensors])


@pytest.mark.parametrize("kind", KINDS)
def test_the_shares_of_a_batch_give_the_gradient_of_the_whole(kind, float32):
    """From weights that are all non-zero, so that mean flow's extra pass counts."""
    manifest, demos = planned(kind)
    alone, *team = members = [Member(0, 1), *(Member(rank, 3) for rank in range(3))]
    for member in members:
        trainer = Trainer(demos, manifest, team=member)
        torch.manual_seed(0)
        for weight in trainer.networks.parameters():
            weight.data += 0.05 * torch.randn_like(weight)
        trainer.learn(3, 1e-3)
    shared = torch.stack([member.sent for member in team]).mean(0)
    assert (shared - alone.sent).norm() < 1e-3 * alone.sent.norm()
    assert (team[0].sent - alone.sent).norm() > 1e-2 * alone.sent.norm()


def test_a_batch_that_cannot_be_shared_is_refused():
    manifest, demos = planned("cameras")
    with pytest.raises(lissom.ConfigError, match="multiple of 80, such as 80"):
        Trainer(demos, manifest, team=Member(0, 5))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    episodes = [looking(seed) for seed in range(8)]
    episodes = [episode | {"state": episode.pop("arm")} for episode in episodes]
    return write_zarr(tmp_path_factory.mktemp("data") / "look.zarr", episodes)


def torchrun(*arguments, nodes=1, node=0, port=None, cache=None):
    """Two processes in all, on the loopback interface."""
    layout = {"nnodes": nodes, "node_rank": node, "nproc_per_node": 2 // nodes}
    layout |= {"master_addr": "127.0.0.1", "master_port": port or free_port()}
    command = [sys.executable, "-m", "torch.distributed.run", *flags(layout), *map(str, arguments)]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    env |= {"LISSOM_CACHE": str(cache)} if cache else {}
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_processes_killed_and_resumed_reach_the_weights_of_one(data, tmp_path, float32):
    alone = lissom.train(data, tmp_path / "alone", quiet=True, **OPTIONS)
    out, script = tmp_path / "team", tmp_path / "often.py"
    script.write_text(FLOAT32_SCRIPT)
    train, checkpoint = ("train", data, "--out", out), out / "checkpoint.safetensors"
    with torchrun(script, *train, *flags(OPTIONS), cache=tmp_path / "cache") as run:
        while not (checkpoint.exists() and Checkpoint.read(checkpoint).step > 10):
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.01)
        workers = psutil.Process(run.pid).children()
        next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
        said = run.stderr.read()
    assert run.returncode != 0
    assert said.count("8 episodes") == said.count("in 2 processes") == 1
    assert len(list((tmp_path / "cache/frames").iterdir())) == 2
    saved = Checkpoint.read(checkpoint).step
    assert 10 < saved < OPTIONS["steps"]

    # The second of two nodes has a cache of its own, and cannot see the folder.
    port, elsewhere = free_port(), ("train", data, "--out", tmp_path / "elsewhere")
    nodes = [
        torchrun(script, *command, "--resume", nodes=2, node=i, port=port, cache=cache)
        for i, (command, cache) in enumerate([(train, None), (elsewhere, tmp_path / "other")])
    ]
    said = [node.communicate(timeout=300)[1] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], said
    assert f"resumed   at step {saved}" in said[0]
    assert not (tmp_path / "elsewhere").exists()
    one, two = (safetensors.numpy.load_file(f / "weights.safetensors") for f in (alone, out))
    # Adam magnifies the rounding in weights that have no gradient, such as a softmax's bias.
    gaps = np.concatenate([abs(two[name] - one[name]).ravel() for name in one])
    assert np.median(gaps) < 1e-5, np.quantile(gaps, [0.5, 0.9, 0.99, 1])
    assert np.quantile(gaps, 0.99) < 1e-4
    lissom.load(out)


def test_processes_agree_on_how_many_steps_fit_the_minutes(reach_zarr, tmp_path):
    options = flags({"minutes": 0.01, "width": 8, "batch_size": 8})
    run = torchrun("-m", "lissom", "train", reach_zarr, "--out", tmp_path, *options)
    said = run.communicate(timeout=300)[1]
    assert run.returncode == 0, said
    steps = json.loads((tmp_path / "policy.json").read_text())["steps"]
    assert f"minutes is {steps} steps" in said
