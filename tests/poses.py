"""Seeded demonstrations of a tool, in any rotation representation, action mode and unit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

import lissom

FPS = 20
NAMES = {
    "xyzw": ["qx", "qy", "qz", "qw"],
    "wxyz": ["qw", "qx", "qy", "qz"],
    "rotvec": ["rx", "ry", "rz"],
    "euler": ["roll", "pitch", "yaw"],
    "degrees": ["roll", "pitch", "yaw"],
    "6d": [f"rot6d_{i}" for i in range(6)],
}
DOWN = Rotation.from_rotvec(np.pi * np.array([0.8, -0.6, 0]))
"""A tool that points down: its rotation vector flips, and its roll wraps."""


def encode_rotation(rotation, form):
    if form in ("xyzw", "wxyz"):
        return rotation.as_quat(canonical=True, scalar_first=form == "wxyz")
    if form == "6d":
        return np.concatenate([rotation.as_matrix()[..., axis] for axis in (0, 1)], axis=-1)
    if form == "rotvec":
        return rotation.as_rotvec()
    return rotation.as_euler("xyz", degrees=form == "degrees")


def decode_rotation(values, form):
    values = np.asarray(values, float)
    if form in ("xyzw", "wxyz"):
        return Rotation.from_quat(values, scalar_first=form == "wxyz")
    if form == "6d":
        axes = values[..., :3], values[..., 3:]
        return Rotation.from_matrix(np.stack([*axes, np.cross(*axes)], axis=-1))
    if form == "rotvec":
        return Rotation.from_rotvec(values)
    return Rotation.from_euler("xyz", values, degrees=form == "degrees")


def create_dataset(episodes, state_names=(), action_names=(), fps=FPS):
    data = lissom.Episodes.from_arrays(episodes, fps)
    for key, names in (("state", state_names), ("action", action_names)):
        data.columns[key] = replace(data.columns[key], names=tuple(names))
    return data


def draw_waves(rng, dim, length=61):
    """Smooth (length, dim) signals in [-1, 1], which are uncorrelated over several draws."""
    times = np.linspace(0, 1, length)[:, None]
    return np.sin(rng.uniform(3, 9, dim) * times + rng.uniform(0, 2 * np.pi, dim))


@dataclass(frozen=True)
class ToolTask:
    """The state is a position, an orientation and a gripper. An increment is a rotation vector.

    Attributes:
        length_unit: Values per metre.
        scale: Physical change per action unit, for a delta.
        is_flipped: Write the other quaternion, or the other rotation vector, in random frames.
    """

    form: str
    mode: str = "position"
    seed: int = 0
    is_named: bool = False
    length_unit: float = 1.0
    gripper_unit: float = 1.0
    scale: float = 0.04
    frame: str = "base"
    is_flipped: bool = False
    centre: Rotation = DOWN

    def create_episode(self, index):
        rng = np.random.default_rng([self.seed, index])
        positions = [0.4, 0, 0.3] + 0.1 * draw_waves(rng, 3)
        rotations = Rotation.from_rotvec(0.2 * draw_waves(rng, 3)) * self.centre
        gripper = self.gripper_unit * (np.arange(61) > rng.integers(20, 40))
        states, targets = (self.encode(positions, rotations, gripper, rng) for _ in range(2))
        if self.mode == "position":
            return {"state": states[:-1], "action": targets[1:]}
        motion = [np.diff(positions, axis=0), (rotations[1:] * rotations[:-1].inv()).as_rotvec()]
        if self.frame == "tool":
            motion = [rotations[:-1].apply(part, inverse=True) for part in motion]
        motion = np.hstack(motion) / self.scale
        if self.mode == "velocity":
            motion *= self.scale * FPS * np.repeat([self.length_unit, 1], 3)
        return {"state": states[:-1], "action": np.column_stack([motion, gripper[1:]])}

    def encode(self, positions, rotations, gripper, rng):
        values = encode_rotation(rotations, self.form)
        is_flipped = self.is_flipped & (rng.random((len(values), 1)) < 0.3)
        if self.form in ("xyzw", "wxyz"):
            values = np.where(is_flipped, -values, values)
        elif self.form == "rotvec":
            angles = np.linalg.norm(values, axis=1, keepdims=True)
            values = np.where(is_flipped, values * (1 - 2 * np.pi / angles), values)
        return np.column_stack([self.length_unit * positions, values, gripper])

    def create_dataset(self, episode_count=8):
        episodes = [self.create_episode(index) for index in range(episode_count)]
        if not self.is_named:
            return create_dataset(episodes)
        state, increment = (["x", "y", "z", *NAMES[f], "gripper"] for f in (self.form, "rotvec"))
        return create_dataset(episodes, state, state if self.mode == "position" else increment)
