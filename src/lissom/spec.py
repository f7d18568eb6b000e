"""What a policy sees and what it commands."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from lissom.records import Box, Record
from lissom.rotations import Rotations
from lissom.schema.features import Feature as Feature
from lissom.schema.formatting import format_schema
from lissom.schema.groups import Schema, is_directly_measured
from lissom.schema.overrides import apply_overrides

ASSUMED_FPS = 10
"""Turns seconds into ticks where the rate is unknown. Trained grippers depend on it."""
TASK = "task"
"""The key of the task's text, in a dataset and in an observation."""


class Camera(Record, frozen=True):
    """A stream of uint8 RGB frames."""

    name: str
    shape: tuple[PositiveInt, PositiveInt, Literal[3]]
    """Height, width and channels in the dataset."""
    size: tuple[PositiveInt, PositiveInt]
    """Height and width that a frame is resized to."""

    def __str__(self) -> str:
        resized = f", resized to {self.size}" if self.size != self.shape[:2] else ""
        return f"{self.name} {self.shape}{resized}"

    @property
    def layout(self) -> tuple[tuple[int, ...], type[np.generic]]:
        """The shape and type of a frame as the network gets it."""
        return (*self.size, 3), np.uint8


class DepthCamera(Record, frozen=True):
    """A pinhole camera with x to the right, y down, and depth along z."""

    size: tuple[PositiveInt, PositiveInt]
    intrinsics: tuple[PositiveFloat, PositiveFloat, float, float]
    """fx, fy, cx and cy, in pixels at that size."""
    pose: Annotated[tuple[float, ...], Field(min_length=16, max_length=16)] | None = None
    """The 4×4 matrix, row by row, from the camera's frame to that of the points."""
    scale: PositiveFloat | None = None
    """Metres in a unit of depth. By default, integers are millimetres and floats metres."""

    @property
    def matrix(self) -> NDArray[np.float64]:
        return np.reshape(self.pose or np.eye(4), (4, 4))

    @model_validator(mode="after")
    def _rigid(self) -> Self:
        pose = self.matrix
        turns = np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=0.03)
        if not turns or (pose[3] != (0, 0, 0, 1)).any():
            raise ValueError(
                "A camera's pose is a rotation and a shift, with a last row of 0 0 0 1"
            )
        return self


class Cloud(Record, frozen=True):
    """A stream of point clouds, or of depth maps that become them."""

    name: str
    shape: tuple[int, ...]
    """Of the dataset's first frame. Any number of points will do."""
    size: Annotated[int, Field(ge=2)]
    """Points that the network gets."""
    crop: Box | None = None
    depth: DepthCamera | None = None

    def __str__(self) -> str:
        cropped = f", cropped to {self.crop}" if self.crop else ""
        return f"{self.name} {self.shape}{cropped}, sampled to {self.size} points"

    @property
    def layout(self) -> tuple[tuple[int, ...], type[np.generic]]:
        return (self.size, 3), np.float32


Sensor = Camera | Cloud


class Gripper(Record, frozen=True):
    """An action dimension that is classified among a few values: a gripper or a stepped joint."""

    dim: NonNegativeInt
    levels: Annotated[tuple[float, ...], Field(min_length=1)]
    """The values that it is commanded to, in rising order."""
    reading: NonNegativeInt | None = None
    """The state column that follows it, if it is analogue."""

    @property
    def thresholds(self) -> list[float]:
        """Half-way between each pair of levels."""
        return [(low + high) / 2 for low, high in pairwise(self.levels)]


class Spec(Record, frozen=True):
    """The names and shapes that `act` expects, and the meaning of what it returns.

    The values used of all numeric inputs, joined in order, make the *state*.
    """

    inputs: tuple[Feature, ...]
    actions: tuple[Feature, ...]
    anchors: tuple[int | None, ...]
    """For each action dimension, the state column that it is learned relative to.

    `act` returns actions in the dataset's own terms either way.
    """
    fps: PositiveFloat | None
    """Control rate of the demonstrations, if known."""
    cameras: tuple[Camera, ...] = ()
    clouds: tuple[Cloud, ...] = ()
    tasks: tuple[str, ...] = ()
    """The texts that the observation's `task` chooses among; none for a single task."""
    grippers: tuple[Gripper, ...] = ()
    state_rotations: Rotations = Rotations()
    action_rotations: Rotations = Rotations()
    """Those that the network canonicalizes. They follow from the schemas that it was trained on."""
    state_schema: Schema
    action_schema: Schema
    """The physical meaning of each dimension of the state and of the action."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        columns = [*self.anchors, *(gripper.reading for gripper in self.grippers)]
        if not all(i is None or 0 <= i < self.state_dim for i in columns):
            raise ValueError("an anchor is not a column of the state")
        special = [gripper.dim for gripper in self.grippers] + self.action_rotations.columns
        if any(i >= self.state_dim for i in self.state_rotations.columns) or any(
            i >= self.action_dim for i in special
        ):
            raise ValueError("a gripper or a rotation lies outside its vector")
        sizes = len(self.state_schema.names), len(self.action_schema.names)
        measured = [i for group in self.action_schema.groups for i in group.measured or ()]
        if sizes != (self.state_dim, self.action_dim) or max(measured, default=-1) >= sizes[0]:
            raise ValueError("a schema does not fit the state or the action")
        return self

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        return self.cameras + self.clouds

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        arrays: tuple[Feature | Sensor, ...] = self.inputs + self.sensors
        shapes: dict[str, tuple[int, ...]] = {array.name: array.shape for array in arrays}
        return shapes | ({TASK: ()} if self.tasks else {})

    @property
    def state_dim(self) -> int:
        return sum(len(feature.columns) for feature in self.inputs)

    @property
    def action_dim(self) -> int:
        return len(self.anchors)

    @property
    def smooth_dims(self) -> list[int]:
        """The action dimensions that are not grippers."""
        discrete = {gripper.dim for gripper in self.grippers}
        return [dim for dim in range(self.action_dim) if dim not in discrete]

    def denoised_dims(self, gripper_weight: float | None) -> list[int]:
        """Those that the flow makes. Grippers are among them only if they have a weight."""
        return list(range(self.action_dim)) if gripper_weight else self.smooth_dims

    @property
    def is_smooth(self) -> NDArray[np.bool_]:
        """`smooth_dims` as a mask."""
        return np.isin(range(self.action_dim), self.smooth_dims)

    @property
    def switches(self) -> int:
        """A gripper has one switch between each pair of neighbouring levels."""
        return sum(len(gripper.levels) - 1 for gripper in self.grippers)

    @property
    def anchor_matrix(self) -> NDArray[np.float32]:
        """`state @ anchor_matrix` is each action dimension's anchor, or 0."""
        return self._create_selection_matrix(self.anchors)

    @property
    def measured_matrix(self) -> NDArray[np.float32]:
        """`state @ measured_matrix` is each action dimension's measured pose, or 0."""
        return self._create_selection_matrix(self.measured_columns)

    def _create_selection_matrix(self, columns: Sequence[int | None]) -> NDArray[np.float32]:
        rows = [[i == column for column in columns] for i in range(self.state_dim)]
        return np.array(rows, np.float32).reshape(self.state_dim, self.action_dim)

    @property
    def state_labels(self) -> list[str]:
        return [label for feature in self.inputs for label in feature.labels]

    @property
    def action_names(self) -> list[str]:
        """The dataset's name for each action dimension, or else its label."""
        return [name for feature in self.actions for name in feature.names or feature.labels]

    @property
    def action_modes(self) -> list[str]:
        """The server's summary of the schema: `position`, `gripper` or `other`."""
        groups = map(self.action_schema.get_group, range(self.action_dim))
        return [
            "gripper"
            if group.quantity == "gripper" or (group.quantity is None and not is_smooth)
            else "position"
            if group.mode == "position"
            else "other"
            for group, is_smooth in zip(groups, self.is_smooth, strict=True)
        ]

    @property
    def measured_columns(self) -> list[int | None]:
        """For each position target, the state column that reports it in the same terms."""
        columns = list(self.anchors)
        for group in self.action_schema.groups:
            if group.measured and is_directly_measured(group, self.state_schema):
                for dim, column in zip(group.indices, group.measured, strict=True):
                    columns[dim] = column if columns[dim] is None else columns[dim]
        is_smooth = self.is_smooth
        return [column if is_smooth[dim] else None for dim, column in enumerate(columns)]

    def format_schemas(self) -> list[str]:
        """Format the action's schema and then the state's, one line for each kind of dimension."""
        state = self.state_schema.model_copy(update={"names": self.state_labels})
        return format_schema(self.action_schema, self.state_labels) + format_schema(state)

    def override_schema(self, overrides: Sequence[str]) -> Self:
        """Return a copy whose schemas have `overrides` applied. The network is unaffected."""
        state, action = apply_overrides(
            self.state_schema, self.action_schema, self.inputs, self.actions, overrides
        )
        return self.model_copy(update={"state_schema": state, "action_schema": action})

    def split(self, state: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Views of one state's values, by input name."""
        return split(self.inputs, state)

    def __str__(self) -> str:
        labels, names = self.state_labels, self.action_names
        anchors = ["none" if i is None else labels[i] for i in self.anchors]
        is_gripper = np.equal(self.action_modes, "gripper")
        levels = {
            g.dim: f"{names[g.dim]} at {', '.join(f'{level:.3g}' for level in g.levels)}"
            for g in self.grippers
        }
        rows = {
            "inputs": "; ".join(map(str, self.inputs)),
            "cameras": "; ".join(map(str, self.cameras)),
            "clouds": "; ".join(map(str, self.clouds)),
            "tasks": "; ".join(map(repr, self.tasks)),
            "action": "; ".join(map(str, self.actions)),
            "relative": " ".join(anchors if any(set(anchors) - {"none"}) else ["none"]),
            "grippers": "; ".join(levels[dim] for dim in levels if is_gripper[dim]),
            "discrete": "; ".join(levels[dim] for dim in levels if not is_gripper[dim]),
            "schema": f"\n{'':10}".join(self.format_schemas()),
            "rate": f"{self.fps:g} Hz" if self.fps else "unknown (--fps sets it)",
        }
        return "\n".join(f"{name:9} {text}" for name, text in rows.items() if text)


def split(features: Sequence[Feature], values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    ends = np.cumsum([len(feature.columns) for feature in features], dtype=int)
    return {
        feature.name: part.reshape(feature.sliced_shape)
        for feature, part in zip(features, np.split(values, ends), strict=False)
    }


def task_key(text: str) -> str:
    """Normalize case, spacing, Unicode composition and a final period, which name no other task."""
    normalized = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(normalized.split()).rstrip(" .!。")


def find_task_index(tasks: tuple[str, ...], text: str) -> int | None:
    """Return the index of the task that `text` names. An exact match takes precedence."""
    if text in tasks:
        return tasks.index(text)
    key = task_key(text)
    return next((index for index, task in enumerate(tasks) if task_key(task) == key), None)
