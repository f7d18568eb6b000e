"""CUDA graphs. A small network spends its time launching kernels, and a graph is one launch."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_REHEARSALS = 2


def capture(work: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
    """A graph of `work`, and the result that each replay fills. It also runs a few times first."""
    gc.collect()  # An older graph that is freed during a capture would spoil it.
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with _tuned(), torch.device("cuda"), torch.cuda.stream(stream):
        for _ in range(_REHEARSALS):
            work()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            return graph, work()


def side_by_side(calls: Sequence[Callable[[], Tensor]], like: Tensor) -> list[Tensor]:
    """The results of independent calls without gradients. A graph runs them at once."""
    if not (like.is_cuda and torch.cuda.is_current_stream_capturing()):
        return [call() for call in calls]
    main, results = torch.cuda.current_stream(), []
    branches = [torch.cuda.Stream(priority=-1) for _ in calls]
    for branch, call in zip(branches, calls, strict=True):
        branch.wait_stream(main)
        with torch.cuda.stream(branch):
            results.append(call())
    for branch in branches:
        main.wait_stream(branch)
    return results


@contextmanager
def _tuned() -> Iterator[None]:
    """The fastest convolutions, and whole float32 products, which mean flow's difference needs."""
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn
    before = products.fp32_precision, convolutions.benchmark
    products.fp32_precision, convolutions.benchmark = "ieee", True
    try:
        yield
    finally:
        products.fp32_precision, convolutions.benchmark = before
