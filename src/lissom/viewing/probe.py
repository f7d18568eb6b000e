"""Look inside the camera encoder, on the very inputs that the control step gets."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lissom.control.torch_backend import load_step
from lissom.folder.files import PolicyFiles
from lissom.nets.camera_encoder import cell_side, spatial_softmax
from lissom.report.shown import Sight


class Probe:
    def __init__(self, files: PolicyFiles) -> None:
        self._step, self._spec = load_step(files), files.manifest.spec
        cameras = self._step.model.cameras
        assert cameras is not None
        self._margins, self._config = cameras.margins, files.manifest.config
        self._backbones = [eye.get_submodule("backbone") for eye in cameras.eyes]
        self._attend = cameras.attention and cameras.attention.attend
        self._outputs: dict[nn.Module, Any] = {}
        for module in filter(None, [*self._backbones, self._attend]):
            module.register_forward_hook(lambda own, _, out: self._outputs.update({own: out}))

    @torch.inference_mode()
    def look(self, inputs: Mapping[str, NDArray[Any]], frames: list[NDArray[Any]]) -> list[Sight]:
        """What each camera gives for one episode's `StepBuffers.inputs`."""
        self._step({name: torch.from_numpy(array) for name, array in inputs.items()})
        shares = self._outputs[self._attend][1].flatten().tolist() if self._attend else None
        sights = []
        for i, backbone in enumerate(self._backbones):
            maps, size = (
                self._outputs[backbone][:, : self._config.keypoints],
                self._spec.cameras[i].size,
            )
            chances = maps.flatten(2).log_softmax(-1)
            focus = 1 + (chances.exp() * chances).sum(-1)[0] / math.log(max(chances.shape[2], 2))
            centered = bool(self._config.guidance)
            points = _in_frame(maps, backbone, size, self._margins[i], centered).numpy()
            sights.append(Sight(frames[i], points, focus.numpy(), shares[i] if shares else None))
        return sights


def _in_frame(
    maps: Tensor, backbone: nn.Module, size: tuple[int, int], margin: int, centered: bool
) -> Tensor:
    """Return the keypoints as fractions of the frame. A map's cells are a stride apart.

    The keypoint loss trains a `centered` grid. Otherwise the first layer sets its offset.
    """
    cells, pixels = torch.tensor(maps.shape[2:]), torch.tensor(size)
    stride = cell_side([side - 2 * margin for side in size], maps)
    first = next(layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d))
    first_center = margin + first.kernel_size[0] / 2 - int(first.padding[0])
    offset = (pixels - (cells - 1) * stride) / 2 if centered else first_center
    return (offset + (spatial_softmax(maps).view(-1, 2) + 1) / 2 * (cells - 1) * stride) / pixels
