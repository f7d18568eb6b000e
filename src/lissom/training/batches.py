"""Draw batches of training samples. All randomness comes from PyTorch's generator."""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from lissom import draws
from lissom.data.demonstrations import Demonstrations
from lissom.data.scenes import moves_with_hand
from lissom.data.windows import Frames, Windows
from lissom.folder.manifest import Manifest
from lissom.images import margin
from lissom.nets.gripper_head import remembered_ticks
from lissom.training.footage import Footage


class CameraBatch(NamedTuple):
    """One camera's frames for the first samples of a batch. The other samples repeat them.

    Attributes:
        crops: (frames, height, width, 3) uint8, each with its own shift.
        previous_crops: The frames one step before the first half of `crops`.
        initial_crops: The first frame of each crop's episode.
        shifts: (frames, 2) rows and columns by which each crop lies off the center.
    """

    crops: Tensor
    previous_crops: Tensor
    initial_crops: Tensor
    shifts: Tensor


@dataclass(frozen=True)
class Batch:
    state: Tensor
    previous: Tensor
    older: Tensor | None
    """(samples, ticks, state_dim): the previous state and those before, for a longer history."""
    actions: Tensor
    """(samples, tokens, action_dim)."""
    remaining: Tensor
    """(samples, 1): ticks until the episode's last frame."""
    final: Tensor | None
    """The state in that frame, for a policy with goals."""
    task: Tensor | None
    history: Tensor | None
    """(samples, ticks, action_dim): the actions before, the latest first. For grippers."""
    cameras: list[CameraBatch]
    clouds: list[Tensor]
    """For each cloud, the points of the first samples."""
    previous_clouds: list[Tensor]
    carried: list[Tensor]
    """For each of those two lists, 1 where a point moves with the hand. Only for a warp."""

    def repeated(self, rows: Tensor) -> Tensor:
        """A row for each sample, from those of the first samples."""
        return rows[torch.arange(len(self.actions)) % len(rows)]

    def to(self, device: torch.device) -> "Batch":
        return Batch(**tree_map_only(Tensor, lambda tensor: tensor.to(device), vars(self)))

    def fill(self, other: "Batch") -> None:
        """Take the values of a like batch, in place."""
        for own, new in zip(tree_leaves(vars(self)), tree_leaves(vars(other)), strict=True):
            if own is not None:
                own.copy_(new, non_blocking=True)


class Batches:
    def __init__(
        self, demos: Demonstrations, manifest: Manifest, footage: Footage | None = None
    ) -> None:
        self._footage = footage or Footage(demos)
        self._demos, self._config = demos, (config := manifest.config)
        self._goals = manifest.statistics.goals
        scenes = manifest.statistics.scenes if manifest.steers_hand else ()
        self._carried = [
            cache(partial(moves_with_hand, demos, i, scene)) for i, scene in enumerate(scenes)
        ]
        self._offsets = np.arange(-config.past, config.horizon)
        self._earlier = -1 - np.arange(
            max(config.horizon, remembered_ticks(demos.spec, config) + 1)
        )

    def draw(self, windows: Windows, size: int, shift: bool = True) -> Batch:
        distinct = -(-size // self._config.samples_per_frame) if self._demos.spec.sensors else size
        return self.take(windows, draws.integers(len(windows), distinct).numpy(), size, shift)

    def take(self, windows: Windows, samples: Frames, size: int, shift: bool) -> Batch:
        """These windows, repeated to fill the size."""
        demos, spec, distinct = self._demos, self._demos.spec, len(samples)
        first_frames, samples = windows.first[samples], np.resize(samples, size)
        recent = windows.frames(-np.arange(self._config.history), samples)
        states = torch.from_numpy(demos.states[recent])
        now, before = recent[:distinct, 0], recent[: -(-distinct // 2), 1]
        clouds = range(len(spec.clouds))

        def actions_at(offsets: Frames) -> Tensor:
            return torch.from_numpy(demos.actions[windows.frames(offsets, samples)])

        return Batch(
            state=states[:, 0],
            previous=states[:, 1],
            older=states[:, 1:] if self._config.history > 2 and spec.state_dim else None,
            actions=actions_at(self._offsets),
            remaining=torch.from_numpy((windows.last[samples] - windows.now[samples])[:, None]),
            final=torch.from_numpy(demos.states[windows.last[samples]]) if self._goals else None,
            task=torch.from_numpy(demos.tasks[recent[:, 0]]) if spec.tasks else None,
            history=actions_at(self._earlier) if spec.switches else None,
            cameras=[
                self._crop_frames(index, now, before, first_frames, shift)
                for index in range(len(spec.cameras))
            ],
            clouds=[self._footage.points(i, now) for i in clouds],
            previous_clouds=[self._footage.points(i, before) for i in clouds],
            carried=[
                torch.from_numpy(np.array([*map(carried, frames.tolist())], np.float32))
                for frames in (now, before)
                for carried in self._carried
            ],
        )

    def _crop_frames(
        self, camera_index: int, now: Frames, before: Frames, first: Frames, shift: bool
    ) -> CameraBatch:
        size, count = self._demos.spec.cameras[camera_index].size, len(now)
        edge = margin(size, self._config.shift)
        corners = draws.integers(2 * edge + 1, count, 2) if shift else torch.full((count, 2), edge)
        crop_size = size[0] - 2 * edge, size[1] - 2 * edge
        crops, previous_crops, initial_crops = (
            self._footage.crops(camera_index, frames, corners.numpy()[: len(frames)], crop_size)
            for frames in (now, before, first)
        )
        return CameraBatch(crops, previous_crops, initial_crops, corners - edge)
