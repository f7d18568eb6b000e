"""A team over torch.distributed: Gloo between CPUs, and NCCL between GPUs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, distributed

from lissom.devices import chosen
from lissom.errors import ConfigError, LissomError
from lissom.training.team import Team

_PATIENCE = timedelta(days=1)  # The others wait while one process decodes a dataset.


class DistributedTeam(Team):
    def __init__(self, device: str) -> None:
        # Apple's one GPU cannot be shared out.
        super().__init__("cuda" if chosen(device) == "cuda" else "cpu")
        self.rank, self.local_rank, self.size, neighbours = (
            int(os.environ[name])
            for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
        )
        if self.device == "cuda":
            if neighbours > (gpus := torch.cuda.device_count()):
                raise ConfigError(
                    f"{neighbours} processes need a GPU each, and this machine has {gpus}. "
                    "Lower --nproc-per-node, or pass --device cpu."
                )
            torch.cuda.set_device(self.local_rank)

    @contextmanager
    def connected(self) -> Iterator[Self]:
        """A program's own process group is used, and left open."""
        with ExitStack() as stack:
            if not distributed.is_initialized():
                distributed.init_process_group("gloo", timeout=_PATIENCE)
                stack.callback(distributed.destroy_process_group)
            self._hosts: Any = distributed.new_group(timeout=_PATIENCE, backend="gloo")
            self._devices: Any = self._hosts
            if self.device == "cuda":
                self._devices = distributed.new_group(timeout=_PATIENCE, backend="nccl")
            yield self
            self.wait()  # The policy is whole before any process goes on.

    def share(self, content: bytes = b"") -> bytes:
        with self._explained():
            distributed.broadcast(size := torch.tensor(len(content)), 0, self._hosts)
            message = np.resize(np.frombuffer(content, np.uint8), int(size))
            if size:
                distributed.broadcast(torch.from_numpy(message), 0, self._hosts)
        return message.tobytes()

    def average(self, tensors: Sequence[Tensor]) -> None:
        flat = torch.cat([tensor.flatten() for tensor in tensors]).div_(self.size)
        with self._explained():
            distributed.all_reduce(flat, group=self._devices)
        parts = zip(flat.split([tensor.numel() for tensor in tensors]), tensors, strict=True)
        torch._foreach_copy_(list(tensors), [part.view_as(tensor) for part, tensor in parts])

    def wait(self) -> None:
        with self._explained():
            distributed.barrier(self._hosts)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise LissomError(
                f"Process {self.rank} has lost the others; the one that stopped first says why. "
                "Continue with --resume."
            ) from error
