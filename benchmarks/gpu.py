"""Acting and training on an NVIDIA GPU, against the same networks in plain eager PyTorch.

    uv run benchmarks/gpu.py

Exits with 1 if a target is missed.
"""

import itertools
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
from peer import verdict
from rigs import arm_data

import lissom
from lissom.config import TrainConfig
from lissom.control.backends import Runtime
from lissom.control.torch_backend import load_step
from lissom.evaluation.latency import measure_latency, time_calls
from lissom.folder.files import PolicyFiles
from lissom.training import footage
from lissom.training.objectives import OBJECTIVES
from lissom.training.planning import plan_run
from lissom.training.team import Team
from lissom.training.trainer import Trainer

SPEED_UP = 3
RIGS = {
    "state": ((0, 8, 8), {}, None),
    "3 cameras of 128×128": ((3, 128, 128), {}, 0.3),
    "AMF, 2 ResNet-18s at 128×128": ((2, 128, 128), {"preset": "amf"}, 2.0),
    "AMF, 2 ResNet-18s at 320×240": ((2, 240, 320), {"preset": "amf", "image_size": 320}, 2.0),
}
"""Cameras, options, and the most milliseconds that a step may take."""


def main() -> int:
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    checks = {}
    for name, (cameras, options, most) in RIGS.items():
        data = arm_data(*cameras)
        with tempfile.TemporaryDirectory() as folder:
            acting = act_ms(lissom.train(data, folder, steps=1, quiet=True, **options))
        training = train_ms(data, TrainConfig(**options))
        for job, ms in ("act", acting), ("train", training):
            print(f"{name}: {job}", ", ".join(f"{way} {x:.3f} ms" for way, x in ms.items()))
            ratio = ms["eager"] / ms["graph"]
            checks[f"{name}: {job} is {ratio:.1f} times faster than eager"] = ratio >= SPEED_UP
        if most:
            checks[f"{name}: a step takes at most {most} ms"] = acting["graph"] <= most
    return verdict(checks)


def act_ms(folder: Path) -> dict[str, float]:
    """The median of the whole of `act`, from arrays on the host to an action there."""
    files = PolicyFiles.read(folder)
    step = load_step(files).cuda()

    def bind(buffers):
        @torch.inference_mode()
        def run() -> None:
            inputs = {name: torch.from_numpy(a).cuda() for name, a in buffers.inputs.items()}
            with torch.device("cuda"):
                results = step(inputs)
            buffers.next_plan[...], buffers.next_memory[...] = (x.cpu().numpy() for x in results)

        return run

    policies = {
        "graph": lissom.load(folder, device="cuda"),
        "eager": lissom.Policy(files, Runtime(), bind, folder),
        "cpu": lissom.load(folder, device="cpu"),
    }
    print("load chooses", lissom.load(folder).device)
    return {way: measure_latency(policy, seconds=1).p50_ms for way, policy in policies.items()}


def train_ms(data: lissom.Episodes, config: TrainConfig) -> dict[str, float]:
    """The median step. `streamed` is for frames that do not fit on the GPU."""
    manifest, demos = plan_run(data, config, None, quiet=True)

    def median(teach=None) -> float:
        trainer, steps = Trainer(demos, manifest, teach, Team("cuda")), itertools.count()
        return time_calls(lambda: trainer.learn(next(steps), 1e-4), 40).p50_ms

    times = {"graph": median()}
    with patch.object(footage, "_ROOM", 0):
        times["streamed"] = median()
        # A trainer that is given its objective captures no graph.
        with patch.object(torch.cuda, "is_bf16_supported", lambda _: False):
            return times | {"eager": median(OBJECTIVES[config.objective])}


if __name__ == "__main__":
    sys.exit(main())
