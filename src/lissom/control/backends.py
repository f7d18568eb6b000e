"""Choose where a policy's step runs."""

import shutil
import timeit
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from lissom.config import Limits
from lissom.control.buffers import Binder, StepBuffers
from lissom.control.onnx_backend import open_onnx
from lissom.devices import ActingDevice, chosen, present, requested
from lissom.errors import ConfigError
from lissom.folder.files import PolicyFiles
from lissom.records import Record

_GPU_FLOOR = 150e-6  # Seconds. No step comes back from a GPU sooner.
_TRIALS = 9


class Runtime(Record, frozen=True):
    threads: PositiveInt = 1
    seed: NonNegativeInt = 0
    device: ActingDevice = "auto"
    backend: Literal["onnx", "torch"] = "onnx"
    limits: Limits | None = Limits()


def open_step(files: PolicyFiles, runtime: Runtime) -> tuple[Binder, ActingDevice]:
    """The step for one robot, and its device. `auto` times both, if a GPU could be faster."""
    device = requested(runtime.device)
    if device == "cuda":
        return _open_cuda(files), "cuda"
    if runtime.backend == "torch":
        from lissom.control.torch_backend import open_torch

        return open_torch(files, 1, runtime.threads), "cpu"
    cpu = open_onnx(files, 1, runtime.threads)
    if device != "auto" or not _has_driver() or (seconds := _seconds(cpu, files)) < _GPU_FLOOR:
        return cpu, "cpu"
    try:
        gpu = _open_cuda(files)
    except ConfigError:  # Another model may fill the GPU, and the CPU always serves.
        return cpu, "cpu"
    return (gpu, "cuda") if _seconds(gpu, files) < seconds else (cpu, "cpu")


def has_cuda() -> bool:
    """PyTorch takes seconds to import, so it is asked only where NVIDIA's driver is."""
    return _has_driver() and "cuda" in present()


def _has_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def _open_cuda(files: PolicyFiles) -> Binder:
    chosen("cuda")
    from lissom.control.cuda_backend import CudaStep

    try:
        return CudaStep(files, 1)
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"The GPU cannot run this policy: {reason:.200}") from error


def _seconds(bind: Binder, files: PolicyFiles) -> float:
    return min(timeit.repeat(bind(StepBuffers(files.manifest, 1)), number=1, repeat=_TRIALS))
