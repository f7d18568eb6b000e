"""Thin commands. Each imports its own work, so that `--help` is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import lissom
from lissom.cli.flags import DatasetFlags, LimitFlags, Words, texts, values
from lissom.cli.output import Flat, Json, Several, show
from lissom.config import TEST_SEED, DemoConfig, Perturbation, Replanning, TrainConfig
from lissom.devices import Device
from lissom.errors import ConfigError, LissomError
from lissom.progress import say

Variations = Annotated[
    tuple[Literal["lighting", "table", "distractors", "camera"], ...],
    Parameter(consume_multiple=True),
]


def demo(
    *,
    out: Path = Path("lissom-demo"),
    config: Annotated[DemoConfig, Flat] = DemoConfig(),
    resume: bool = False,
    overwrite: bool = False,
    as_json: Json = False,
) -> None:
    """Collect, train, evaluate and report on a built-in task.

    Args:
        out: Folder for the policy and for report.html.
        resume: Continue an interrupted demo.
        overwrite: Replace an earlier demo in the folder.
    """
    from lissom.demo import run_demo

    with _resumable(out, overwrite):
        result = run_demo(out, config, resume=resume, overwrite=overwrite)
    show(result, as_json)


def inspect(
    data: str,
    *,
    sheet: Path | None = None,
    report: Path | None = None,
    decode: bool = True,
    dataset: Annotated[DatasetFlags, Flat] = DatasetFlags(),
    feature_schema: tuple[str, ...] = (),
    as_json: Json = False,
) -> None:
    """Show what is in a dataset, and rank its episodes by how suspect they are.

    Args:
        data: The dataset's path or Hub id.
        sheet: Image file for the cameras' contact sheet; by default, one in the cache folder.
        report: HTML file that shows each episode; by default, one in the cache directory.
        decode: Decode every frame into the cache that training uses, and check the cameras.
        feature_schema: Overrides of the inferred schema, as for `lissom train`.
    """
    (source,) = dataset.open([data])
    result = lissom.inspect(
        source, sheet=sheet, report=report, decode=decode, feature_schema=feature_schema
    )
    show(result, as_json)


def collect(
    task: str,
    *,
    out: Path,
    episodes: int = 100,
    seed: int = 0,
    observe: Literal["state", "cameras", "points"] | None = None,
    with_goal: bool = False,
    max_steps: int | None = None,
    only_solved: bool = False,
    resume: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    as_json: Json = False,
) -> None:
    """Record a task's scripted expert as a LeRobot v3.0 dataset.

    Args:
        task: A task that has an expert: drift-push, pour, conveyor, stack, slalom, keypad,
            charger or metaworld/NAME.
        out: The dataset's folder. It must be new or empty.
        episodes: Number of episodes.
        seed: Seed of the first episode.
        observe: What is recorded beside the robot's own state; by default, the task's choice.
        with_goal: Also record the goal of a task that hides it, to train an agent on.
        max_steps: End episodes before the task's own limit.
        only_solved: Leave out the seeds that the expert fails, and go on to later ones.
        resume: Add the episodes that an earlier run did not reach.
        workers: Episodes at a time; by default, one for each core.
        ray: The address of a Ray cluster to run them on.
    """
    with _resumable(out):
        result = lissom.collect(
            task,
            out,
            episodes=episodes,
            seed=seed,
            observe=observe,
            with_goal=with_goal,
            max_steps=max_steps,
            only_solved=only_solved,
            resume=resume,
            workers=workers,
            ray=ray,
        )
    show(result, as_json)


def render(
    source: Path,
    *,
    out: Path,
    task: str | None = None,
    episodes: int | None = None,
    mask: str | None = None,
    observe: Literal["state", "cameras"] = "cameras",
    cameras: Several = (),
    image_size: tuple[int, int] | None = None,
    env_options: Words = (),
    resume: bool = False,
    workers: int | None = None,
    as_json: Json = False,
) -> None:
    """Render recorded simulator states or actions as a LeRobot v3.0 dataset.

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
        resume: Add the episodes that an interrupted run did not reach.
        workers: Processes; by default, one for each core.
    """
    with _resumable(out):
        result = lissom.render(
            source,
            out,
            task=task,
            episodes=episodes,
            mask=mask,
            observe=observe,
            cameras=cameras,
            image_size=image_size,
            env_options=values(env_options),
            resume=resume,
            workers=workers,
        )
    show(result, as_json)


def train(
    *data: str,
    out: Path,
    start_from: Annotated[Path | None, Parameter(name="--from")] = None,
    resume: bool = False,
    overwrite: bool = False,
    device: Device = "auto",
    dataset: Annotated[DatasetFlags, Flat] = DatasetFlags(),
    config: Annotated[TrainConfig, Flat] = TrainConfig(),
) -> None:
    """Train a policy on demonstrations.

    Args:
        data: One or more datasets, each a path or a Hub id.
        out: The policy folder to write. It must be new or empty.
        start_from: A policy folder to fine-tune.
        resume: Continue the run in the folder, with its stored options.
        overwrite: Replace the policy in the folder.
        device: By default, a GPU if there is one.
    """
    options = config.model_dump(exclude_unset=True)
    with _resumable(out, overwrite):
        lissom.train(
            dataset.open(data),
            out,
            start_from=start_from,
            resume=resume,
            overwrite=overwrite,
            device=device,
            **options,
        )


def evaluate(
    folder: Path,
    *,
    task: str | None = None,
    data: Several = (),
    dataset: Annotated[DatasetFlags, Flat] = DatasetFlags(),
    episodes: int | None = None,
    seed: int = TEST_SEED,
    max_steps: int | None = None,
    env_options: Words = (),
    keys: Words = (),
    variation: Variations = (),
    replanning: Annotated[Replanning, Flat] = Replanning(),
    perturbation: Annotated[Perturbation, Flat] = Perturbation(),
    limits: Annotated[LimitFlags, Flat] = LimitFlags(),
    workers: int | None = None,
    ray: str | None = None,
    plot: Path | None = None,
    include_trained: bool = False,
    skip_damaged: bool = False,
    as_json: Json = False,
) -> None:
    """Run a policy on a task in closed loop, or compare its plans with recorded episodes.

    Args:
        folder: The policy folder.
        task: pusht, drift-push, pour, conveyor, stack, a variant of one, slalom, keypad,
            charger, metaworld/NAME, aloha/NAME, robomimic/NAME, kitchen, adroit/NAME,
            a robomimic HDF5 file, or a Gymnasium id.
        data: Datasets whose held-out episodes are replayed, in place of a task.
        episodes: Number of episodes; by default 100 of a task, or all that are held out.
        seed: Seed of the first episode. Tune on seeds below the default.
        max_steps: End a task's episodes before its own limit.
        env_options: Keyword arguments of the task's environment.
        keys: INPUT=KEY for each policy input that the environment names otherwise.
        variation: Visual changes that each episode samples, in an ALOHA, robomimic or Franka task.
        workers: Processes for a task; one for each core by default.
        ray: The address of a Ray cluster to run a task's episodes on.
        plot: Image file for a replay; replay.png in the policy folder by default.
        include_trained: Replay the episodes that the policy was trained on too.
        skip_damaged: Leave damaged episodes out of a replay.
    """
    if bool(task) == bool(data):
        raise ConfigError("Pass either --task or --data.")
    sources = dataset.open(data)
    if task:
        if plot or include_trained or skip_damaged:
            raise ConfigError("--plot, --include-trained and --skip-damaged go with --data.")
        options = replanning.model_dump() | perturbation.model_dump()
        options |= {"max_steps": max_steps, "ray": ray, "env_options": values(env_options)}
        options |= {"keys": texts(keys), "variations": variation}
        if episodes is not None:
            options["episodes"] = episodes
        show(
            lissom.evaluate(folder, task, seed=seed, limits=limits, workers=workers, **options),
            as_json,
        )
        return
    if env_options or keys or variation:
        raise ConfigError("--env-options, --keys and --variation go with --task.")
    untouched = Replanning(), Perturbation(), LimitFlags()
    if workers or ray or max_steps or (replanning, perturbation, limits) != untouched:
        raise ConfigError(
            "--chunk, --delay, --cold, --forecast, --workers, --ray, --max-steps, the noise "
            "and the limits go with --task."
        )
    result = lissom.replay(
        folder,
        sources,
        episodes=episodes,
        seed=seed,
        include_trained=include_trained,
        skip_damaged=skip_damaged,
        plot=plot or folder / "replay.png",
    )
    show(result, as_json)


def compare(
    suite: Path,
    *,
    out: Path | None = None,
    workers: int | None = None,
    threads: int = 1,
    device: Literal["cpu", "cuda"] = "cpu",
    ray: str | None = None,
    as_json: Json = False,
) -> None:
    """Train and score a suite of methods, tasks and seeds. Run it again to resume.

    Args:
        suite: A TOML file.
        out: Folder for the policies and results; runs/NAME for NAME.toml by default.
        workers: Jobs at a time; by default, as many as there are cores for.
        threads: Cores for each job.
        device: Where policies train. On a cluster, each job then takes a GPU.
        ray: The address of a Ray cluster, whose nodes all see the folder and the datasets.
    """
    result = lissom.compare(suite, out, workers=workers, threads=threads, device=device, ray=ray)
    show(result, as_json)
    if result.failures:
        raise LissomError(f"{len(result.failures)} runs failed. The same command tries them again.")


def view(
    folder: Path,
    *,
    task: str | None = None,
    data: Several = (),
    dataset: Annotated[DatasetFlags, Flat] = DatasetFlags(),
    out: Path | None = None,
    episode: int | None = None,
    seed: int = TEST_SEED,
    env_options: Words = (),
    keys: Words = (),
    variation: Variations = (),
    replanning: Annotated[Replanning, Flat] = Replanning(),
    limits: Annotated[LimitFlags, Flat] = LimitFlags(),
    as_json: Json = False,
) -> None:
    """Film what a policy sees and plans, in a task or over a recorded episode.

    Args:
        folder: The policy folder.
        task: A task to run one episode of, as for eval.
        data: Datasets to take a recorded episode from, in place of a task.
        out: Folder for hud.webm and hud.html; the policy's by default.
        episode: The dataset's episode; by default, the first that was not trained on.
        seed: Seed of the task's start, and of the policy's noise.
        env_options: Keyword arguments of the task's environment.
        keys: INPUT=KEY for each policy input that the environment names otherwise.
        variation: Visual changes to the task's scene, as for eval.
    """
    if data and limits != LimitFlags():
        raise ConfigError("The limits go with --task.")
    result = lissom.view(
        folder,
        task=task,
        data=dataset.open(data) or None,
        out=out,
        episode=episode,
        seed=seed,
        env_options=values(env_options),
        keys=texts(keys),
        variations=variation,
        limits=limits,
        **replanning.model_dump(),
    )
    show(result, as_json)


def bench(
    folder: Path, *, steps: int | None = None, threads: int = 1, as_json: Json = False
) -> None:
    """Time a policy's whole step on this machine's CPU, and on its NVIDIA GPU if it has one.

    Args:
        folder: The policy folder.
        steps: Steps to time; by default 10000, or as many as take ten seconds.
        threads: Threads for ONNX Runtime.
    """
    from lissom.evaluation.latency import measure_devices

    show(measure_devices(folder, steps, threads), as_json)


@contextmanager
def _resumable(out: Path, overwrite: bool = False) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        from lissom.folder.claim import format_recovery_advice

        say(f"Interrupted. {format_recovery_advice(out, overwrite)}")
        raise
