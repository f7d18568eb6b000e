"""Tasks by name: a built-in one, a robomimic file's, or any Gymnasium id."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Protocol, Self, get_args

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from lissom.data.readers.recognition import HDF5_SUFFIXES
from lissom.errors import TaskError, one_line
from lissom.spec import Spec
from lissom.tasks import metaworld_names
from lissom.tasks.drift_push_expert import DriftPushExpert
from lissom.tasks.hidden_goal.agents import HiddenGoalExpert, follow_waypoints
from lissom.tasks.hidden_goal.charger import ChargerEnv
from lissom.tasks.hidden_goal.env import FPS, HiddenGoalEnv
from lissom.tasks.hidden_goal.keypad import KeypadEnv
from lissom.tasks.hidden_goal.slalom import SlalomEnv
from lissom.tasks.lerobot_names import CAMERAS, LeRobotNames
from lissom.tasks.observation_keys import flatten_observations, map_observation_keys
from lissom.tasks.third_party import demonstrations, robomimic_file

Env = gym.Env[Mapping[str, Any], Any]
Observe = Literal["state", "cameras", "points"]
Variation = Literal["lighting", "table", "distractors", "camera"]
CameraSizes = Mapping[str, tuple[int, int] | None]
"""Frame height and width by camera name. None stands for the task's default size."""

_UNLIMITED_STEPS = 1000  # Episode length for an environment that sets none.


class Expert(Protocol):
    def act(self, observation: Any) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Task:
    name: str
    env: EnvSpec
    fps: float | None = None
    score: Callable[[Sequence[float]], float] = max
    """An episode's score, from its rewards."""
    expert: Callable[[int], Expert] | None = None
    """Builds a demonstrator for the episode with that seed."""
    cameras: bool = False
    """Whether its environment takes `cameras=True`, and then adds frames to its observations."""
    points: bool = False
    """Whether it takes `points=True`, and then adds a point cloud."""
    robot: tuple[str, ...] = ()
    """The observations that are the robot's own, in a task that can be collected."""
    instruction: str = ""
    observe: Observe = "state"
    """What `collect` records by default."""
    program: Callable[[Any], NDArray[Any]] | None = None
    """A rough, hand-coded agent, which turns an observation into a chunk."""
    selects_cameras: bool = False
    """Whether `cameras` may also be `CameraSizes`, which selects among the model's cameras."""
    read_demonstrations: Callable[[Path], list[demonstrations.Demonstration]] | None = None
    """Reads a file of demonstrations for `render`."""
    scene: tuple[str, ...] = ()
    """The observations in the environment state; by default, all that are not in `robot`."""
    supports_variations: bool = False
    """Whether its environment takes `variations`, which change only its appearance."""
    env_options: Mapping[str, Any] = field(default_factory=dict)
    """The user's keyword arguments, which `env` includes."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """The observation's key for each policy input that has another name."""

    def expert_for(self, seed: int) -> Expert:
        if self.expert is None:
            able = _listed(name for name, task in TASKS.items() if task.expert)
            raise TaskError(f"The task '{self.name}' has no scripted expert. These do: {able}.")
        return self.expert(seed)

    def check_observes(self, observe: Observe) -> None:
        if observe == "points" and not self.points:
            able = _listed(name for name, task in TASKS.items() if task.points)
            raise TaskError(f"The task '{self.name}' has no point cloud. These do: {able}.")

    def check_rate(self, fps: float | None) -> None:
        if fps and self.fps and fps != self.fps:
            raise TaskError(
                f"The task '{self.name}' does not fit this policy. It runs at {self.fps:g} Hz, "
                f"and the policy at {fps:g} Hz."
            )

    def render_modes(self) -> Sequence[str]:
        with closing(self.make()) as env:
            return env.metadata.get("render_modes", ())

    def within(self, steps: int | None) -> Self:
        """The task with episodes of at most that many steps, if that is fewer than its own."""
        own = self.env.max_episode_steps or _UNLIMITED_STEPS
        return replace(self, env=replace(self.env, max_episode_steps=min(steps or own, own)))

    def with_env_options(self, env_options: Mapping[str, Any] | None) -> Self:
        """Return the task with `env_options` as keyword arguments of `gym.make`."""
        if not env_options:
            return self
        kwargs = {**self.env.kwargs, **env_options}
        max_steps = kwargs.pop("max_episode_steps", self.env.max_episode_steps)
        env = replace(self.env, kwargs=kwargs, max_episode_steps=max_steps)
        task = replace(self, env=env, env_options={**self.env_options, **env_options})
        with _wrap_option_errors(self.name, env_options), closing(task.make()) as created:
            return replace(task, fps=getattr(created.unwrapped, "control_frequency", self.fps))

    def with_keys(self, keys: Mapping[str, str] | None) -> Self:
        """Return the task with `keys`, which maps policy inputs to its observations."""
        return replace(self, keys=dict(keys or {}))

    def with_variations(self, variations: Sequence[str]) -> Self:
        """Return the task with the visual `variations`, which each episode samples anew."""
        if not variations:
            return self
        requested = {variations} if isinstance(variations, str) else set(variations)
        if unknown := requested - set(names := get_args(Variation)):
            raise TaskError(f"Unknown variation '{min(unknown)}'. Choose {', '.join(names)}.")
        if not self.supports_variations:
            able = _listed(name for name, task in TASKS.items() if task.supports_variations)
            raise TaskError(f"The task '{self.name}' has no visual variations. These do: {able}.")
        kwargs = {**self.env.kwargs, "variations": [name for name in names if name in requested]}
        return replace(self, env=replace(self.env, kwargs=kwargs))

    def get_camera_sizes(self, spec: Spec) -> CameraSizes:
        """Return the cameras that a policy reads, under the environment's names for them."""
        return {
            self.keys.get(camera.name, camera.name).removeprefix(CAMERAS): camera.shape[:2]
            for camera in spec.cameras
        }

    def make_for(self, spec: Spec) -> Env:
        """The environment, with the sensors that a policy needs."""
        return self.make(cameras=self.get_camera_sizes(spec), points=bool(spec.clouds))

    def make(
        self, render: bool = False, cameras: bool | CameraSizes = False, points: bool = False
    ) -> Env:
        """The environment, with observations as a dictionary. Frames cost time, so are optional."""
        options: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
        if cameras and self.cameras:
            options["cameras"] = cameras if self.selects_cameras else True
        if points and self.points:
            options["points"] = True
        steps = self.env.max_episode_steps or _UNLIMITED_STEPS
        env = gym.make(self.env, steps, disable_env_checker=True, **options)
        env = LeRobotNames(env, self.robot, self.scene) if self.robot else flatten_observations(env)
        return map_observation_keys(env, self.keys) if self.keys else env


@contextmanager
def _wrap_option_errors(task_name: str, env_options: Mapping[str, Any]) -> Iterator[None]:
    """Report an error of an environment's constructor as a `TaskError` that names the options."""
    try:
        yield
    except (AssertionError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        if isinstance(error, ValueError) and not env_options:
            raise  # Gymnasium's error for a malformed id.
        # Gymnasium re-raises a constructor's TypeError with all its arguments appended.
        cause = (error.__context__ or error) if isinstance(error, TypeError) else error
        raise TaskError(
            f"The task '{task_name}' cannot be created with the environment options "
            f"{dict(env_options)}: {one_line(cause) or type(cause).__name__}"
        ) from None


def _spec(name: str, entry_point: str, steps: int, **options: Any) -> EnvSpec:
    entry_point = f"lissom.tasks.{entry_point}"
    return EnvSpec(f"lissom/{name}-v0", entry_point, max_episode_steps=steps, kwargs=options)


def _franka(name: str, steps: int, fps: int, instruction: str, observe: Observe) -> Task:
    """Its modules need the sim extra, so they are imported on first use."""
    title = name.title()

    def expert(seed: int) -> Expert:
        return getattr(import_module("lissom.tasks.franka.experts"), f"{title}Expert")(seed)

    env = _spec(title, f"franka.{name}:{title}Env", steps)
    return Task(
        name,
        env,
        fps,
        expert=expert,
        cameras=True,
        points=True,
        robot=("robot",),
        instruction=instruction,
        observe=observe,
        supports_variations=True,
    )


def _metaworld(name: str) -> Task:
    def expert(seed: int) -> Expert:
        return import_module("lissom.tasks.metaworld").MetaWorldExpert(name)

    env = _spec("MetaWorld", "metaworld:MetaWorldEnv", 500)
    return Task(
        f"metaworld/{name}",
        replace(env, kwargs={"name": name}),
        fps=80,
        expert=expert,
        cameras=True,
        points=True,
        robot=("robot",),
        instruction=name.replace("-", " "),
    )


def _create_aloha_task(name: str, object_count: int, instruction: str) -> Task:
    env = _spec("Aloha", "third_party.aloha.env:AlohaEnv", 400)
    return Task(
        f"aloha/{name}",
        replace(env, kwargs={"name": name}),
        fps=50,
        cameras=True,
        robot=("qpos",),
        instruction=instruction,
        selects_cameras=True,
        read_demonstrations=partial(demonstrations.read_aloha, object_count=object_count),
        supports_variations=True,
    )


def _create_robomimic_task(name: str, env_kwargs: dict[str, Any], max_steps: int = 400) -> Task:
    env = _spec("Robomimic", "third_party.robomimic.env:RobomimicEnv", max_steps)
    return Task(
        name,
        replace(env, kwargs=env_kwargs),
        fps=env_kwargs["control_freq"],
        cameras=True,
        robot=robomimic_file.ROBOT_KEYS,
        instruction=env_kwargs["env_name"],
        selects_cameras=True,
        read_demonstrations=partial(robomimic_file.read_robomimic, env_kwargs=env_kwargs),
        scene=("object",),
        supports_variations=True,
    )


def _create_adroit_task(name: str, instruction: str) -> Task:
    env = _spec("Adroit", "third_party.robotics.adroit:AdroitEnv", 200)
    return Task(
        f"adroit/{name}",
        replace(env, kwargs={"name": name}),
        fps=100,
        cameras=True,
        robot=("robot",),
        instruction=instruction,
        selects_cameras=True,
        read_demonstrations=partial(demonstrations.read_adroit, name=name),
    )


def _hidden_goal(name: str, env: type[HiddenGoalEnv], steps: int, instruction: str) -> Task:
    return Task(
        name,
        _spec(name.title(), f"hidden_goal.{name}:{env.__name__}", steps),
        FPS,
        expert=partial(HiddenGoalExpert, env),
        cameras=True,
        robot=("pose",),
        instruction=instruction,
        program=partial(follow_waypoints, env),
    )


def _variant(task: Task, name: str, **options: Any) -> Task:
    return replace(task, name=f"{task.name}/{name}", env=replace(task.env, kwargs=options))


_POUR = _franka("pour", 300, 20, "Water the plant.", "cameras")
_CONVEYOR = _franka("conveyor", 120, 10, "Put the block in the bin.", "cameras")
_PANDA = {"robots": ["Panda"], "control_freq": 20}

TASKS = {
    task.name: task
    for task in (
        Task("pusht", _spec("PushT", "pusht:PushT", 300), fps=10, cameras=True),
        Task(
            "drift-push",
            _spec("DriftPush", "drift_push:DriftPushEnv", 200),
            fps=10,
            expert=DriftPushExpert,
            cameras=True,
            robot=("agent",),
            instruction="Push both blocks into the zones.",
        ),
        _POUR,
        *(_variant(_POUR, starts, starts=starts) for starts in ("shifted", "randomised")),
        _CONVEYOR,
        *(_variant(_CONVEYOR, str(cm), speed=cm / 100) for cm in (11.5, 12.5, 13.6, 15.3)),
        _franka("stack", 350, 10, "Stack the blocks on the target.", "state"),
        _hidden_goal("slalom", SlalomEnv, 85, "Steer to the exit."),
        _hidden_goal("keypad", KeypadEnv, 109, "Type the code."),
        _hidden_goal("charger", ChargerEnv, 76, "Plug the charger in."),
        *map(_metaworld, metaworld_names.NAMES),
        _create_aloha_task("transfer-cube", 1, "Transfer the cube to the left gripper."),
        _create_aloha_task("insertion", 2, "Insert the peg into the socket."),
        _create_robomimic_task("robomimic/lift", {"env_name": "Lift", **_PANDA}),
        _create_robomimic_task("robomimic/square", {"env_name": "NutAssemblySquare", **_PANDA}),
        Task(
            "kitchen",
            _spec("Kitchen", "third_party.robotics.kitchen:KitchenEnv", 280),
            fps=12.5,
            cameras=True,
            robot=("robot",),
            instruction="Complete four subtasks in the kitchen.",
            selects_cameras=True,
            read_demonstrations=demonstrations.read_kitchen,
        ),
        _create_adroit_task("hammer", "Drive the nail into the board."),
        _create_adroit_task("door", "Open the door."),
        _create_adroit_task("pen", "Turn the pen to the target orientation."),
        _create_adroit_task("relocate", "Move the ball to the target."),
    )
}


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(re.sub("metaworld/.*", "metaworld/NAME", n) for n in names))


def success_in(info: Mapping[str, Any], before: bool | None) -> bool | None:
    """Whether an episode has succeeded by this step. None while the environment does not say."""
    success = info.get("is_success", info.get("success"))
    return before if success is None else bool(before or success)


def figures_in(info: Mapping[str, Any], key: str) -> dict[str, float | None]:
    """The named numbers under that key. Another's environment may keep other things there."""
    found = info.get(key)
    return {
        str(name): None if value is None else float(value)
        for name, value in (found.items() if isinstance(found, Mapping) else ())
        if value is None or isinstance(value, Real | np.bool_)
    }


def find_task(name: str, env_options: Mapping[str, Any] | None = None) -> Task:
    """Return a built-in task, a robomimic file's, or a Gymnasium id's, scored by its return.

    Args:
        name: A key of `TASKS`, the path of an HDF5 file, or a Gymnasium id.
        env_options: Keyword arguments of the environment.
    """
    if name in TASKS:
        task = TASKS[name]
    elif (path := Path(name).expanduser()).suffix.lower() in HDF5_SUFFIXES:
        task = _create_robomimic_task(name, *robomimic_file.read_environment(path))
    elif name.startswith("metaworld"):
        known = ", ".join(metaworld_names.NAMES)
        raise TaskError(f"Unknown task '{name}'. After metaworld/, choose {known}.")
    else:
        task = Task(name, _find_gymnasium_spec(name, env_options or {}), score=sum)
    return task.with_env_options(env_options)


def _find_gymnasium_spec(name: str, env_options: Mapping[str, Any]) -> EnvSpec:
    """Only `gym.make` resolves a module prefix and a missing version."""
    try:
        with _wrap_option_errors(name, env_options):
            env = gym.make(name, disable_env_checker=True, **env_options)
    except (gym.error.Error, ImportError, ValueError) as error:
        raise TaskError(
            f"Unknown task '{name}'. Choose {_listed(TASKS)}, a robomimic file or a Gymnasium id "
            f"(Gymnasium says: {error})"
        ) from None
    env.close()
    return gym.spec(env.spec.id)  # type: ignore[union-attr]
