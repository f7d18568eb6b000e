"""The optimisation itself: weights, their average, and one step on one batch."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lissom import draws
from lissom.data.demonstrations import Demonstrations
from lissom.devices import chosen
from lissom.errors import ConfigError
from lissom.folder.files import PolicyFiles
from lissom.folder.manifest import Manifest
from lissom.nets.model import FlowModel
from lissom.training.batches import Batch, Batches
from lissom.training.footage import footage_for
from lissom.training.gradients import Backward, eager, graphed, making_on
from lissom.training.losses import Loss
from lissom.training.objectives import Teach
from lissom.training.optimizer import MuonAdamW, build_parameter_groups
from lissom.training.start import initialise
from lissom.training.team import ALONE, Team

WARMUP = 200
"""Steps of rising learning rate. They are the same whatever the run's length."""

MAX_GRADIENT_NORM = 1.0

_VALIDATION_BATCHES = 8
_KEPT_BYTES = 31 * 2**20


class Trainer:
    """Step n draws all its randomness from (seed, n), so tensors are the whole state."""

    def __init__(
        self,
        demos: Demonstrations,
        manifest: Manifest,
        teach: Teach | None = None,
        team: Team = ALONE,
    ) -> None:
        # Once glibc has freed a block this large, it keeps a step's memory for the next.
        torch.empty(_KEPT_BYTES, dtype=torch.uint8)
        self._demos, self._manifest, self._config = demos, manifest, manifest.config
        self.team, self._rows = team, _own_rows(manifest, team.size)
        self.device = device = torch.empty(0, device=chosen(team.device)).device
        self._graphed = device.type == "cuda" and teach is None  # Another may leave the GPU.
        with making_on(device):
            self._loss = Loss(manifest, demos, teach)
        self.batches = Batches(demos, manifest, footage_for(demos, device))
        self._ahead: dict[int, Batch] = {}
        self._graphs: dict[FlowModel | None, Backward] = {}
        with self._seeded(-1):
            self._model = FlowModel(manifest.spec, self._config, manifest.statistics)
        self._model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self._model).eval().requires_grad_(False)
        self._weights: list[Tensor] = list(self._model.parameters())
        self._averages: list[Tensor] = list(self.average.parameters())
        self.networks = nn.ModuleDict({"model": self._model, "average": self.average})
        # A consistency policy trains a teacher, and then a student that starts as its copy.
        self._teacher, self._handover = None, 0
        if self._config.objective == "consistency":
            self._teacher = self.networks["teacher"] = copy.deepcopy(self.average)
            self._handover = (manifest.steps or 0) // 2
        self._target = self.average if self._config.objective == "consistency-flow" else None
        self._optimiser = MuonAdamW(self.build_parameter_groups())

    def start(self, parent: PolicyFiles | None) -> None:
        """Set the first weights of a run that has no checkpoint."""
        initialise(self._model, self._manifest, parent)
        self.average.load_state_dict(self._model.state_dict())

    def rate(self, step: int, steps: int | None) -> float:
        """The learning rate. A teacher and its student each get a whole schedule."""
        first, last = (0, self._handover) if step < self._handover else (self._handover, steps)
        return learning_rate(step - first, last and last - first, self._config.learning_rate)

    def learn(self, step: int, rate: float) -> float:
        """Take step number `step`, counted from 0, and return its mean squared error."""
        teacher = self._teacher if step >= self._handover else None
        if teacher and step == self._handover:
            for network in (teacher, self._model):
                network.load_state_dict(self.average.state_dict())
        with draws.sharing(self.team.rank, self.team.size):
            batch = self._ahead.get(step) or self._draw(step)
            backward = self._passes(teacher or self._target, batch)
            with self._seeded(step):
                error = backward(batch)
            self._descend(rate, error)
            self.update_average(step)
            self._ahead = {step + 1: self._draw(step + 1)}  # A GPU is busy meanwhile.
        return error.item()

    def _draw(self, step: int) -> Batch:
        with self._seeded(step, stream=1):
            return self.batches.draw(self._demos.training, self._rows)

    def _passes(self, teacher: FlowModel | None, example: Batch) -> Backward:
        backward = partial(self._backward, teacher)
        if not self._graphed:
            return eager(backward, self.device)
        if teacher not in self._graphs:
            self._graphs = {teacher: graphed(backward, example, self.device)}
        return self._graphs[teacher]

    def _backward(self, teacher: FlowModel | None, batch: Batch) -> Tensor:
        loss, error = self._loss(self._model, batch, True, teacher)
        self._optimiser.zero_grad()
        loss.backward()
        return error

    def _descend(self, rate: float, error: Tensor) -> None:
        """Gradients are averaged once all passes are done, so that none can escape it."""
        self.team.average([error, *(w.grad for w in self._weights if w.grad is not None)])
        nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM, foreach=True)
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["rate_scale"]
        self._optimiser.step()

    def loss(self, batch: Batch, augment: bool = True) -> tuple[Tensor, Tensor]:
        return self._loss(self._model, batch, augment, self._target)

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        kept = min(self._config.averaging, step / (step + 10))
        torch._foreach_lerp_(self._averages, self._weights, 1 - kept)

    def build_parameter_groups(self) -> list[dict[str, Any]]:
        return build_parameter_groups(self._model, self._config)

    @torch.no_grad()
    def validate(self) -> float:
        """The average's mean squared error on held-out episodes, on the same draws each time."""
        config, errors = self._config, []
        with self._seeded(-2):
            for _ in range(_VALIDATION_BATCHES):
                batch = self.batches.draw(self._demos.validation, config.batch_size, shift=False)
                with making_on(self.device):
                    errors.append(self._loss(self.average, batch.to(self.device), False)[1].item())
        return fmean(errors)

    def state(self) -> dict[str, NDArray[Any]]:
        tensors = dict(self.networks.state_dict())
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{key}": value for key, value in moments.items()}
        return {name: tensor.contiguous().numpy(force=True) for name, tensor in tensors.items()}

    def restore(self, arrays: dict[str, NDArray[Any]]) -> None:
        networks, optimiser = {}, self._optimiser.state_dict()
        for name, array in arrays.items():
            if name.startswith("optimiser."):
                _, index, key = name.split(".")
                # The fused step needs a moment to be laid out in memory like its weight.
                layout = torch.channels_last if array.ndim == 4 else torch.preserve_format
                moment = torch.tensor(array).clone(memory_format=layout)
                optimiser["state"].setdefault(int(index), {})[key] = moment
            else:
                networks[name] = torch.tensor(array)
        self.networks.load_state_dict(networks)
        self._optimiser.load_state_dict(optimiser)

    @contextmanager
    def _seeded(self, step: int, stream: int = 0) -> Iterator[None]:
        """Draw from a stream of this run and step, and leave the caller's as it was."""
        seed = np.random.SeedSequence([self._config.seed, step + 2]).generate_state(2)[stream]
        generators = {torch.default_generator, _generator_of(self.device)}
        states = [(generator, generator.get_state()) for generator in generators]
        for generator in generators:
            generator.manual_seed(int(seed))
        try:
            yield
        finally:
            for generator, state in states:
                generator.set_state(state)


def _generator_of(device: torch.device) -> torch.Generator:
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    return (
        torch.mps._get_default_mps_generator() if device.type == "mps" else torch.default_generator
    )


def _own_rows(manifest: Manifest, processes: int) -> int:
    """Samples for each process. Halves of a batch differ, and so do halves of its frames."""
    config = manifest.config
    size = config.batch_size
    unit = 2 * processes * (config.samples_per_frame if manifest.spec.sensors else 1)
    if processes > 1 and size % unit:
        raise ConfigError(
            f"{processes} processes cannot share a batch of {size} evenly. Give a --batch-size "
            f"that is a multiple of {unit}, such as {-(-size // unit) * unit}."
        )
    return size // processes


def learning_rate(step: int, steps: int | None, peak: float) -> float:
    """A linear warm-up, then half a cosine. `steps` may be unknown during the warm-up."""
    if step < WARMUP or steps is None:
        return peak * (step + 1) / WARMUP
    return peak * (1 + math.cos(math.pi * (step - WARMUP) / (steps - WARMUP))) / 2
