"""A policy's whole `act()` against one plan from LeRobot's ACT, each on one thread.

    uv run benchmarks/latency.py runs/pusht

The two take turns, so that both meet the same machine. Exits with 1 if a target is missed.
"""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

import cyclopts
import numpy as np
import psutil
import safetensors.numpy
import threadpoolctl
from peer import Peer, verdict

import lissom
from lissom.evaluation.latency import time_calls, typical_observations

ROUNDS, CALLS, PLANS = 10, 10_000, 20
SPEED_UP, TAIL, GROWTH_KIB = 250, 3, 64


def main(folder: Path, *, peer_python: Path | None = None, steps: int = 1_000_000) -> int:
    """Compare latency, then watch memory.

    Args:
        folder: The policy folder.
        peer_python: A Python that has LeRobot. By default uv makes one.
        steps: Steps over which to watch resident memory.
    """
    policy = lissom.load(folder, threads=1, device="cpu")
    observations = itertools.cycle(typical_observations(policy.manifest))

    def act() -> None:
        policy.act(next(observations))

    ours, theirs = [], []
    spec = policy.spec
    sizes = spec.action_dim, max(spec.state_dim - spec.action_dim, 1), spec.action_dim
    with Peer("lerobot_act.py", peer_python, *sizes) as peer:
        version = peer.ask(PLANS)["version"]  # This also warms it up.
        for _ in range(ROUNDS):
            theirs += peer.ask(PLANS)["ms"]
            ours.append(time_calls(act, CALLS))
    p50, peer_p50 = median(r.p50_ms for r in ours), median(theirs)
    p99, growth = max(r.p99_ms for r in ours), memory_growth_kib(act, steps)
    weights = safetensors.numpy.load_file(folder / "weights.safetensors")
    count = sum(array.size for array in weights.values())

    print(f"LeRobot {version} ACT   p50 {peer_p50:.2f} ms")
    print(f"Lissom act()        p50 {p50:.4f} ms, p99 {p99:.4f} ms in the worst round")
    print(f"floor               {floor_ms(count):.4f} ms for one product over {count} weights")
    checks = {
        f"{peer_p50 / p50:.0f} times faster than ACT (at least {SPEED_UP})": (
            peer_p50 >= SPEED_UP * p50
        ),
        f"p99 is {p99 / p50:.2f} times p50 (at most {TAIL})": p99 <= TAIL * p50,
        f"memory grew {growth} KiB over {steps} steps (at most {GROWTH_KIB})": growth <= GROWTH_KIB,
        "PyTorch was not imported": "torch" not in sys.modules,
    }
    return verdict(checks)


def memory_growth_kib(act: Callable[[], None], steps: int) -> int:
    process = psutil.Process()
    before = process.memory_info().rss
    for _ in range(steps):
        act()
    return (process.memory_info().rss - before) // 1024


def floor_ms(weights: int) -> float:
    """One matrix-vector product that reads as many float32 weights as the policy has."""
    matrix, vector = np.ones((weights // 128, 128), np.float32), np.ones(128, np.float32)
    with threadpoolctl.threadpool_limits(1):
        return time_calls(lambda: matrix @ vector, CALLS).p50_ms


if __name__ == "__main__":
    cyclopts.run(main)
