"""The residual corrector's objective: undo the four perturbations."""

import numpy as np
import torch
from torch import Tensor

from lissom.folder.manifest import Manifest
from lissom.guard.flaws import PERTURBATIONS, Flaw, Flawed
from lissom.guard.network import LIMIT, Layout
from lissom.training.objectives import Lesson

_STRONGEST = 3.0


class Correction:
    """A fifth of each batch is clean, and each perturbation has a random strength."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._layout = manifest, Layout(manifest)

    def __call__(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        manifest, layout = self._manifest, self._layout
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        # These are relative to the pose, which is therefore 0.
        actions = np.zeros((*lesson.plans.shape[:2], manifest.spec.action_dim))
        actions[..., layout.dims] = lesson.plans.numpy(force=True) * layout.scale + layout.mean
        flawed = []
        for kind, part in zip(("none", *PERTURBATIONS), np.array_split(actions, 5), strict=True):
            flaw = Flaw.parse({"kind": kind, "strength": rng.uniform(0.3, _STRONGEST)})
            last, chunks = part[:, max(layout.past - 1, 0)], part[:, layout.past :]
            flawed.append(Flawed(flaw, manifest, rng, len(part)).chunks(chunks, 0 * last, last))
        padded = layout.padded(np.concatenate(flawed)[..., layout.dims])
        given = lesson.plans.new_tensor((padded - layout.mean) / layout.scale).clamp(-LIMIT, LIMIT)
        blank = torch.zeros_like(given[..., :1])
        errors = given + lesson.head(lesson.context, given, blank, blank + 1) - lesson.plans
        return (errors.abs() * lesson.weights).mean(), errors.square()
