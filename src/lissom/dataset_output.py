"""Write a task's episodes as a resumable LeRobot dataset, for `collect` and `render`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from lissom.data.encoding import EncodedEpisode
from lissom.data.lerobot_writer import LeRobotWriter
from lissom.errors import FolderError
from lissom.folder.atomic import writing
from lissom.folder.claim import contents_of, locked
from lissom.tasks.catalog import Env, Observe, Task
from lissom.tasks.lerobot_names import CAMERAS, CLOUD, GOAL, ROBOT, SCENE, value_names

_OBSERVATION_PREFIXES = {"state": SCENE, "cameras": CAMERAS, "points": CLOUD}


@dataclass(frozen=True)
class Collection:
    dataset: Path
    episodes: int
    frames: int
    solved: int

    def __str__(self) -> str:
        return (
            f"data      {self.episodes} episodes, {self.frames} frames, {self.solved} solved\n"
            f"saved     {self.dataset}"
        )


def encode_episode(
    arrays: Mapping[str, NDArray[Any]],
    task: Task,
    env: Env,
    observe: Observe,
    with_goal: bool = False,
) -> EncodedEpisode:
    """Encode the robot state, the `observe` modality, the actions and the outcomes of `arrays`."""
    prefixes = (ROBOT, _OBSERVATION_PREFIXES[observe], "action", "next.", *[GOAL] * with_goal)
    features = {name: array for name, array in arrays.items() if name.startswith(prefixes)}
    return EncodedEpisode.encode(features, task.instruction, task.fps or 1, value_names(env))


@contextmanager
def open_writer(
    output_directory: Path, task: Task, origin: str, resume: bool, first_seed: int | None = None
) -> Iterator[LeRobotWriter]:
    """Lock `output_directory` and yield its writer.

    Args:
        origin: Describes the options that determine the episodes. The caller stores it with each.
        resume: Accept a dataset whose first episode has this `origin` and `first_seed`.
    """

    def create_writer() -> LeRobotWriter:
        if contents_of(output_directory) and not resume:
            raise FolderError(
                f"{output_directory} is not empty. Continue it with --resume, "
                "or choose another --out."
            )
        writer = LeRobotWriter(output_directory, task.fps or 1, task.name)
        if writer.rows:
            has_origin = all(row.get("origin") == origin for row in writer.rows)
            matches = has_origin and first_seed in (None, writer.rows[0].get("seed"))
        else:
            matches = writer.is_new()
        if not matches:
            seed_option = "" if first_seed is None else f" with --seed {first_seed}"
            raise FolderError(f"{output_directory} was not collected on {origin}{seed_option}.")
        return writer

    with writing(output_directory, "Once that is fixed, continue with --resume."):
        create_writer()  # Rejects another dataset before the lock file is created in it.
        with locked(output_directory):
            writer = create_writer()
            yield writer
            writer.write_totals()


def summarize_dataset(output_directory: Path, writer: LeRobotWriter) -> Collection:
    rows = writer.rows
    solved_count = sum(bool(row["stats/next.success/max"][0]) for row in rows)
    return Collection(output_directory, len(rows), rows[-1]["dataset_to_index"], solved_count)
