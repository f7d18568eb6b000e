"""Choose the columns that a running robot would observe: no label, flag or copy of the action."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.cloud_columns import is_cloud, named_depths
from lissom.data.store import Episodes
from lissom.data.tracks import read_array
from lissom.errors import DatasetError
from lissom.schema.names import split_words

# Diffusion Policy's recorder logs `n_contacts` after the frame's action, 3D Diffusion Policy's
# the simulator's `full_state`, and Isaac Lab Mimic the controller's target in `datagen_info`.
_LABEL = re.compile(
    r"\b(action|reward|success|succeeded|terminal|terminated|truncated|annotation|discount"
    r"|is first|is last|next|future|timestamp|n contacts|full state|datagen info|leader)s?\b"
)
# These also occur in the names of sensors, such as `index_finger_force` and `time_of_flight`.
_BOOKKEEPING = re.compile(r"\b(return|done|label|stage|index|time)s?\b")
_SENSOR = re.compile(
    r"\b(finger\w*|tip|force|torque|flight|tactile|touch|pressure|sensor|joint|q?pos|position"
    r"|q?vel|velocity|angle|cam|camera|image|rgb)s?\b"
)
_NOT_A_PICTURE = re.compile(r"^(?!.*(rgb|color))(.*[\W_])?(depth|point|xyz|seg|normal)", re.I)
_SAMPLED_EPISODES = 4
_TRACKING = 0.5  # Largest error of a measurement, as a fraction of the action's deviation.


def default_inputs(data: Episodes, actions: Sequence[str], depth: bool = False) -> list[str]:
    """List every camera, cloud and state-like column that a running robot would have."""
    depths = named_depths(data) if depth else []
    names = [
        name
        for name, column in data.columns.items()
        if (
            column.is_state
            or (column.image_size and not _NOT_A_PICTURE.search(name))
            or is_cloud(name, column)
            or name in depths
        )
        and column.observed
        and not _is_label(name)
        and name not in actions
    ]
    leaks = _find_leaks(data, [name for name in names if data.columns[name].is_state], actions)
    return [name for name in names if name not in leaks]


def _is_label(name: str) -> bool:
    words = " ".join(split_words(name))
    return bool(_LABEL.search(words) or (_BOOKKEEPING.search(words) and not _SENSOR.search(words)))


def _find_leaks(data: Episodes, names: Sequence[str], actions: Sequence[str]) -> set[str]:
    """Find end-of-episode flags, and copies of the action beside a real measurement of it.

    A copy with no such measurement beside it is the state of a recording without commands.
    """
    if len(names) < 2 or not (samples := _read_samples(data, [*names, *actions])):
        return set()
    leaks = {name for name in names if all(_is_final_flag(sample[name]) for sample in samples)}
    values = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
    for action in (values[name] for name in actions):
        errors = {
            name: np.sqrt(np.mean((values[name] - action) ** 2, axis=0))
            for name in names
            if values[name].shape == action.shape
        }
        copies = {name for name, error in errors.items() if not error.any()}
        if any(
            name not in copies and np.mean(error < _TRACKING * action.std(0)) >= 0.5
            for name, error in errors.items()
        ):
            leaks |= copies
    return leaks


def _is_final_flag(values: NDArray[Any]) -> bool:
    return values.shape[1] == 1 and len(values) > 2 and not values[:-1].any() and values[-1, 0] == 1


def _read_samples(data: Episodes, names: Sequence[str]) -> list[dict[str, NDArray[Any]]]:
    """Read `names` from the first episodes. Training reports those that are corrupt."""
    samples = []
    for episode in data.episodes[:_SAMPLED_EPISODES]:
        try:
            arrays = {name: read_array(episode, name, data.columns[name].shape) for name in names}
            if all(np.isfinite(array).all() for array in arrays.values()):
                samples.append({name: array.astype(np.float64) for name, array in arrays.items()})
        except (DatasetError, TypeError, ValueError):
            continue
    return samples
