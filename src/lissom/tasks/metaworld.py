"""Meta-World's environments and scripted experts, with starts that a seed repeats."""

import copy
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from lissom.errors import TaskError
from lissom.tasks.actions import check_action
from lissom.tasks.lerobot_names import POINTS

try:
    import metaworld
    import mujoco
    from metaworld.policies import ENV_POLICY_MAP

    from lissom.tasks import depth
    from lissom.tasks.rendering import Renderers
except ImportError as error:
    raise TaskError(
        f"The Meta-World tasks cannot load ({error}). Install the metaworld extra: "
        'in a clone of Lissom, pip install ".[metaworld]"'
    ) from error

Observation = Mapping[str, Any]

CAMERA, _SIDE, _RENDER_SIDE = "corner2", 128, 480
# Meta-World's vector also holds the frame before, which a policy remembers for itself.
_PARTS = {"robot": slice(0, 4), "objects": slice(4, 18), "goal": slice(36, 39)}
_DEPTH_CAMERA = 0.6, 0.295, 0.8  # Where 3D Diffusion Policy moves the camera to.
_WORKSPACE = -0.65, 0.25, 0.005, 0.65, 0.97, 1.0  # Above the table, and within its rim.


_compiled = lru_cache(1)(mujoco.MjModel.from_xml_path)


class _Copied:
    """Compiling a scene takes longer than several episodes in it."""

    fullpath: str

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        model = copy.copy(_compiled(self.fullpath))
        return model, mujoco.MjData(model)


class MetaWorldEnv(gym.Env[Observation, NDArray[Any]]):
    """The goal is observed. An episode ends at its first success, which is its only reward."""

    action_names = ("x", "y", "z", "gripper")

    def __init__(
        self, name: str, render_mode: str | None = None, cameras: bool = False, points: bool = False
    ) -> None:
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 80}
        self.render_mode, self._cameras, self._points = render_mode, cameras, points
        self.world = world = type(
            name, (_Copied, metaworld.ALL_V3_ENVIRONMENTS[f"{name}-v3"]), {}
        )()
        # Meta-World's own benchmarks draw fifty starts ahead. This draws each one at its reset.
        world._set_task_called = world.seeded_rand_vec = True
        world._partially_observable = False
        del world.sawyer_observation_space  # Cached while the goal was hidden.
        self._renderers = Renderers(world.model)
        self.action_space = gym.spaces.Box(-1, 1, (4,))
        spaces: dict[str, Any] = {
            key: gym.spaces.Box(-np.inf, np.inf, (part.stop - part.start,))
            for key, part in _PARTS.items()
        }
        if cameras:
            spaces[CAMERA] = gym.spaces.Box(0, 255, (_SIDE, _SIDE, 3), np.uint8)
        if points:
            spaces[POINTS] = depth.SPACE
        self.observation_space = gym.spaces.Dict(spaces, sort_keys=False)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        # Meta-World lays its scene out twice in a reset, and both must be the same layout.
        self.world.np_random, self.world._freeze_rand_vec = self.np_random, False
        self.world.reset()
        self.world._freeze_rand_vec = True
        return self._observe(self.world.reset()[0]), {"is_success": False}

    def step(self, action: NDArray[Any]) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        check_action(action, self.action_names)
        values, _, _, truncated, info = self.world.step(np.clip(action, -1, 1))
        success = bool(info["success"])
        return self._observe(values), float(success), success, truncated, {"is_success": success}

    def render(self) -> Any:
        return None if self.render_mode is None else self._picture(_RENDER_SIDE)

    def close(self) -> None:
        self._renderers.close()
        self.world.close()

    def _observe(self, values: NDArray[Any]) -> Observation:
        seen: dict[str, Any] = {k: values[part].astype(np.float32) for k, part in _PARTS.items()}
        if self._cameras:
            seen[CAMERA] = self._picture(_SIDE)
        if self._points:
            seen[POINTS] = self._cloud()
        return seen

    def _picture(self, side: int) -> NDArray[np.uint8]:
        # This camera is mounted upside down.
        return (
            self._renderers.get_renderer((side, side))
            .draw(self.world.data, CAMERA)[0][::-1, ::-1]
            .copy()
        )

    def _cloud(self) -> NDArray[np.float32]:
        data, eye = self.world.data, self.world.data.camera(CAMERA)
        usual, eye.xpos = eye.xpos.copy(), _DEPTH_CAMERA
        points = depth.cloud_of(
            self._renderers.get_renderer((_SIDE, _SIDE)), data, CAMERA, _WORKSPACE
        )
        eye.xpos = usual
        return points


class MetaWorldExpert:
    def __init__(self, name: str) -> None:
        self._policy = ENV_POLICY_MAP[f"{name}-v3"]()

    def act(self, observation: Observation) -> NDArray[np.float32]:
        values = np.zeros(_PARTS["goal"].stop)
        for key, part in _PARTS.items():
            values[part] = observation[key]
        with warnings.catch_warnings(action="ignore"):  # It warns whenever it exceeds the range.
            return self._policy.get_action(values).clip(-1, 1)
