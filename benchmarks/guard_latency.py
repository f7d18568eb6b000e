"""A guard's time for one chunk, beside its own policy's step."""

import sys
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np

import lissom
from lissom.evaluation.latency import time_calls, typical_observations
from lissom.guard.editors import EDITORS


def main(*folders: Path, calls: int = 2000) -> None:
    """Print a Markdown table of medians in ms, and as multiples of a policy step.

    Args:
        folders: Calibrated policy folders.
    """
    print("| policy | step | gate | with warm start | with GRIP | warm start | GRIP | proxy |")
    print("|---" * 8 + "|")
    for folder in folders:
        policy, guard = lissom.load(folder, device="cpu"), lissom.Guard.load(folder, alpha=1)
        grip = lissom.Guard.load(folder, alpha=1, editor="grip")
        statistics = policy.manifest.statistics
        seen = typical_observations(policy.manifest)[0] | policy.spec.split(
            np.array(statistics.state_mean)
        )
        chunk = policy.replan(seen)
        passing = guard.fork()
        passing.config = guard.config.model_copy(update={"alpha": 0})  # Nothing is flagged.
        grip.observe(seen)
        sight = grip.model.expert.see(grip._buffers, chunk)
        timed = [
            partial(policy.act, seen),
            *(partial(g, seen, chunk) for g in (passing, guard, grip)),
        ]
        timed += [
            partial(EDITORS[e][0], sight, sight, 0.5, grip._noise) for e in ("warm-start", "grip")
        ]
        # By turns, so that a drift in the machine's speed reaches all alike.
        rounds = [[time_calls(call, calls // 5).p50_ms for call in timed] for _ in range(5)]
        step, *others = np.median(rounds, axis=0)
        cells = (f"{ms:.3f} ({ms / step:.1f})" for ms in others)
        with (
            lissom.serve(folder, port=0, device="cpu") as agent,
            lissom.serve(guard, agent=agent.url, port=0) as proxy,
            lissom.connect(agent.url) as direct,
            lissom.connect(proxy.url) as guarded,
        ):
            served = [time_calls(partial(c.act, seen), calls).p50_ms for c in (direct, guarded)]
        print(f"| {folder.parent.name} | {step:.3f} |", " | ".join(cells), "|", end=" ")
        print(f"{served[1] - served[0]:.2f} |")
    assert "torch" not in sys.modules


if __name__ == "__main__":
    cyclopts.run(main)
