"""One action through `act`, an exported file, a server and the LeRobot plugin, beside ACT.

uv run benchmarks/interfaces.py PEER_PYTHON
"""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import cyclopts
import numpy as np
import onnxruntime as ort
from peer import Peer
from rigs import arm_policy

import lissom
from lissom.evaluation.latency import time_calls, typical_observations

ROUNDS, CALLS = 5, 200
RIGS = [
    *((joints, 0, 1, 1) for joints in (2, 7, 44)),
    *((7, *cameras) for cameras in [(3, 128, 128), (1, 480, 640), (1, 720, 1280)]),
    (14, 4, 480, 640),
]
"""Joints, cameras, height and width."""


def main(peer_python: Path) -> None:
    """Print a Markdown table. Everything runs on one thread.

    Args:
        peer_python: A Python that has LeRobot and the plugin.
    """
    print("| joints | cameras | ACT, ms | `act` | exported | served | plugin |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for joints, *rig in RIGS:
            folder = arm_policy(Path(scratch), *rig, joints=joints)
            theirs, *ours = time_rig(folder, joints, rig, peer_python)
            name = "{0} of {2}×{1}".format(*rig) if rig[0] else "none"
            cells = " | ".join(f"{ms:.2f} ({theirs / ms:.0f}×)" for ms in ours)
            print(f"| {joints} | {name} | {theirs:.0f} | {cells} |", flush=True)


def time_rig(folder: Path, joints: int, rig: list[int], python: Path) -> list[float]:
    policy, options = lissom.load(folder, device="cpu"), ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(lissom.export(folder).path, options)
    seen = typical_observations(policy.manifest)[0]
    seen["state"] = np.zeros(joints, np.float32)
    inputs = {
        value.name: np.zeros(value.shape, np.float32) for value in session.get_inputs()
    } | seen
    with (
        lissom.serve(folder, port=0, device="cpu") as server,
        lissom.connect(server.url) as remote,
        Peer("lerobot_act.py", python, joints, 0 if rig[0] else 1, joints, *rig) as act,
        Peer("lerobot_plugin.py", python, folder, joints, *rig) as plugin,
    ):
        calls = [
            partial(policy.act, seen),
            partial(session.run, None, inputs),
            partial(remote.act, seen),
        ]
        act.ask(1), plugin.ask(10)
        rounds = [
            [
                act.ask(1)["ms"][0],
                *(time_calls(call, CALLS).p50_ms for call in calls),
                median(plugin.ask(CALLS)["ms"]),
            ]
            for _ in range(ROUNDS)
        ]
    return [median(times) for times in zip(*rounds, strict=True)]


if __name__ == "__main__":
    cyclopts.run(main)
