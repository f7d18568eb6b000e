"""The control step in PyTorch: the reference for every other back end."""

from collections.abc import Callable

import safetensors.torch
import torch

from lissom.control.buffers import Binder, StepBuffers
from lissom.control.step import ControlStep
from lissom.folder.files import PolicyFiles
from lissom.nets.model import FlowModel


def load_step(files: PolicyFiles) -> ControlStep:
    manifest = files.manifest
    model = FlowModel(manifest.spec, manifest.config, manifest.statistics)
    model.load_state_dict(safetensors.torch.load(files.weights))
    return ControlStep(model, manifest).eval().requires_grad_(False)


def open_torch(files: PolicyFiles, batch: int, threads: int) -> Binder:
    """PyTorch's thread count is process-wide, so `threads` is left to the caller."""
    step = load_step(files)

    def bind(buffers: StepBuffers) -> Callable[[], None]:
        inputs = {name: torch.from_numpy(array) for name, array in buffers.inputs.items()}
        outputs = [torch.from_numpy(array) for array in buffers.outputs.values()]

        @torch.inference_mode()
        def run() -> None:
            for output, value in zip(outputs, step(inputs), strict=True):
                output.copy_(value)

        return run

    return bind
