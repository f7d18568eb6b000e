"""Trace the control step into ONNX."""

import copy
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from onnxscript import ir
from torch import nn
from torch._decomp import core_aten_decompositions
from torch.fx.experimental import _config as fx_config
from torch.fx.experimental.proxy_tensor import make_fx

from lissom.config import ACTING, TrainConfig
from lissom.control.buffers import SHARED, StepBuffers
from lissom.control.planners import RealTimeChunking
from lissom.control.step import ControlStep
from lissom.control.torch_backend import load_step
from lissom.folder.files import PolicyFiles
from lissom.folder.manifest import Manifest
from lissom.nets.model import FlowModel
from lissom.training.defaults import for_acting

OPSET = 20


def export_policy(
    model: FlowModel, manifest: Manifest, views: tuple[NDArray[np.uint8], ...]
) -> PolicyFiles:
    example, batch = StepBuffers(manifest, batch=2), torch.export.Dim("batch")
    axes = {name: None if name in SHARED else {0: batch} for name in example.inputs}
    step = trace(ControlStep(model, manifest), example.inputs, list(example.outputs), axes)
    weights = safetensors.torch.save({k: v.contiguous() for k, v in model.state_dict().items()})
    return PolicyFiles(manifest, weights, ir.to_proto(step).SerializeToString(), views)


def with_acting(files: PolicyFiles, acting: Mapping[str, Any]) -> PolicyFiles:
    """The same weights, with these `ACTING` settings and the defaults of the others."""
    old = files.manifest
    learning = old.config.model_dump(exclude={*ACTING, "preset"})
    config = for_acting(TrainConfig.parse(learning | dict(acting)), old.spec, old.statistics)
    manifest = old.model_copy(
        update={"config": config.model_copy(update={"preset": old.config.preset})}
    )
    if manifest.config.model_dump() == old.config.model_dump():
        return files
    return export_policy(load_step(files).model, manifest, files.views)


def trace(
    module: nn.Module,
    example: Mapping[str, NDArray[Any]],
    outputs: list[str],
    axes: Mapping[str, object] | None = None,
    gradients: bool = False,
) -> ir.Model:
    """A module whose argument is a dict of `inputs`, as a graph with an input for each.

    Args:
        gradients: Whether it takes some as it runs, as real-time chunking is known to.
    """
    inputs = {name: torch.from_numpy(array) for name, array in example.items()}
    with _silence():
        if gradients or any(isinstance(part, RealTimeChunking) for part in module.modules()):
            module = _Flattened(module.eval(), inputs)
        program = torch.onnx.export(
            module.eval(),
            kwargs={"inputs": inputs},
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes={"inputs": axes} if axes else None,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # The exporter notes stack traces, which would publish the trainer's file paths.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    return program.model


class _Flattened(nn.Module):
    """A module that takes gradients as it runs, with those spelt out for the exporter."""

    def __init__(self, module: nn.Module, inputs: dict[str, torch.Tensor]) -> None:
        super().__init__()
        module = copy.deepcopy(module).requires_grad_(False)
        record = make_fx(
            module, dict(core_aten_decompositions()), "symbolic", _allow_non_fake_inputs=True
        )
        # Otherwise the batch is tied to any other axis of the same length.
        with torch.no_grad(), fx_config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            self.spelt = record(inputs)

    def forward(self, inputs: dict[str, torch.Tensor]) -> Any:
        return self.spelt(inputs)


@contextmanager
def _silence() -> Iterator[None]:
    """The exporter warns about PyTorch's own internals, which users cannot act on."""
    levels = {
        logger: logger.level
        for logger in map(logging.getLogger, ["torch.onnx", "onnxscript", "onnx_ir"])
    }
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
