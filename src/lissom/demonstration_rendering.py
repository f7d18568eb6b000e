"""Render recorded simulator states or actions as a LeRobot dataset."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from lissom.data.encoding import EncodedEpisode
from lissom.data.readers.recognition import HDF5_SUFFIXES
from lissom.dataset_output import Collection, encode_episode, open_writer, summarize_dataset
from lissom.errors import ConfigError, DatasetError, TaskError
from lissom.parallel import map_groups
from lissom.records import Record
from lissom.schema.robosuite import describe_controllers
from lissom.tasks.catalog import CameraSizes, Task, find_task
from lissom.tasks.demonstrate import replay_demonstration
from lissom.tasks.third_party.demonstrations import Demonstration

_EPISODES_PER_JOB = 5  # Each job creates an environment, which takes up to a few seconds.


class _RenderConfig(Record, frozen=True):
    episodes: PositiveInt | None
    observe: Literal["state", "cameras"]
    cameras: tuple[str, ...]
    image_size: tuple[PositiveInt, PositiveInt] | None
    workers: PositiveInt | None


def render(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    task: str | None = None,
    episodes: int | None = None,
    mask: str | None = None,
    observe: Literal["state", "cameras"] = "cameras",
    cameras: Sequence[str] = (),
    image_size: tuple[int, int] | None = None,
    env_options: Mapping[str, Any] | None = None,
    resume: bool = False,
    workers: int | None = None,
    quiet: bool = False,
) -> Collection:
    """Write one episode for each demonstration in `source`, failures included.

    Args:
        source: A robomimic HDF5 file, or an NPZ file of ALOHA, Kitchen or Adroit demonstrations.
        out: The dataset's directory. It must be new or empty.
        task: The task that the demonstrations belong to. A robomimic file names its own.
        episodes: Render only this many demonstrations, from the first.
        mask: Render only the demonstrations in this mask of a robomimic file.
        observe: What is recorded beside the robot's own state.
        cameras: Cameras of the task's model; by default, the benchmark's.
        image_size: Height and width of the frames; by default, the task's.
        env_options: Keyword arguments of the environment.
        resume: Add the episodes that an earlier run with these options did not reach.
        workers: Processes; by default, one for each core.
        quiet: Print no progress.
    """
    config = _RenderConfig.parse(
        {
            "episodes": episodes,
            "observe": observe,
            "cameras": cameras,
            "image_size": image_size,
            "workers": workers,
        }
    )
    source, output_directory = Path(source).expanduser(), Path(out)
    if not source.is_file():
        raise DatasetError(f"There is no file of demonstrations at {source}.")
    if not task and source.suffix.lower() not in HDF5_SUFFIXES:
        raise ConfigError(f"Pass --task: {source} is not a robomimic file, which names its own.")
    benchmark = find_task(task or str(source), env_options)
    demonstrations = _load_demonstrations(source, benchmark, mask, config.episodes)
    camera_sizes = _resolve_cameras(benchmark, config)
    with source.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    sorted_options = dict(sorted((env_options or {}).items()))
    origin = (
        f"{task or 'the task'} from a file with SHA-256 {checksum}, mask {mask}, "
        f"cameras {camera_sizes} and environment options {sorted_options}"
    )

    def render_episodes(indices: Sequence[int]) -> list[EncodedEpisode]:
        with closing(benchmark.make(cameras=camera_sizes)) as env:
            runs = (replay_demonstration(env, demonstrations[index]) for index in indices)
            return [encode_episode(run, benchmark, env, config.observe) for run in runs]

    with open_writer(output_directory, benchmark, origin, resume) as writer:
        action_dim = demonstrations[0].actions.shape[1]
        writer.write_feature_schema(
            describe_controllers(benchmark.env.kwargs, "action", action_dim)
        )
        indices = range(len(writer.rows), len(demonstrations))
        encoded = map_groups(
            render_episodes, indices, "render", quiet, config.workers, _EPISODES_PER_JOB
        )
        for episode, index in zip(encoded, indices, strict=True):
            writer.add(episode, demonstration=demonstrations[index].name, origin=origin)
    return summarize_dataset(output_directory, writer)


def _load_demonstrations(
    source: Path, task: Task, mask: str | None, max_count: int | None
) -> list[Demonstration]:
    """Read the first `max_count` demonstrations in `mask`, and check that they fit `task`."""
    if not task.read_demonstrations:
        raise TaskError(f"The task '{task.name}' has no recorded demonstrations to render.")
    try:
        demonstrations = task.read_demonstrations(source)
        if not demonstrations:
            raise DatasetError("it has no demonstrations")
        demonstrations = _apply_mask(demonstrations, mask, source)[:max_count]
        with closing(task.make()) as env:
            for demonstration in demonstrations:
                env.get_wrapper_attr("check_demonstration")(demonstration)
    except DatasetError as error:
        raise DatasetError(f"{source} does not fit the task '{task.name}': {error}.") from None
    return demonstrations


def _apply_mask(
    demonstrations: list[Demonstration], mask: str | None, source: Path
) -> list[Demonstration]:
    if mask is None:
        return demonstrations
    masks = sorted({name for demonstration in demonstrations for name in demonstration.masks})
    if mask not in masks:
        raise ConfigError(f"{source} has no mask '{mask}'. It has: {', '.join(masks) or 'none'}.")
    return [demonstration for demonstration in demonstrations if mask in demonstration.masks]


def _resolve_cameras(task: Task, config: _RenderConfig) -> CameraSizes:
    if config.observe == "state":
        if config.cameras or config.image_size:
            raise ConfigError("--cameras and --image-size go with --observe cameras.")
        return {}
    with closing(task.make(cameras=dict.fromkeys(config.cameras) or True)) as env:
        sizes = env.get_wrapper_attr("camera_sizes")
    return {name: config.image_size or size for name, size in sizes.items()}
