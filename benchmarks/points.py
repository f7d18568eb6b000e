"""Size and speed of point-cloud policies, beside KAN-We-Flow's at its published size.

uv run benchmarks/points.py
"""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from peer import verdict
from torch.utils.flop_counter import FlopCounterMode

import lissom
from lissom.clouds import sample_cloud
from lissom.control.torch_backend import load_step
from lissom.evaluation.latency import time_calls
from lissom.folder.files import PolicyFiles
from lissom.spec import Cloud, DepthCamera

PAPER = {"preset": "kan-we-flow", "width": 512, "head_blocks": 3, "point_width": 256}
POLICIES = {
    "default": {},
    **{head: {"head": head, "width": 64} for head in ("mlp", "transformer", "rwkv-kan")},
    "preset": {"preset": "kan-we-flow"},
    "paper size": PAPER,
}
STATE, POINTS = "observation.state", "observation.points"


def surface(count: int, centre: tuple[float, ...] = (0, 0.6, 0.3)) -> np.ndarray:
    """Rolling ground, as a sensor would give it: unordered, with a tenth missing."""
    x, y = np.random.default_rng(0).uniform(-0.3, 0.3, (2, count))
    points = np.column_stack([x, y, 0.1 * np.sin(9 * x) * np.cos(7 * y)]) + centre
    points[::10] = np.nan
    return points.astype(np.float32)


def farthest_points(points: np.ndarray, count: int = 512) -> torch.Tensor:
    """The published sampler, in plain PyTorch."""
    valid = torch.from_numpy(points[np.isfinite(points).all(1)])
    chosen, gaps = [0], torch.full((len(valid),), torch.inf)
    while len(chosen) < count:
        gaps = gaps.minimum((valid - valid[chosen[-1]]).square().sum(1))
        chosen.append(int(gaps.argmax()))
    return valid[chosen]


def in_turn(calls: dict[str, Callable[[], object]], repeats: int = 30) -> dict[str, float]:
    """Median milliseconds. Taking turns spreads the machine's moods over all."""
    rounds = [[time_calls(call, repeats).p50_ms for call in calls.values()] for _ in range(7)]
    return dict(zip(calls, map(median, zip(*rounds, strict=True)), strict=True))


def cost(folder: Path, observation: dict) -> tuple[int, int, int]:
    """Parameters, FLOPs in one step's products, and bytes of weights and live activations."""
    weights = list(load_step(PolicyFiles.read(folder)).parameters())
    policy = lissom.load(folder, device="cpu", backend="torch")
    with FlopCounterMode(display=False) as counter:
        policy.act(observation)
    with torch.profiler.profile(profile_memory=True) as profile:
        policy.act(observation)
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    peak = np.cumsum([event.self_cpu_memory_usage for event in events]).max()
    count = sum(weight.numel() for weight in weights)
    return count, counter.get_total_flops(), 4 * count + int(peak)


def sampling() -> None:
    cloud = Cloud(name=POINTS, shape=(1, 3), size=512)
    print("| input | sampling, ms | farthest points, ms | ratio |")
    for count in (2048, 16_384):
        points = surface(count)
        ours = time_calls(partial(sample_cloud, cloud, points), 200).p50_ms
        theirs = time_calls(partial(farthest_points, points), 3).p50_ms
        print(f"| {count:,} points | {ours:.2f} | {theirs:.0f} | {theirs / ours:.0f} |")
    for size in ((128, 128), (480, 640), (1080, 1920)):
        camera = DepthCamera(size=size, intrinsics=(size[0], size[0], size[1] / 2, size[0] / 2))
        depth = np.fromfunction(lambda v, u: 900 + 100 * np.sin(u / 50) * np.cos(v / 70), size)
        call = partial(sample_cloud, cloud.model_copy(update={"depth": camera}), np.uint16(depth))
        print(f"| {size[1]}×{size[0]} depth | {time_calls(call, 200).p50_ms:.2f} |")


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        data = Path(scratch, "data")
        lissom.collect("metaworld/reach", data, episodes=3, observe="points", quiet=True)
        folders = {
            name: lissom.train(
                data, Path(scratch, name), steps=1, batch_size=4, quiet=True, **options
            )
            for name, options in POLICIES.items()
        }
        torch.set_num_threads(1)
        raw = {STATE: np.float32([0, 0.6, 0.2, 1]), POINTS: surface(4096)}
        ready = raw | {POINTS: farthest_points(raw[POINTS]).numpy()}
        calls = {
            name: partial(lissom.load(folder, device="cpu").act, raw)
            for name, folder in folders.items()
        }
        server = stack.enter_context(lissom.serve(folders["default"], port=0, device="cpu"))
        calls["served"] = partial(
            stack.enter_context(lissom.connect(server.url, deadline=9)).act, raw
        )
        calls["peer"] = partial(
            lissom.load(folders["paper size"], device="cpu", backend="torch").act, ready
        )
        times = in_turn(calls)
        costs = {name: cost(folder, ready) for name, folder in folders.items()}
    print("| policy | parameters, M | MFLOPs | memory, MB | act, ms | times faster |")
    for name, ms in times.items():
        figures = " | ".join(f"{n / 1e6:.2f}" for n in costs.get(name, ()))
        print(f"| {name} | {figures} | {ms:.2f} | {times['peer'] / ms:.1f} |")
    sampling()
    return verdict(
        {
            "under 3.4M parameters": costs["default"][0] < 3.4e6,
            "ten times faster than the paper's size": times["peer"] >= 10 * times["default"],
        }
    )


if __name__ == "__main__":
    sys.exit(main())
