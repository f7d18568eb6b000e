"""Check an observation against the spec, and hand it to the control step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lissom.clouds import Points, sample_cloud
from lissom.control.buffers import StepBuffers
from lissom.data.statistics import Scene
from lissom.errors import ObservationError
from lissom.folder.manifest import Manifest
from lissom.images import resize, same_proportions
from lissom.spec import TASK, Camera, Cloud, Feature, find_task_index

WILD = 1000
"""Spreads of the demonstrations beyond which a value can only be a fault."""
_OFF = 10  # The same for a cloud, as a multiple of its usual distance from the origin.


class ObservationWriter:
    """Writes observations into one row of the control step's inputs, by name."""

    def __init__(self, manifest: Manifest, buffers: StepBuffers, row: int) -> None:
        spec, self._statistics = manifest.spec, manifest.statistics
        self._spec, self._state, self._task = spec, buffers.state[row], buffers.task[row : row + 1]
        self._bounds = plausible_sizes(manifest)
        self._targets = list(zip(spec.inputs, spec.split(self._state).values(), strict=True))
        self._frames = [
            (c, frames[row]) for c, frames in zip(spec.cameras, buffers.frames, strict=True)
        ]
        points = [points[row] for points in buffers.points]
        self._clouds = list(zip(spec.clouds, self._statistics.scenes, points, strict=True))
        self._observed = buffers.observed[row]

    def write(self, observation: Mapping[str, ArrayLike]) -> None:
        if not isinstance(observation, (dict, Mapping)):
            raise ObservationError(
                f"An observation is a dict of arrays with shapes {self._spec.shapes}; "
                f"got {type(observation).__name__}."
            )
        for feature, target in self._targets:
            value = self._lookup(observation, feature.name)
            if value.shape != target.shape:
                value = _slice(feature, value)
            target[...] = value
        plausible = abs(self._state) <= self._bounds  # False for NaN too.
        if self._targets and not plausible[column := plausible.argmin()]:  # Quicker than `all`.
            raise self._implausible(int(column))
        for camera, frame in self._frames:
            frame[...] = _shrink(camera, self._lookup(observation, camera.name))
        for cloud, scene, points in self._clouds:
            points[...] = _sample(cloud, scene, self._lookup(observation, cloud.name))
            self._observed[...] = self._state
        if self._spec.tasks:
            self._task[0] = self._task_number(observation.get(TASK))

    def _task_number(self, text: object) -> int:
        if (
            isinstance(text, str)
            and (number := find_task_index(self._spec.tasks, text)) is not None
        ):
            return number
        found = "is missing" if text is None else f"is {text!r:.200}"
        known = ", ".join(map(repr, self._spec.tasks))
        raise ObservationError(f"'{TASK}' {found}. Give the text of one of: {known}.")

    def _implausible(self, column: int) -> ObservationError:
        value = self._state[column]
        found = f"{self._spec.state_labels[column]} is {value:g}"
        if not np.isfinite(value):
            return ObservationError(f"{found}; observations must be finite, with no NaN.")
        mean, spread = self._statistics.state_mean[column], self._statistics.state_scale[column]
        return ObservationError(
            f"{found}, where the demonstrations have {mean:.3g} ± {spread:.3g}. "
            "Check the sensor and its units."
        )

    def _lookup(self, observation: Mapping[str, ArrayLike], name: str) -> NDArray[Any]:
        if name not in observation:
            raise ObservationError(
                f"The observation is missing '{name}'. Expected {self._spec.shapes}; "
                f"got the keys {list(observation)}."
            )
        try:
            value = np.asarray(observation[name])
        except (TypeError, ValueError, RuntimeError) as error:
            raise ObservationError(f"'{name}' is not an array: {error}") from None
        if value.dtype.kind not in "fiub":
            raise ObservationError(f"'{name}' must hold numbers; got {value.dtype}.")
        return value


def plausible_sizes(manifest: Manifest) -> NDArray[np.float32]:
    statistics = manifest.statistics
    sizes = np.abs(statistics.state_mean) + WILD * np.array(statistics.state_scale)
    for column, turn in manifest.spec.state_rotations.angles.items():
        sizes[column] += turn
    for columns, period in manifest.spec.state_rotations.rotation_vectors:
        sizes[list(columns)] += period
    return sizes.astype(np.float32)


def _slice(feature: Feature, value: NDArray[Any]) -> NDArray[Any]:
    """The used values of a whole frame."""
    if value.shape == feature.shape or (value.shape, feature.shape) == ((), (1,)):
        return value.take(feature.columns).reshape(feature.sliced_shape)
    sliced = f", or {feature.sliced_shape} once sliced" if feature.is_sliced else ""
    batched = value.shape[1:] in (feature.shape, feature.sliced_shape)
    raise ObservationError(
        f"'{feature.name}' has shape {value.shape}; expected {feature.shape}{sliced}."
        + (" Pass one frame, with no batch or time axis." if batched else "")
    )


def _shrink(camera: Camera, frame: NDArray[Any]) -> NDArray[Any]:
    """A frame of any resolution that shows the view which the policy learned."""
    shaped = frame.ndim == 3 and frame.shape[2] == 3 and same_proportions(frame.shape, camera.shape)
    if frame.dtype == np.uint8 and (shaped or frame.shape == (*camera.size, 3)):
        return resize(frame, camera.size)
    raise ObservationError(
        f"'{camera.name}' is {frame.dtype} of shape {frame.shape}; expected one uint8 RGB frame "
        f"with its channels last, of shape {camera.shape} or of the same proportions."
    )


def _sample(cloud: Cloud, scene: Scene, values: NDArray[Any]) -> Points:
    try:
        points = sample_cloud(cloud, values)
    except ValueError as error:
        raise ObservationError(f"'{cloud.name}' {error}.") from None
    if is_misplaced(points, scene):
        usual, middle = (np.round(c, 3).tolist() for c in (scene.centre, np.median(points, axis=0)))
        raise ObservationError(
            f"'{cloud.name}' lies around {middle}, where the demonstrations have {usual} ± "
            f"{scene.spread:.3g}. Check the sensor, its frame and its units."
        )
    return points


def is_misplaced(points: Any, scene: Scene) -> Any:
    """Whether most of an array or tensor of points is far off, or all has shrunk to the origin."""
    reach = max(map(abs, scene.centre)) + scene.spread
    sizes = abs(points)
    return ((sizes > _OFF * reach).sum() > len(points) // 2) | (sizes.max() < reach / _OFF**2)
