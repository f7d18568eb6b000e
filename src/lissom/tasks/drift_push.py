"""Push two blocks into two goal zones that drift at random."""

import math
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import pymunk
import shapely
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

ARENA = 512
BLOCK = 40.0  # Side of a block.
ZONE = 64.0  # Side of a zone.
PUSHER = 12.0  # Radius of the pusher.
DRIFT = BLOCK / 16  # Distance that a zone moves in a step.
SOLVED = 0.95  # Overlap that counts as success.

_VIEW = 128  # Side of the camera's frame.
_FPS, _SUBSTEPS = 10, 10
_STIFFNESS, _DAMPING = 400.0, 40.0  # Of the pusher's servo, critically damped.
_TURN = 0.25  # Standard deviation of a zone's change of heading in a step, in radians.
# Each zone's centre keeps to its own box, clear of the other and of the blocks' starts.
_ZONE_LOW = np.array([[120.0, 130.0], [292.0, 130.0]])
_ZONE_HIGH = np.array([[220.0, 230.0], [392.0, 230.0]])
_BLOCK_LOW = np.array([[130.0, 310.0], [302.0, 310.0]])
_BLOCK_HIGH = np.array([[210.0, 370.0], [382.0, 370.0]])
_CORNERS = BLOCK / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])

Observation = dict[str, NDArray[Any]]


class DriftPushEnv(gym.Env[dict[str, Any], ArrayLike]):
    """A round pusher, a red and a green block, and two drifting zones.

    The action is the pusher's target in pixels. The reward is the blocks' mean share
    of area inside a zone, under the better of the two assignments.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": _FPS}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None, cameras: bool = False) -> None:
        self.render_mode, self._cameras = render_mode, cameras
        self.action_space = gym.spaces.Box(0, ARENA, (2,))
        spaces = gym.spaces.Dict(
            agent=gym.spaces.Box(-np.inf, np.inf, (2,), np.float64),
            blocks=gym.spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
            # Cosine and sine of four times the angle: a quarter turn changes nothing.
            block_angles=gym.spaces.Box(-1, 1, (4,), np.float64),
            zones=gym.spaces.Box(0, ARENA, (2, 2), np.float64),
        )
        if cameras:
            spaces["top"] = gym.spaces.Box(0, 255, (_VIEW, _VIEW, 3), np.uint8)
        self.observation_space = spaces

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        self._space = pymunk.Space()
        self._space.damping = 0.0  # Blocks stop as soon as the push does.
        self._pusher = pymunk.Body(body_type=pymunk.Body.KINEMATIC)
        self._pusher.position = rng.uniform(120, 392), rng.uniform(430, 470)
        self._add(pymunk.Circle(self._pusher, PUSHER))
        self._blocks = []
        for position in rng.permutation(rng.uniform(_BLOCK_LOW, _BLOCK_HIGH)):
            block = pymunk.Body(1.0, pymunk.moment_for_box(1.0, (BLOCK, BLOCK)))
            block.position, block.angle = tuple(position), rng.uniform(0, math.pi / 2)
            self._add(pymunk.Poly(block, _CORNERS.tolist()))
            self._blocks.append(block)
        self._zones = rng.uniform(_ZONE_LOW, _ZONE_HIGH)
        self._drift = DRIFT * np.exp(2j * np.pi * rng.random(2))
        return self._observe(), {"is_success": False}

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._move_pusher(complex(*np.clip(action, 0, ARENA)))
        self._move_zones()
        overlap = self._overlap()
        solved = overlap > SOLVED
        return self._observe(), overlap, solved, False, {"is_success": solved}

    def render(self) -> Any:
        return np.asarray(self._draw())

    def trace(self, plan: NDArray[Any], camera: str) -> NDArray[Any]:
        """The plan's rows and columns in the picture, whose edges are at 0 and 1."""
        return plan[:, ::-1] / ARENA

    def _draw(self) -> Image.Image:
        image = Image.new("RGB", (ARENA, ARENA), "#f7f6f2")
        draw = ImageDraw.Draw(image)
        for zone in self._zones:
            box = [*(zone - ZONE / 2), *(zone + ZONE / 2)]
            draw.rectangle(box, "#f3e3b3", "#c9a53c", 2)
        for block, colour in zip(self._blocks, ("#d6493f", "#3c9a5f"), strict=True):
            draw.polygon(_outline(block), colour)
        draw.circle(self._pusher.position, PUSHER, "#30343f")
        return image

    def _add(self, shape: pymunk.Shape) -> None:
        shape.friction = 1.0
        self._space.add(shape.body, shape)

    def _move_pusher(self, target: complex) -> None:
        dt = 1 / (_FPS * _SUBSTEPS)
        position = complex(*self._pusher.position)
        velocity = complex(*self._pusher.velocity)
        for _ in range(_SUBSTEPS):
            velocity += dt * (_STIFFNESS * (target - position) - _DAMPING * velocity)
            position += dt * velocity
            self._pusher.velocity = velocity.real, velocity.imag
            self._space.step(dt)

    def _move_zones(self) -> None:
        """Turn each zone a little at random, bouncing it off the sides of its box."""
        self._drift *= np.exp(1j * self.np_random.normal(0, _TURN, 2))
        drift = self._drift.view(np.float64).reshape(2, 2)
        ahead = self._zones + drift
        drift[(ahead < _ZONE_LOW) | (ahead > _ZONE_HIGH)] *= -1
        self._zones = self._zones + drift

    def _overlap(self) -> float:
        inside = np.zeros((2, 2))
        for i, block in enumerate(self._blocks):
            for j, (x, y) in enumerate(self._zones.tolist()):
                if math.dist(block.position, (x, y)) < (BLOCK + ZONE) / math.sqrt(2):
                    box = x - ZONE / 2, y - ZONE / 2, x + ZONE / 2, y + ZONE / 2
                    outline = shapely.polygons(_outline(block))
                    inside[i, j] = shapely.clip_by_rect(outline, *box).area / BLOCK**2
        return min(float(max(inside.trace(), inside[::-1].trace())) / 2, 1.0)

    def _observe(self) -> Observation:
        angles = 4 * np.array([block.angle for block in self._blocks])
        seen = {
            "agent": np.array(self._pusher.position),
            "blocks": np.array([block.position for block in self._blocks]),
            "block_angles": np.concatenate([np.cos(angles), np.sin(angles)]),
            "zones": self._zones.copy(),
        }
        return (
            seen | {"top": np.asarray(self._draw().reduce(ARENA // _VIEW))}
            if self._cameras
            else seen
        )


def _outline(block: pymunk.Body) -> list[tuple[float, float]]:
    return [block.local_to_world(corner) for corner in _CORNERS.tolist()]
