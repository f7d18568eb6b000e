"""Trace a flow into the small graphs that a guard calls."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from onnxscript import ir
from torch import Tensor, nn

from lissom.control.buffers import StepBuffers, camera_inputs, cloud_inputs
from lissom.flow.inpainting import pulled
from lissom.folder.manifest import Manifest
from lissom.guard.files import ENCODE, FIELD, PULL
from lissom.nets.model import FlowModel
from lissom.training.export import trace


class _Encode(nn.Module):
    """One observation, with its motion hidden as it is in half of training."""

    def __init__(self, model: FlowModel, manifest: Manifest) -> None:
        super().__init__()
        self.model, self._manifest = model, manifest

    def forward(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        model, manifest, state = self.model, self._manifest, inputs["state"]
        states, sensed, trail = model.encoder.respell(state, state), {}, None
        if model.cameras is not None:
            frames = [inputs[name] for name in camera_inputs(manifest)]
            sensed["keypoints"] = model.cameras.locate(model.cameras.centre(frames))
        if model.clouds is not None:
            sensed["shapes"] = model.clouds.pool([inputs[n] for n in cloud_inputs(manifest)], state)
        if manifest.config.history > 2 and manifest.spec.state_dim:
            trail = state.new_zeros(1, manifest.config.history - 2, state.shape[1])
        still = {name: (now, now) for name, now in sensed.items()}
        context = model.context(states, still, inputs.get("task"), trail)
        if model.grippers is not None and manifest.switches:
            last = model.grippers.switches(inputs["plan"][:, manifest.config.past])
            context = context + model.grippers.tell(last, model.grippers.aged(last, 0 * last))
        return context, model.codec.encode(inputs["plan"], model.codec.origin(states[0]))


class _Field(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, inputs: Mapping[str, Tensor]) -> Any:
        field = partial(self.head, inputs["context"])
        if "target" in inputs:
            return pulled(field, *(inputs[key] for key in ("noisy", "times", "target", "mask")))
        return field(inputs["noisy"], inputs["starts"], inputs["ends"])


def export_graphs(model: FlowModel, manifest: Manifest, pull: bool) -> dict[str, bytes]:
    """Each takes a batch of one. `pull` adds the gradient that GRIP follows."""
    seen = {"state", "plan", "task", *camera_inputs(manifest), *cloud_inputs(manifest)}
    observed = {k: v for k, v in StepBuffers(manifest, 1).inputs.items() if k in seen}
    config, head = manifest.config, _Field(model.head)
    plan = np.zeros((1, config.tokens, len(model.codec.dims)), np.float32)
    common = {"context": np.zeros((1, config.width), np.float32), "noisy": plan}
    times = {name: plan[..., :1].copy() for name in ("starts", "ends")}
    graphs = {
        ENCODE: trace(_Encode(model, manifest), observed, ["context", "encoded"]),
        FIELD: trace(head, common | times, ["velocity"]),
    }
    if pull:
        guided = {"times": times["starts"], "target": plan.copy(), "mask": times["ends"]}
        graphs[PULL] = trace(head, common | guided, ["velocity", "pull"], gradients=True)
    return {name: ir.to_proto(graph).SerializeToString() for name, graph in graphs.items()}
