"""Random numbers for a batch, which do not depend on how many processes share it.

Each process draws for the whole batch, and keeps every n-th row. A row is a sample or a frame.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor

_share = ContextVar("share", default=(0, 1))


@contextmanager
def sharing(rank: int, processes: int) -> Iterator[None]:
    token = _share.set((rank, processes))
    try:
        yield
    finally:
        _share.reset(token)


def uniform(rows: int, *shape: int) -> Tensor:
    return _own(torch.rand, rows, shape)


def normal(rows: int, *shape: int) -> Tensor:
    return _own(torch.randn, rows, shape)


def integers(stop: int, rows: int, *shape: int) -> Tensor:
    return _own(partial(torch.randint, stop), rows, shape)


def _own(draw: Callable[[tuple[int, ...]], Tensor], rows: int, shape: tuple[int, ...]) -> Tensor:
    rank, processes = _share.get()
    if processes == 1:
        return draw((rows, *shape))
    return draw((rows * processes, *shape))[rank::processes].contiguous()
