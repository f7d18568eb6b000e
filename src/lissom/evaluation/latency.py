"""Time the whole of `Policy.act`, checks included."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.control.backends import has_cuda
from lissom.control.policy import Policy, load
from lissom.data.statistics import Scene
from lissom.devices import ActingDevice
from lissom.errors import ConfigError
from lissom.folder.manifest import Manifest
from lissom.spec import TASK, Cloud

MAX_CALLS = 10_000_000


@dataclass(frozen=True)
class Latency:
    calls: int
    p50_ms: float
    p99_ms: float
    max_ms: float
    rate_hz: float
    """The control rate at which 99% of calls finish in time."""

    def __str__(self) -> str:
        return (
            f"latency   p50 {self.p50_ms:.3f} ms, p99 {self.p99_ms:.3f} ms, "
            f"max {self.max_ms:.3f} ms over {self.calls} calls\n"
            f"rate      {self.rate_hz:.0f} Hz, with 99% of calls in time"
        )


@dataclass(frozen=True)
class DeviceLatencies(Latency):
    """The faster device's figures, and those of each."""

    device: str
    devices: dict[str, Latency]

    def __str__(self) -> str:
        return "\n".join(f"device    {name}\n{latency}" for name, latency in self.devices.items())


def measure_devices(folder: Path, calls: int | None, threads: int) -> DeviceLatencies:
    names: list[ActingDevice] = ["cpu", "cuda"] if has_cuda() else ["cpu"]
    each = {
        str(name): measure_latency(load(folder, threads=threads, device=name), calls)
        for name in names
    }
    faster = min(each, key=lambda name: each[name].p50_ms)
    return DeviceLatencies(**vars(each[faster]), device=faster, devices=each)


def measure_latency(policy: Policy, calls: int | None = None, seconds: float = 10) -> Latency:
    """Time `act` on made-up observations, by default for 10,000 calls or about `seconds`.

    This resets the policy.
    """
    observations = itertools.cycle(typical_observations(policy.manifest))

    def act() -> None:
        policy.act(next(observations))

    if calls is None:
        calls = min(10_000, math.ceil(1000 * seconds / time_calls(act, 10).p50_ms))
    latency = time_calls(act, calls)
    policy.reset()
    return latency


def time_calls(call: Callable[[], object], calls: int) -> Latency:
    """Time each call, after a warm-up of a tenth as many."""
    if not 0 < calls <= MAX_CALLS:
        raise ConfigError(f"The number of calls is {calls}; it must be 1 to {MAX_CALLS}.")
    seconds = np.empty(calls + calls // 10)
    for i in range(len(seconds)):
        began = time.perf_counter()
        call()
        seconds[i] = time.perf_counter() - began
    p50, p99, slowest = np.percentile(1000 * seconds[-calls:], [50, 99, 100]).tolist()
    return Latency(calls, p50, p99, slowest, rate_hz=1000 / p99)


def typical_observations(manifest: Manifest) -> list[dict[str, Any]]:
    """A smooth loop of observations, about as spread as the demonstrations.

    Frames and clouds are noise, at the full size of the dataset's.
    """
    spec, statistics = manifest.spec, manifest.statistics
    phases = np.linspace(0, math.tau, 100, endpoint=False)[:, None] + range(spec.state_dim)
    states = np.sin(phases) * statistics.state_scale + statistics.state_mean
    rng = np.random.default_rng(0)
    frames = {c.name: rng.integers(256, size=(4, *c.shape), dtype=np.uint8) for c in spec.cameras}
    for cloud, scene in zip(spec.clouds, statistics.scenes, strict=True):
        frames[cloud.name] = _typical_clouds(cloud, scene, rng)
    task = {TASK: spec.tasks[0]} if spec.tasks else {}
    return [
        {**spec.split(state), **{name: f[i % len(f)] for name, f in frames.items()}, **task}
        for i, state in enumerate(states)
    ]


def _typical_clouds(cloud: Cloud, scene: Scene, rng: np.random.Generator) -> NDArray[Any]:
    """Points, or depths, around the scene's centre."""
    if (camera := cloud.depth) is None:
        count = max(math.prod(cloud.shape) // min(cloud.shape), cloud.size)
        return rng.normal(scene.centre, scene.spread, (4, count, 3)).astype(np.float32)
    pose = camera.matrix
    depths = rng.normal((scene.centre - pose[:3, 3]) @ pose[:3, 2], scene.spread, (4, *camera.size))
    return (depths / (camera.scale or 1)).astype(np.float32)
