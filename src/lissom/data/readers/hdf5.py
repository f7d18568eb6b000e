"""HDF5 demonstrations.

robomimic and Isaac Lab keep `data/demo_N/{actions,obs/*}` in one file. ALOHA keeps
`action` and `observations/*` in a file for each episode. ManiSkill and Minari keep a top-level
group for each episode, with one more observation than actions.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from lissom.data.readers.images import decode_image
from lissom.data.readers.recognition import hdf5_files
from lissom.data.store import TEXT, Column, Episode, Episodes, Track, check_size, reading
from lissom.errors import DatasetError
from lissom.schema.robosuite import describe_controllers
from lissom.spec import TASK

_ALOHA_JOINTS = tuple(
    f"{side}_{joint}"
    for side in ("left", "right")
    for joint in (
        *("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate"),
        "gripper",
    )
)
_OBSERVATION_KEYS = ("obs", "observations", "observation")
_BLOCK_BYTES = 2**26

_Read = tuple[dict[str, Column], Episode]


def read_hdf5(path: Path) -> Episodes:
    columns: dict[str, Column] = {}
    notes: list[str] = []
    schemas: set[tuple[str, ...]] = set()
    episodes, layout, rates = [], "ALOHA", set()
    for file in sorted(hdf5_files(path), key=lambda f: (_number(f.stem) or 0, f.name)):
        try:
            with reading(file), open_file(file) as root:
                if "data" in root:
                    layout, found = "robomimic", list(_demos(file, root, notes))
                    env_kwargs = read_env_args(root).get("env_kwargs", {})
                    rates.add(env_kwargs.get("control_freq"))
                    if found and (actions := found[0][0].get("actions")):
                        size = math.prod(actions.shape)
                        schemas.add(tuple(describe_controllers(env_kwargs, "actions", size)))
                elif groups := _list_episode_groups(root):
                    layout, found = "episode-group", [_read_group(file, g) for g in groups]
                else:
                    found = [_aloha_episode(file, root, str(path))]
        except DatasetError as error:
            found = [({}, Episode(str(path), _number(file.stem), 0, {}, str(error)))]
        for seen, episode in found:
            columns = columns | {k: v for k, v in seen.items() if k not in columns}
            episodes.append(episode)
    if len(rates := rates - {None}) > 1:
        raise DatasetError(f"The files in {path} differ in control_freq: {sorted(rates)}.")
    if len(schemas := schemas - {()}) > 1:
        raise DatasetError(f"The files in {path} differ in their controller_configs.")
    fps, schema = next(iter(rates), None), next(iter(schemas), ())
    return Episodes(columns, episodes, fps, str(path), f"{layout} HDF5", notes, schema)


def read_env_args(root: h5py.File) -> dict[str, Any]:
    """Return the arguments of the environment that recorded a robomimic file, if it has them."""
    attributes = get_member(root, "data").attrs if "data" in root else {}
    return json.loads(attributes.get("env_args", "{}"))


def list_demo_names(data: h5py.Group) -> list[str]:
    return sorted(data, key=lambda name: _number(name) or 0)


def _number(name: str) -> int | None:
    return int(digits[-1]) if (digits := re.findall(r"\d+", name)) else None


def open_file(file: Path) -> h5py.File:
    return h5py.File(file, "r", locking="best-effort")


def _demos(file: Path, root: h5py.File, notes: list[str]) -> Iterator[_Read]:
    data = get_member(root, "data")
    masks = dict(_datasets(get_member(root, "mask"))) if "mask" in root else {}
    valid = set(masks["valid"].asstr()[: len(data)]) if "valid" in masks else set()
    task = json.loads(data.attrs.get("problem_info", "{}")).get("language_instruction")  # LIBERO
    for name in list_demo_names(data):
        group = get_member(data, name)
        columns, episode = _episode(file, group, "obs", str(file), _number(name))
        if (declared := group.attrs.get("num_samples", episode.length)) != episode.length:
            notes.append(f"{episode} declares {declared} frames and has {episode.length}")
        if failed := not group.attrs.get("success", True):
            notes.append(f"{episode} is marked as a failure")
        tracks = dict(episode.tracks)
        if task:
            columns[TASK], tracks[TASK] = TEXT, Track.text(str(task), episode.length)
        yield columns, replace(episode, tracks=tracks, held_out=name in valid, failed=failed)


def _list_episode_groups(root: h5py.File) -> list[h5py.Group]:
    """List the top-level groups, if they are numbered episodes."""
    if "observations" in root:
        return []
    members = (
        get_member(root, name) for name in list_demo_names(root) if _number(name) is not None
    )
    return [member for member in members if isinstance(member, h5py.Group)]


def _read_group(file: Path, group: h5py.Group) -> _Read:
    observation_key = next((key for key in _OBSERVATION_KEYS if key in group), None)
    columns, episode = _episode(
        file, group, observation_key, str(file), _number(group.name), is_episode_group=True
    )
    for name in (name for name in columns if name.startswith("sensor_param/")):
        columns[name] = replace(columns[name], observed=False)  # ManiSkill's camera matrices.
    return columns, episode


def _aloha_episode(file: Path, root: h5py.File, source: str) -> _Read:
    if "observations" not in root:
        raise DatasetError(
            f"{file} has no data/demo_N, no observations and no group for each episode"
        )
    columns, episode = _episode(file, root, "observations", source, _number(file.stem))
    for name, column in columns.items():
        if name in ("qvel", "effort"):  # ALOHA's own policies do without them.
            columns[name] = replace(column, observed=False)
        elif name in ("action", "qpos") and column.shape == (len(_ALOHA_JOINTS),):
            columns[name] = replace(column, names=_ALOHA_JOINTS)
    return columns, episode


def _episode(
    file: Path,
    group: h5py.Group,
    observation_key: str | None,
    source: str,
    number: int | None,
    is_episode_group: bool = False,
) -> _Read:
    """Read an episode's columns and tracks.

    Args:
        observation_key: The member with the observations, whose names omit this prefix.
            With None, any member may be one.
        is_episode_group: Whether arrays may have an extra final row, and JPEG frames are RGB.
    """
    columns, tracks, arrays = {}, {}, dict(_datasets(group))
    action_lengths = (len(a) for key, a in arrays.items() if re.match("actions?(/|$)", key))
    length = next(action_lengths, max(map(len, arrays.values()), default=0))
    for key, array in arrays.items():
        observed = observation_key in (None, key.split("/")[0])
        name = key.removeprefix(f"{observation_key}/")
        name = key if observed and name in group else name
        read: Any = partial(_read_array, file, array.name, length)
        column = Column(array.shape[1:], array.dtype, observed=observed)
        if picture := _first_jpeg(array):
            column = replace(column, shape=picture, dtype=np.dtype(np.uint8))
            read = partial(_read_jpegs, file, array.name, length, is_bgr=not is_episode_group)
        elif column.is_large:
            read = partial(_read_frames, file, array.name, length)
        columns[name], tracks[name] = column, Track(read, (file,), array.name)
        if array.size and not array.id.get_storage_size():  # HDF5 would make up zeros.
            tracks[name] = Track.failing(
                f"{name} in {file} is declared, and was never written", file
            )
        if len(array) not in (length, length + is_episode_group):
            problem = f"{name} in {file} has {len(array)} frames, and the episode has {length}"
            tracks[name] = Track.failing(problem, file)
    return columns, Episode(source, number, length, tracks)


def get_member(group: h5py.Group, name: str) -> Any:
    """A member that is stored in this file. HDF5 can name any other path."""
    link = group.get(name, getlink=True)
    member = None if isinstance(link, h5py.ExternalLink) else group[name]
    elsewhere = isinstance(member, h5py.Dataset) and (member.external or member.is_virtual)
    if member is None or elsewhere or member.file != group.file:
        raise DatasetError(f"'{name}' in {group.file.filename} points to another file")
    return member


def _datasets(group: h5py.Group) -> Iterator[tuple[str, h5py.Dataset]]:
    for name in group:
        member = get_member(group, name)
        if isinstance(member, h5py.Group):
            yield from ((f"{name}/{key}", array) for key, array in _datasets(member))
        elif member.ndim:
            yield name, member


def _first_jpeg(array: h5py.Dataset) -> tuple[int, ...] | None:
    """The shape of the first picture, if each row is a JPEG file."""
    padded = array.ndim == 2 and array.dtype == np.uint8 and array.shape[1] < _BLOCK_BYTES
    ragged = array.ndim == 1 and array.dtype.kind in "OS"
    if not (len(array) and (padded or ragged) and bytes(array[0])[:3] == b"\xff\xd8\xff"):
        return None
    return decode_image(bytes(array[0])).shape


def _read_array(file: Path, key: str, length: int) -> NDArray[Any]:
    with reading(file), open_file(file) as root:
        check_size(f"'{key}' in {file}", root[key].shape, root[key].dtype)
        return root[key][:length]


def _read_frames(file: Path, key: str, length: int) -> Iterator[NDArray[Any]]:
    with reading(file), open_file(file) as root:
        array = root[key]
        step = max(1, _BLOCK_BYTES * len(array) // max(array.nbytes, 1))
        for start in range(0, length, step):
            yield from array[start : min(start + step, length)]


def _read_jpegs(file: Path, key: str, length: int, is_bgr: bool) -> Iterator[NDArray[np.uint8]]:
    """ALOHA's recorder hands its frames to OpenCV, which stores the channels reversed."""
    with reading(file):
        for row in _read_frames(file, key, length):
            yield decode_image(bytes(row))[..., :: -1 if is_bgr else 1]
