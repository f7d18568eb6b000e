"""The one control step. PyTorch runs this module, and the ONNX file is its trace."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from lissom.control.buffers import camera_inputs, cloud_inputs, memory_sizes
from lissom.control.ensemble import Ensemble
from lissom.control.planners import PLANNERS, Planned
from lissom.control.restlessness import Restlessness
from lissom.control.smoothing import Smoothing
from lissom.folder.manifest import Manifest
from lissom.nets.blocks import constant
from lissom.nets.model import FlowModel

_LIMIT = 10.0  # On scaled earlier plans, which a bump to a quiet joint puts far out of range.


class ControlStep(nn.Module):
    """Encode what is seen, shift the last plan, and let the planner make the next from it."""

    def __init__(self, model: FlowModel, manifest: Manifest) -> None:
        super().__init__()
        config = manifest.config
        self.model, self.planner = model, PLANNERS[config.planning](config)
        self.noise_scale = config.noise_scale * (config.objective != "regression")
        self.restlessness = Restlessness(manifest) if manifest.restless else None
        self._denoised_grippers = bool(config.gripper_weight)
        self.ensemble = None if config.ensemble is None else Ensemble(config, config.ensemble)
        scale = model.codec.smooth_part(model.codec.scale)
        self.smoothing = Smoothing(scale, config.smoothing) if config.smoothing else nn.Identity()
        self._cameras, self._memory = camera_inputs(manifest), memory_sizes(manifest)
        self._clouds = cloud_inputs(manifest)
        # A row for each number of ticks since the last plan.
        elapsed = torch.arange(config.horizon + 1)[:, None]
        sources = elapsed + torch.arange(config.tokens)
        self.sources = constant(sources.clamp(max=config.tokens - 1), torch.int64)

    def forward(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The next plan and the next memory. `StepBuffers` describes the inputs."""
        model, begun = self.model, inputs["elapsed"] > 0
        recalled = self._recall(inputs["memory"])
        seen = {"state": inputs["state"]}
        if model.cameras is not None:
            frames = [inputs[name] for name in self._cameras]
            seen["keypoints"] = model.cameras.locate(model.cameras.centre(frames))
        if model.clouds is not None:
            clouds = [inputs[name] for name in self._clouds]
            seen["shapes"] = model.clouds.pool(clouds, inputs["observed"])
        # Each frame is encoded once: what it showed comes back in the memory.
        pairs = {
            name: (now, torch.where(begun, recalled[name], now) if name in recalled else now)
            for name, now in seen.items()
        }
        states, sensed = model.encoder.respell(*pairs.pop("state")), {}
        for name, (now, before) in pairs.items():
            due, earlier = now + inputs["outlook"][:, None, None] * (now - before)
            sensed[name] = due, earlier
        trail = None
        if "trail" in recalled:
            earlier, width = recalled["trail"] * begun, states[0].shape[1]
            seen["trail"] = torch.cat([states[0] - states[1], earlier], dim=1)[:, :-width]
            trail = earlier.unflatten(1, (-1, width))
        context = model.context(states, sensed, inputs.get("task"), trail)
        on = None
        if model.grippers is not None and "charge" in recalled:
            last = model.grippers.switches(inputs["command"]) * begun
            logits = model.grippers(context)
            on, seen["charge"] = model.grippers.decide(logits, last, recalled["charge"] * begun)
            ages = model.grippers.aged(last, recalled["ages"]) if "ages" in recalled else last
            context, seen["ages"] = context + model.grippers.tell(last, ages), last * ages
        if self.restlessness is not None:
            factor, seen["lag"] = self.restlessness(*states, recalled["lag"], inputs["elapsed"])
            inputs = {**inputs, "noise": factor * inputs["noise"]}
        origin = model.codec.origin(states[0])
        plan, left = self._replan(context, origin, inputs, recalled.get("left"))
        plan = model.codec.decode(self.smoothing(plan), origin, inputs["state"])
        if left is not None:
            seen["left"] = left.flatten(1)
        if self.ensemble is not None:
            held = recalled["ensemble"].unflatten(1, (plan.shape[1], -1))
            means, totals = self._shifted(held, inputs["elapsed"]).split([plan.shape[2], 1], dim=-1)
            reach = _LIMIT * model.codec.scale
            means = model.codec.spelling.nearest(means, plan).clamp(plan - reach, plan + reach)
            plan, totals = self.ensemble(plan, means, totals, inputs["elapsed"])
            plan = model.codec.respell(plan, inputs["state"])
            seen["ensemble"] = torch.cat([plan, totals], dim=-1).flatten(1)
        if model.grippers is not None:
            on = model.grippers.switches(plan) > 0 if self._denoised_grippers else on
            plan = model.grippers.command(plan, on)
        return plan, torch.cat([seen[name] for name in self._memory], dim=-1)

    def _replan(
        self, context: Tensor, origin: Tensor, inputs: Mapping[str, Tensor], left: Tensor | None
    ) -> Planned:
        codec, elapsed = self.model.codec, inputs["elapsed"]
        prior = codec.encode(self._shifted(inputs["plan"], elapsed), origin).clamp(-_LIMIT, _LIMIT)
        noise = self.noise_scale * codec.smooth_part(inputs["noise"])
        if left is not None:
            left = self._shifted(left.unflatten(1, prior.shape[1:]), elapsed)
            inputs = {**inputs, "left": left}
        return self.planner(partial(self.model.head, context), prior, noise, inputs)

    def _shifted(self, tokens: Tensor, elapsed: Tensor) -> Tensor:
        return tokens.index_select(1, self.sources.index_select(0, elapsed).flatten())

    def _recall(self, memory: Tensor) -> dict[str, Tensor]:
        sizes = list(self._memory.values())
        parts = memory.split(sizes, dim=-1) if len(sizes) > 1 else [memory]
        return dict(zip(self._memory, parts, strict=True))
