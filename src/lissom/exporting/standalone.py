"""All of `Policy.act` as one module, with everything that it remembers in one vector."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lissom.clouds import box_of, is_valid
from lissom.config import Limits
from lissom.control.buffers import PRESENT, StepBuffers, camera_inputs, cloud_inputs
from lissom.control.limits import Bounds, Limiter
from lissom.control.observations import is_misplaced, plausible_sizes
from lissom.control.step import ControlStep
from lissom.exporting.resizing import Resize
from lissom.folder.manifest import Manifest
from lissom.nets.blocks import constant
from lissom.spec import TASK

OWN_INPUTS = MEMORY, NOISE = "memory", "noise"
OUTPUTS = "action", "plan", "next_memory"


class Standalone(nn.Module):
    def __init__(self, step: ControlStep, manifest: Manifest, limits: Limits | None) -> None:
        super().__init__()
        spec, buffers = manifest.spec, StepBuffers(manifest, 1)
        self.step, self._spec, self._past = step, spec, manifest.config.past
        self._cameras, self._plan_shape = camera_inputs(manifest), buffers.plan.shape
        # Whether the episode has begun, the last action, the last plan, and the step's own.
        self._sizes = [1, spec.action_dim, buffers.plan.size, buffers.memory.size]
        self.resizers = nn.ModuleList(Resize(camera) for camera in spec.cameras)
        self._clouds, self._scenes = cloud_inputs(manifest), manifest.statistics.scenes
        self.boxes = constant(np.array([box_of(cloud) for cloud in spec.clouds]))
        self.plausible, self.outlook = constant(plausible_sizes(manifest)), constant(PRESENT)
        self.gate = constant([1.0])
        self._limiter = limits and Limiter(manifest, Bounds.of(manifest, limits), torch.tensor)

    def example(self) -> dict[str, NDArray[Any]]:
        spec = self._spec
        inputs: dict[str, NDArray[Any]] = {
            f.name: np.zeros(f.sliced_shape, np.float32) for f in spec.inputs
        }
        inputs |= {camera.name: np.zeros(camera.shape, np.uint8) for camera in spec.cameras}
        inputs |= {cloud.name: np.zeros(*cloud.layout) for cloud in spec.clouds}
        inputs |= {TASK: np.zeros(1, np.int64)} if spec.tasks else {}
        memory, noise = (
            np.zeros(sum(self._sizes), np.float32),
            np.zeros(self._plan_shape[1:], np.float32),
        )
        return inputs | {MEMORY: memory, NOISE: noise}

    def forward(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        spec = self._spec
        begun, last, plan, memory = inputs[MEMORY][None].split(self._sizes, dim=1)
        parts = [inputs[feature.name].reshape(1, -1) for feature in spec.inputs]
        state = torch.cat(parts, dim=1) if parts else memory[:, :0]
        given = {
            "state": state,
            "observed": state,
            "memory": memory,
            "plan": plan.reshape(self._plan_shape),
            "elapsed": begun[0].long(),
            "noise": inputs[NOISE][None],
            "command": last,
            "outlook": self.outlook,
            "delay": torch.zeros(1, dtype=torch.int64),
        }
        for name, camera, resize in zip(self._cameras, spec.cameras, self.resizers, strict=True):
            given[name] = resize(inputs[camera.name])[None]
        faults = (~(state.abs() <= self.plausible)).long().sum() if parts else 0
        for i, (name, cloud) in enumerate(zip(self._clouds, spec.clouds, strict=True)):
            # Pooling ignores repeats, so a valid point can stand in for each invalid one.
            points = inputs[cloud.name]
            valid = is_valid(points.T, self.boxes[i])
            points = points.where(
                valid[:, None], points.index_select(0, valid.int().argmax()[None])
            )
            given[name] = points[None]
            faults = faults + (~valid.any() | is_misplaced(points, self._scenes[i])).long()
        if spec.tasks:
            given["task"] = inputs[TASK]
            faults = faults + (inputs[TASK] < 0).long().sum()
        plan, memory = self.step(given)
        faults = faults + (~(plan.abs() < math.inf)).long().sum()
        actions = list(plan[:, self._past :].unbind(1))
        if limiter := self._limiter:
            origin = limiter.origin(actions[0], state) if parts else limiter.clip(actions[0])
            last = torch.where(begun > 0, last, origin)
            if parts:
                faults = faults + (limiter.strays(state) & (begun == 0)).long().sum()
            for i, action in enumerate(actions):
                last = actions[i] = limiter.hold(action, last, limiter.step)
        # A graph cannot raise, but an index out of bounds makes the runtime do so.
        one = self.gate.index_select(0, faults.reshape(1))
        limited = torch.cat(actions) * one
        return limited[0], limited, torch.cat([one, limited[0], plan.flatten(), memory[0]])
