"""The control step as one CUDA graph, from pinned inputs to pinned outputs."""

import threading
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from lissom.control.buffers import StepBuffers
from lissom.control.torch_backend import load_step
from lissom.cuda import capture
from lissom.folder.files import PolicyFiles

_ALIGNMENT = 256
_TURN = threading.Lock()  # Graphs may share cuBLAS's scratch memory, so they take turns.


class CudaStep:
    """A `Binder`. All its buffers share one graph, so a new client of a server delays nobody."""

    def __init__(self, files: PolicyFiles, batch: int) -> None:
        self._step = load_step(files).to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]
        example = StepBuffers(files.manifest, batch)
        self._inputs, self._outputs = _Parcel(example.inputs), _Parcel(example.outputs)
        self._stream = torch.cuda.Stream(priority=-1)
        with _TURN, torch.no_grad():
            self._graph, _ = capture(self._work)

    def __call__(self, buffers: StepBuffers) -> Callable[[], None]:
        given = [(self._inputs.arrays[name], array) for name, array in buffers.inputs.items()]
        made = [(array, self._outputs.arrays[name]) for name, array in buffers.outputs.items()]

        def run() -> None:
            with _TURN, self._stream:
                for staged, array in given:
                    staged[...] = array
                self._graph.replay()
                self._stream.synchronize()
                for array, staged in made:
                    array[...] = staged

        run()  # The first replay is slow; spend it here.
        return run

    def _work(self) -> None:
        inputs, outputs = self._inputs, self._outputs
        inputs.remote.copy_(inputs.pinned, non_blocking=True)
        torch._foreach_copy_(list(outputs.tensors.values()), list(self._step(inputs.tensors)))
        outputs.pinned.copy_(outputs.remote, non_blocking=True)


class _Parcel:
    """Arrays in one pinned block, and tensors in a like one on the GPU: one copy moves all."""

    def __init__(self, example: Mapping[str, NDArray[Any]]) -> None:
        sizes = (-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in example.values())
        *starts, end = accumulate(sizes, initial=0)
        self.pinned = torch.zeros(end, dtype=torch.uint8, pin_memory=True)
        self.remote = self.pinned.cuda()

        def parts(block: Tensor) -> dict[str, Tensor]:
            return {
                name: block[start : start + like.nbytes].view(like.dtype).view(like.shape)
                for start, (name, array) in zip(starts, example.items(), strict=True)
                for like in [torch.from_numpy(array)]
            }

        self.arrays = {name: part.numpy() for name, part in parts(self.pinned).items()}
        self.tensors = parts(self.remote)
