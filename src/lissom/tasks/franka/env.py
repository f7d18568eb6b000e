"""What the Franka tasks share: physics, control, observations and cameras."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import gymnasium as gym
import mujoco
import numpy as np
from numpy.typing import NDArray

from lissom.tasks.actions import check_action
from lissom.tasks.catalog import Variation
from lissom.tasks.depth import SPACE, cloud_of
from lissom.tasks.franka.kinematics import JOINTS, OPEN, Kinematics, Vector, orientation, yaw_of
from lissom.tasks.franka.model import compiled
from lissom.tasks.lerobot_names import POINTS
from lissom.tasks.rendering import Renderers
from lissom.tasks.variations import SceneVariation

Observation = dict[str, Any]

SIDE = 128
"""Of a camera's frame, in pixels."""

_RENDER_SIDE, _DEPTH_SIDE = 480, 176
_WORKSPACE = 0.18, -0.55, 0.005, 0.85, 0.55, 0.55  # Above the table, and before the base.
_RAMP = 5  # Physics steps for which a servo's target is held on its way to the action.


class FrankaEnv(gym.Env[Observation, Vector]):
    """Actions are absolute: seven joints, and then the gripper's width.

    A task lays its props out in `_arrange`, reports them in `_props`, and scores them in `_judge`.
    """

    PROPS: ClassVar[str]
    FPS: ClassVar[int]
    START: ClassVar[tuple[Vector, Vector]]
    """The corners of the box in which the tool starts."""
    CAMERAS: ClassVar[tuple[str, ...]] = ("third_person", "overhead", "wrist")
    action_names: ClassVar[tuple[str, ...]] = (*(f"joint{i + 1}" for i in range(JOINTS)), "gripper")

    def __init__(
        self,
        render_mode: str | None = None,
        cameras: bool = False,
        depth: bool = False,
        points: bool = False,
        variations: Sequence[Variation] = (),
    ) -> None:
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self.FPS}
        self.render_mode, self._variations = render_mode, variations
        self.model = copy.copy(compiled(self.PROPS))
        self.data, self.kinematics = mujoco.MjData(self.model), Kinematics()
        self._colour, self._depth, self._points = cameras, depth, points
        self._renderers = Renderers(self.model)
        self._fingers = [self.model.body(f"{side}_finger").id for side in ("left", "right")]
        self._stages = round(1 / (self.FPS * self.model.opt.timestep * _RAMP))
        low, high = self._action_range().astype(np.float32)
        self.action_space = gym.spaces.Box(low, high)
        self._begin()
        spaces: dict[str, Any] = {
            name: gym.spaces.Box(-np.inf, np.inf, value.shape)
            for name, value in self._numbers().items()
        }
        for name in self.CAMERAS:
            if cameras:
                spaces[name] = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
            if depth:
                spaces[f"{name}_depth"] = gym.spaces.Box(0, np.inf, (SIDE, SIDE))
        if points:
            spaces[POINTS] = SPACE
        self.observation_space = gym.spaces.Dict(spaces, sort_keys=False)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._begin()
        if self._variations:
            variation = SceneVariation(self.data, self._variations, self.np_random, "table")
            self._renderers.set_variation(variation)
        return self._observe(), self._judge()[2]

    def step(self, action: Vector) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        action, space = np.asarray(action, np.float64), self.action_space
        assert isinstance(space, gym.spaces.Box)
        check_action(action, self.action_names)
        action, controls = action.clip(space.low, space.high), self.data.ctrl
        change = (self._joints_for(action[:-1]) - controls[:JOINTS]) / self._stages
        controls[JOINTS] = action[-1] / 2
        for _ in range(self._stages):
            controls[:JOINTS] += change
            mujoco.mj_step(self.model, self.data, _RAMP)
        self._update_poses()
        score, over, info = self._judge()
        return self._observe(), score, over, False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self._renderers.get_renderer((_RENDER_SIDE, _RENDER_SIDE)).draw(
            self.data, self.CAMERAS[0]
        )[0]

    def close(self) -> None:
        self._renderers.close()

    def trace(self, plan: Vector, camera: str) -> NDArray[np.float64]:
        """Where a camera sees the tool along a plan: (steps, 2) rows and columns.

        The frame's edges are at 0 and 1, and a point behind the camera is NaN.
        """
        eye, fovy = self.data.camera(camera), self.model.camera(camera).fovy[0]
        right, up, back = ((self._path(plan) - eye.xpos) @ eye.xmat.reshape(3, 3)).T
        extent = np.where(back < -1e-3, -2 * back * math.tan(math.radians(fovy) / 2), np.nan)
        return 0.5 + np.column_stack([-up, right]) / extent[:, None]

    def _arrange(self) -> None:
        raise NotImplementedError

    def _props(self) -> Mapping[str, Vector]:
        raise NotImplementedError

    def _judge(self) -> tuple[float, bool, dict[str, Any]]:
        """The score so far, whether the episode is over, and the step's info."""
        raise NotImplementedError

    def _action_range(self) -> Vector:
        return np.vstack([self.model.jnt_range[:JOINTS], [0, OPEN]]).T

    def _joints_for(self, action: Vector) -> Vector:
        return action

    def _path(self, plan: Vector) -> Vector:
        return np.array([self.kinematics.forward(action[:JOINTS])[0] for action in plan])

    def _arm(self) -> Vector:
        """The robot's own state, in the terms of an action."""
        return self.data.qpos[:JOINTS]

    def _begin(self) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.kinematics.place()
        start = self.np_random.uniform(*self.START)
        joints = self.kinematics.inverse(start, orientation(self.np_random.uniform(-0.2, 0.2)))
        self.data.qpos[:JOINTS] = self.data.ctrl[:JOINTS] = joints
        self.data.qpos[JOINTS : JOINTS + 2] = self.data.ctrl[JOINTS] = OPEN / 2
        self._arrange()
        mujoco.mj_forward(self.model, self.data)

    def _update_poses(self) -> None:
        """A step leaves them as they were before its last two milliseconds."""
        for update in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            update(self.model, self.data)

    def _numbers(self) -> Observation:
        width = self.data.qpos[JOINTS : JOINTS + 2].sum()
        numbers = {"robot": np.append(self._arm(), width), **self._props()}
        return {name: np.array(value, np.float32) for name, value in numbers.items()}

    def _observe(self) -> Observation:
        observation = self._numbers()
        for name in self.CAMERAS if self._colour or self._depth else ():
            colours, depths = self._renderers.get_renderer((SIDE, SIDE)).draw(
                self.data, name, self._depth
            )
            if self._colour:
                observation[name] = colours
            if depths is not None:
                observation[f"{name}_depth"] = depths
        if self._points:
            renderer = self._renderers.get_renderer((_DEPTH_SIDE, _DEPTH_SIDE))
            observation[POINTS] = cloud_of(renderer, self.data, self.CAMERAS[0], _WORKSPACE)
        return observation

    def _put(self, body: str, position: Vector, yaw: float) -> None:
        self.data.joint(body).qpos = *position, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)

    def _pose_of(self, body: str) -> Vector:
        """Its position and yaw."""
        *position, w, _, _, z = self.data.joint(body).qpos
        return np.array([*position, math.remainder(2 * math.atan2(z, w), math.tau)])

    def _touched(self, body: str) -> bool:
        """Whether a finger is on it."""
        pairs = self.model.geom_bodyid[self.data.contact.geom]
        touching = pairs[(pairs == self.model.body(body).id).any(1)]
        return any(finger in touching for finger in self._fingers)

    def _speed_of(self, body: str) -> float:
        return math.hypot(*self.data.joint(body).qvel[:3])


class TopDownEnv(FrankaEnv):
    """Actions are the tool's position and yaw, and then the gripper's width."""

    FPS = 10
    action_names = ("x", "y", "z", "yaw", "gripper")

    def _action_range(self) -> Vector:
        return np.array([[0.2, -0.5, 0.01, -math.pi / 2, 0], [0.72, 0.5, 0.45, math.pi / 2, OPEN]])

    def _joints_for(self, action: Vector) -> Vector:
        return self.kinematics.inverse(action[:3], orientation(action[3]))

    def _path(self, plan: Vector) -> Vector:
        return plan[:, :3]

    def _arm(self) -> Vector:
        tool = self.data.site("tool")
        return np.append(tool.xpos, yaw_of(tool.xmat.reshape(3, 3)))
