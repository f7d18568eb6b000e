"""The forward and backward passes of a step, on each kind of device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from lissom.cuda import capture
from lissom.training.batches import Batch

Backward = Callable[[Batch], Tensor]
"""Leaves a batch's gradients with the weights, and returns its mean squared error."""


def making_on(device: torch.device) -> AbstractContextManager[object]:
    """New tensors go to this device. PyTorch's switch slows every call, so a CPU does without."""
    return nullcontext() if device.type == "cpu" else device


def eager(backward: Backward, device: torch.device) -> Backward:
    def run(batch: Batch) -> Tensor:
        with making_on(device):
            return backward(batch.to(device))

    return backward if device.type == "cpu" else run


def graphed(backward: Backward, example: Batch, device: torch.device) -> Backward:
    """One CUDA graph, augmentation included. It draws from the generator as it is when called."""
    held = example.to(device)
    with torch.random.fork_rng([device]):
        graph, error = capture(lambda: backward(held))

    def run(batch: Batch) -> Tensor:
        held.fill(batch)
        graph.replay()
        return error

    return run
