"""Loading frames, training on them and acting on them, beside LeRobot.

    uv run benchmarks/cameras.py DATA

DATA is a LeRobot v3.0 dataset with video. Exits with 1 if a target is missed.
"""

import itertools
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import cyclopts
from peer import Peer, verdict
from rigs import JOINTS, arm_policy

import lissom
from lissom.config import TrainConfig
from lissom.data.readers.formats import open_datasets
from lissom.evaluation.latency import time_calls, typical_observations
from lissom.training.planning import plan_run
from lissom.training.trainer import Trainer

ROUNDS = 3
LOADING, WAITING, ACTING = 20, 0.05, 40
RIGS = [(3, 128, 128), (1, 96, 96), (2, 480, 640), (4, 480, 640)]
"""Cameras, height and width. The first has the target."""


def main(data: Path, *, peer_python: Path | None = None) -> int:
    """Compare loading and acting with LeRobot's.

    Args:
        data: The dataset.
        peer_python: A Python that has lerobot[dataset]. By default uv makes one.
    """
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LISSOM_CACHE"] = scratch
        loading, waiting = time_data(data, peer_python)
        acting = [time_acting(Path(scratch), *rig, peer_python) for rig in RIGS]
    return verdict(
        {
            f"batches come {loading:.0f} times faster (at least {LOADING})": loading >= LOADING,
            f"data takes {waiting:.1%} of training (under {WAITING:.0%})": waiting < WAITING,
            f"act() is {acting[0]:.0f} times faster (at least {ACTING})": acting[0] >= ACTING,
        }
    )


def time_data(data: Path, python: Path | None) -> tuple[float, float]:
    """How many times faster batches come than from LeRobot, and their share of a step."""
    config = TrainConfig()
    for cache in ("empty", "full"):
        began = time.perf_counter()
        manifest, demos = plan_run(open_datasets(data), config, None, quiet=True)
        seconds = time.perf_counter() - began
        print(
            f"cache {cache:6}  ready in {seconds:.1f} s, {len(demos.states) / seconds:.0f} frames/s"
        )
    trainer = Trainer(demos, manifest)
    frames = config.batch_size // manifest.config.samples_per_frame
    draw, ours, theirs = trainer.batches.draw, [], []
    with Peer("lerobot_loader.py", python, data, frames, config.tokens) as peer:
        for _ in range(ROUNDS):
            theirs.append(reply := peer.ask(20))
            began = time.perf_counter()
            for _ in range(1000):
                draw(demos.training, config.batch_size)
            ours.append(1000 * frames / (time.perf_counter() - began))
    rate, peer_rate = median(ours), median(r["rate"] for r in theirs)
    print(f"batches       {rate:.0f} frames/s; LeRobot with {reply['decoder']} {peer_rate:.0f}")

    waits = []

    def timed_draw(*arguments):
        began = time.perf_counter()
        batch = draw(*arguments)
        waits.append(time.perf_counter() - began)
        return batch

    trainer.batches.draw, began = timed_draw, time.perf_counter()
    for step in range(300):
        trainer.learn(step, 1e-3)
    seconds = time.perf_counter() - began
    print(f"training      {seconds / 0.3:.1f} ms a step, {sum(waits) / 0.3:.2f} ms of it for data")
    return rate / peer_rate, sum(waits) / seconds


def time_acting(scratch: Path, cameras: int, height: int, width: int, python: Path | None) -> float:
    policy = lissom.load(arm_policy(scratch / "policy", cameras, height, width), device="cpu")
    observations = itertools.cycle(typical_observations(policy.manifest))
    ours, theirs = [], []
    with Peer("lerobot_act.py", python, JOINTS, 0, JOINTS, cameras, height, width) as peer:
        peer.ask(1)
        for _ in range(ROUNDS):
            theirs += peer.ask(5 if height <= 128 else 1)["ms"]
            ours.append(time_calls(lambda: policy.act(next(observations)), 500).p50_ms)
    p50, peer_p50 = median(ours), median(theirs)
    rig = f"{cameras} x {width}x{height}"
    print(f"{rig:13} act() {p50:.2f} ms; ACT {peer_p50:.0f} ms; {peer_p50 / p50:.0f} times")
    return peer_p50 / p50


if __name__ == "__main__":
    cyclopts.run(main)
