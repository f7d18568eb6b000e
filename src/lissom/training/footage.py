"""What the sensors saw: in the frame cache, or on the GPU if it fits there."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lissom.data.demonstrations import Demonstrations
from lissom.data.frame_cache import request
from lissom.data.windows import Frames

_CACHED = 2**30  # Bytes of frames that can be expected to stay in the system's memory.
_ROOM = 0.5  # Share of a GPU's free memory that frames may take.


class Footage:
    """Reads from the frame cache."""

    def __init__(self, demos: Demonstrations) -> None:
        self._demos, self._large = demos, _size(demos) > _CACHED

    def crops(self, camera: int, frames: Frames, corners: Frames, size: tuple[int, int]) -> Tensor:
        """(frames, height, width, 3), each cut from its own (top, left)."""
        crops, pictures = (
            np.empty((len(frames), *size, 3), np.uint8),
            self._read(camera, frames),
        )
        for crop, picture, (top, left) in zip(crops, pictures, corners.tolist(), strict=True):
            crop[...] = picture[top : top + size[0], left : left + size[1]]
        return torch.from_numpy(crops)

    def points(self, cloud: int, frames: Frames) -> Tensor:
        return torch.from_numpy(np.stack(self._read(len(self._demos.spec.cameras) + cloud, frames)))

    def _read(self, sensor: int, frames: Frames) -> list[NDArray[Any]]:
        views = self._demos.pictures(sensor, frames)
        if self._large:
            request(views)
        return views


class ResidentFootage(Footage):
    """Holds a copy of all frames on a device, and cuts them there."""

    def __init__(self, demos: Demonstrations, device: torch.device) -> None:
        super().__init__(demos)
        self._device, self._sensors = device, []
        for episodes in zip(*(recording.frames for recording in demos.recordings), strict=True):
            like = torch.tensor(episodes[0][0])
            whole = like.new_empty((len(demos.actions), *like.shape), device=device)
            for part, episode in zip(whole.split([*map(len, episodes)]), episodes, strict=True):
                part.copy_(torch.tensor(episode))
            self._sensors.append(whole)

    def crops(self, camera: int, frames: Frames, corners: Frames, size: tuple[int, int]) -> Tensor:
        windows = self._sensors[camera].flatten(2).unfold(1, size[0], 1).unfold(2, 3 * size[1], 3)
        return windows[self._sent(np.vstack([frames, corners.T])).unbind()].unflatten(2, (-1, 3))

    def points(self, cloud: int, frames: Frames) -> Tensor:
        return self._sensors[len(self._demos.spec.cameras) + cloud][self._sent(frames.copy())]

    def _sent(self, places: Frames) -> Tensor:
        return torch.from_numpy(places).to(self._device, non_blocking=True)


def footage_for(demos: Demonstrations, device: torch.device) -> Footage:
    if device.type == "cuda" and _size(demos) < _ROOM * torch.cuda.mem_get_info(device)[0]:
        return ResidentFootage(demos, device)
    return Footage(demos)


def _size(demos: Demonstrations) -> int:
    return sum(frames.nbytes for recording in demos.recordings for frames in recording.frames)
