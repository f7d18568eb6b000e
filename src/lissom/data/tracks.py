"""Read one episode's track of a column, and check it. Damage raises `DatasetError`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.clouds import sample_cloud
from lissom.data.store import Column, Episode, Track
from lissom.errors import DatasetError
from lissom.images import resize, same_proportions
from lissom.spec import TASK, Camera, Cloud, Feature, Sensor


def read_array(episode: Episode, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """The column's (frames, values), whatever they are."""
    track = episode.track(name)
    array = np.asarray(track.read())
    if len(array) != episode.length:
        raise DatasetError(f"{_where(name, track)} has {len(array)} of {episode.length} frames")
    if (array.shape[1:] or (1,)) != (shape or (1,)):
        raise DatasetError(f"{_where(name, track)} has shape {array.shape[1:]}, not {shape}")
    return array.reshape(episode.length, -1)


def read_values(episode: Episode, features: Sequence[Feature]) -> NDArray[np.float32]:
    """The features' values side by side, (frames, dim), all finite."""
    parts = []
    for feature in features:
        values = read_array(episode, feature.name, feature.shape)[:, feature.columns]
        track = episode.track(feature.name)
        if values.dtype.kind not in "biuf":
            raise DatasetError(f"{_where(feature.name, track)} does not hold numbers")
        if (bad := np.argwhere(~(abs(values) <= np.finfo(np.float32).max))).size:
            frame, index = bad[0]
            where = _where(feature.labels[index], track)
            raise DatasetError(f"{where} is {values[frame, index]} at frame {frame}")
        parts.append(values.astype(np.float32))
    return np.hstack(parts) if parts else np.empty((episode.length, 0), np.float32)


def read_actions(
    episode: Episode, actions: Sequence[Feature], inputs: Sequence[Feature]
) -> NDArray[np.float32]:
    """Like `read_values`, but a value that is also an input is taken from the next frame."""
    values = read_values(episode, actions)
    input_labels = {label for feature in inputs for label in feature.labels}
    shifted = [label in input_labels for feature in actions for label in feature.labels]
    values[:-1, shifted] = values[1:, shifted]
    return values


def read_tasks(episode: Episode) -> list[str]:
    """Each frame's task."""
    texts = read_array(episode, TASK, ())[:, 0].tolist()
    texts = ["" if text is None else text for text in texts]
    return [t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in texts]


def read_frames(episode: Episode, sensor: Sensor) -> Iterator[NDArray[Any]]:
    """The sensor's frames one at a time, as the network gets them."""
    track, count = episode.track(sensor.name), 0
    for count, frame in enumerate(track.read(), 1):
        if count > episode.length:
            break
        try:
            if isinstance(sensor, Cloud):
                yield sample_cloud(sensor, np.asarray(frame))
            else:
                yield resize(_as_rgb(frame, sensor), sensor.size)
        except ValueError as error:
            raise DatasetError(
                f"frame {count - 1} of {_where(sensor.name, track)} {error}"
            ) from None
    if count != episode.length:
        found = f"{count} of" if count < episode.length else "more than"
        raise DatasetError(f"{_where(sensor.name, track)} has {found} {episode.length} frames")


def _as_rgb(frame: NDArray[Any], camera: Camera) -> NDArray[np.uint8]:
    size = Column(frame.shape, frame.dtype).image_size
    if not size or not same_proportions(size, camera.shape):
        raise ValueError(f"is {frame.dtype} of shape {frame.shape}, unlike {camera.shape}")
    if frame.shape[2] != 3:
        frame = frame.transpose(1, 2, 0)
    if frame.dtype == np.uint8:
        return frame
    low, high = frame.min(), frame.max()
    if not -0.01 < low <= high < 255.5:
        raise ValueError(f"has values from {low:g} to {high:g}, not within 0 to 1 or 0 to 255")
    return (frame * (255 if high < 1.001 else 1) + 0.5).astype(np.uint8)


def _where(label: str, track: Track) -> str:
    return f"{label} in {track.files[0]}" if track.files else label
