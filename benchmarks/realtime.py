"""A 1 kHz servo loop under a three-camera policy at 100 Hz, beside an empty loop.

    uv run benchmarks/realtime.py

Exits with 1 if the target is missed.
"""

import tempfile
import time
from pathlib import Path

import cyclopts
import numpy as np
from peer import verdict
from rigs import JOINTS, arm_policy

import lissom
from lissom.running.clock import LATE

SERVO, POLICY, CAMERAS, EXTRA_LATE = 1000, 100, 3, 0.01


class Still(lissom.Robot):
    """An arm that costs nothing, and notes when each command comes."""

    arm = lissom.Arm([f"joint{i}" for i in range(JOINTS)], rate=SERVO)

    def __init__(self, pose: np.ndarray, frames: dict) -> None:
        self.pose, self.frames = pose, frames

    def start(self, motion: object) -> None:
        self.times: list[float] = []

    def observe(self) -> lissom.Reading:
        return lissom.Reading(self.pose, self.frames)

    def send(self, command: np.ndarray) -> None:
        self.pose = command
        self.times.append(time.monotonic())


def main(*, seconds: float = 60, height: int = 128, width: int = 128, record: bool = False) -> int:
    """Compare the shares of late commands.

    Args:
        seconds: Length of the run. The empty loop has half before it and half after.
        height: Of the cameras' frames.
        width: Of the cameras' frames.
        record: Also record the episode.
    """
    with tempfile.TemporaryDirectory() as scratch:
        policy = lissom.load(
            arm_policy(Path(scratch, "policy"), CAMERAS, height, width, POLICY), device="cpu"
        )
        ramp = np.broadcast_to(np.arange(width, dtype=np.uint8)[:, None], (height, width, 3))
        frames = {str(i): ramp.copy() for i in range(CAMERAS)}
        robot = Still(np.array(policy.manifest.statistics.starts[0].action), frames)
        empty = [empty_loop(seconds / 2)]
        out = Path(scratch, "recording") if record else None
        print(lissom.run(policy, robot, seconds=seconds, record=out, quiet=True))
        empty.append(empty_loop(seconds / 2))
    ours, theirs = late(robot.times), np.mean([late(times) for times in empty])
    claim = f"{ours:.2%} of commands are late, and {theirs:.2%} of an empty loop's ticks"
    return verdict({f"{claim} (at most a point more)": ours <= theirs + EXTRA_LATE})


def empty_loop(seconds: float) -> list[float]:
    times = [due := time.monotonic()]
    while times[-1] < times[0] + seconds:
        due = (times[-1] if times[-1] > due + LATE / SERVO else due) + 1 / SERVO
        time.sleep(max(due - time.monotonic(), 0))
        times.append(time.monotonic())
    return times


def late(times: list[float]) -> float:
    """The share that come over half a period late, judged from their times alone."""
    return float(np.mean(np.diff(times) > (1 + LATE) / SERVO))


if __name__ == "__main__":
    cyclopts.run(main)
