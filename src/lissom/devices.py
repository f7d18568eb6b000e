"""Which processor does the work."""

import os
from typing import Literal, get_args

from lissom.errors import ConfigError

Device = Literal["auto", "cpu", "cuda", "mps"]
ActingDevice = Literal["auto", "cpu", "cuda"]

VARIABLE = "LISSOM_DEVICE"


def requested(device: str) -> str:
    """The device that is asked for. `auto` gives way to the variable LISSOM_DEVICE."""
    name, source = device, "device"
    if device == "auto":
        name, source = os.environ.get(VARIABLE) or device, VARIABLE
    if name not in get_args(Device):
        raise ConfigError(f"{source} is {name!r:.60}. Choose {', '.join(get_args(Device))}.")
    return name


def present() -> list[str]:
    """The devices that PyTorch can use, the fastest first. This imports it."""
    import torch

    found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [name for name, usable in found.items() if usable] + ["cpu"]


def chosen(device: str) -> str:
    name, found = requested(device), present()
    if name not in ("auto", *found):
        raise ConfigError(
            f"The device is {name}, and PyTorch finds only {' and '.join(found)} here. "
            "Check its build and the GPU's driver, or choose cpu."
        )
    return found[0] if name == "auto" else name
