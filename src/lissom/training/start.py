"""The weights that a new run starts from."""

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from lissom.folder.files import PolicyFiles
from lissom.folder.manifest import Manifest
from lissom.nets.backbones import load_pretrained
from lissom.nets.model import FlowModel
from lissom.spec import Spec


def initialise(model: FlowModel, manifest: Manifest, parent: PolicyFiles | None) -> None:
    """Take the weights of the policy being fine-tuned, or else pretrained ones if asked."""
    if parent:
        weights = safetensors.torch.load(parent.weights)
        if model.tasks is not None:
            # A new task starts as the mean of the known ones, so the policy starts whole.
            known = weights.get("tasks.weight", torch.zeros(1, model.encoder.width))
            added = known.mean(0).expand(len(manifest.spec.tasks) - len(known), -1)
            weights["tasks.weight"] = torch.cat([known, added])
        if manifest.switches > parent.manifest.switches:
            weights |= _split_switches(weights, parent.manifest.spec, manifest.spec)
        model.load_state_dict(weights)
    elif manifest.config.pretrained and model.cameras is not None:
        load_pretrained([eye.get_submodule("backbone") for eye in model.cameras.eyes])


def _split_switches(weights: dict[str, Tensor], parent: Spec, spec: Spec) -> dict[str, Tensor]:
    """Return the gripper head's resized weights, after fine-tuning has added levels.

    Each switch starts as a copy of the parent's closest one, so the policy acts as before.
    """
    indices, offset = [], 0
    for old, new in zip(parent.grippers, spec.grippers, strict=True):
        if new.thresholds:
            # A switch between two of the parent's levels is part of the switch between them.
            intervals = np.searchsorted(old.levels, new.thresholds) - 1
            indices += (offset + intervals.clip(0, len(old.thresholds) - 1)).tolist()
        offset += len(old.thresholds)
    sources = torch.tensor(indices)
    resized = {
        name: weights[name].unflatten(0, (-1, parent.switches))[:, sources].flatten(0, 1)
        for name in ("grippers.layers.2.weight", "grippers.layers.2.bias")
    }
    embedding = weights["grippers.to_arm.weight"].unflatten(1, (-1, parent.switches))
    embedding = (embedding / sources.bincount(minlength=parent.switches))[..., sources]
    return resized | {"grippers.to_arm.weight": embedding.flatten(1)}
