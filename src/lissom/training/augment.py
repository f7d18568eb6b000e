"""Disturb training states, so that the policy learns to recover."""

import math

import torch
from torch import Tensor

from lissom import draws
from lissom.data.carrying import moves_with
from lissom.data.statistics import COASTING
from lissom.folder.manifest import Manifest

_STILL = 0.5  # Share of samples whose motion is hidden.
_WIDE, _WIDEST = 0.19, 5  # Pose noise follows this share of a spread, up to this many gaps.
_STRAYING, _STRAY = 0.5, 2.5  # Share of samples that stray, and how far beside the pose noise.
_ASTRAY = 0.4
_NUDGE = 7.5  # Ticks of a typical velocity, for each unit of pose noise.
_LEFT = 0.85  # Share of a nudge that outlasts a tick.
_RETURN = 0.03  # Share of a stray that is left at the end of a plan.
_ARRIVED = 0.3  # Spreads from its goal within which a thing does not slide.


class StateAugmenter:
    """Displaces the robot, with what it carries, and leaves the targets where they were.

    A relative action then leads from the displaced pose back to the demonstration. Some
    samples stray much further, and their targets lead back over the whole plan.
    """

    def __init__(self, manifest: Manifest) -> None:
        config, spec, statistics = manifest.config, manifest.spec, manifest.statistics
        self._shift = config.state_noise * torch.tensor(statistics.state_scale)
        self._jitter = config.state_noise * torch.tensor(statistics.motion_scale)
        self._stray = torch.zeros(spec.state_dim)
        gaps, reaches = statistics.plan_scale[config.past], statistics.plan_scale[-1]
        for anchor, gap, reach in zip(spec.anchors, gaps, reaches, strict=True):
            if anchor is not None:
                # At a high rate the gap is tiny, and so would be the region that leads back.
                wide = _WIDE * statistics.state_scale[anchor]
                self._shift[anchor] = config.pose_noise * min(max(gap, wide), _WIDEST * gap)
                self._stray[anchor] = _STRAY * config.pose_noise * reach
        # An analogue gripper's reading creeps up on each switch in the demonstrations, and
        # cannot when it is commanded in steps. A policy that waited for it would lock.
        for reading in {gripper.reading for gripper in spec.grippers}:
            if reading is not None:
                self._shift[reading] = 0.5 * statistics.state_scale[reading]
                self._jitter[reading] = 2 * statistics.motion_scale[reading]
        self._steering = _Steering(manifest)
        self._anchors = torch.tensor(spec.anchor_matrix, dtype=torch.float32)
        ahead = torch.arange(1 - config.past, config.horizon + 1).clamp(min=0)[:, None]
        self._left = _RETURN ** (ahead / config.horizon)
        # A camera would still show the arm where it was, and a pusher would pass through things.
        self._strays = bool(statistics.carried) and not spec.sensors
        self._carried = torch.tensor([c.column for c in statistics.carried], dtype=torch.int64)
        self._carriers = torch.tensor([c.carrier for c in statistics.carried], dtype=torch.int64)

    def __call__(
        self, state: Tensor, previous: Tensor, trail: Tensor | None, actions: Tensor
    ) -> tuple[tuple[Tensor, Tensor], Tensor | None, Tensor, Tensor]:
        """The states, their trail, the targets, and which samples are too far off to grip."""
        motion, size = state - previous, len(state)
        held = moves_with(motion[:, self._carried], motion[:, self._carriers])
        motion = motion + self._jitter * draws.normal(*state.shape)
        # Unless motion is often hidden, a robot that is still learns to stay still.
        moving = draws.uniform(size, 1) >= _STILL
        motion = motion * moving
        if trail is not None:
            trail = (trail + self._jitter * draws.normal(*trail.shape)) * moving[:, None]
        shift, astray = (
            self._shift * draws.normal(*state.shape),
            torch.zeros(size, dtype=torch.bool),
        )
        if self._strays:
            stray = _how_far(size) * self._stray * draws.normal(*state.shape)
            shift, astray = shift + stray, (stray.abs() > _ASTRAY * self._stray).any(1)
            actions = actions + (stray @ self._anchors)[:, None] * self._left
        if self._steering.driven:
            nudge, actions = self._steering(actions)
            shift = shift + nudge
        state = state + shift.index_add(1, self._carried, held * shift[:, self._carriers])
        return (state, state - motion), trail, actions, astray


class _Steering:
    """Displaces a robot whose actions are velocities, and adds the way back to them."""

    def __init__(self, manifest: Manifest) -> None:
        config, spec, statistics = manifest.config, manifest.spec, manifest.statistics
        self._reach = torch.zeros(spec.state_dim)
        self._drives = torch.zeros(spec.state_dim, spec.action_dim)
        self._range = torch.tensor([[-math.inf], [math.inf]]).repeat(1, spec.action_dim)
        self.driven = False
        for column, response in enumerate(statistics.responses or ()):
            if response.gain and not response.follows and response.inertia < COASTING:
                dim, travel = response.driver, response.travel
                self.driven = config.pose_noise > 0 and (not spec.clouds or manifest.steers_hand)
                spread = statistics.plan_scale[config.past][dim]
                self._reach[column] = _NUDGE * config.pose_noise * abs(travel) * spread
                self._drives[column, dim] = 1 / travel
                self._range[0, dim] = statistics.action_low[dim]
                self._range[1, dim] = statistics.action_high[dim]
        ahead = torch.arange(-config.past, config.horizon).clamp(min=0)[:, None]
        self._shares = (1 - _LEFT) * _LEFT**ahead

    def __call__(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        size = len(actions)
        nudge = _how_far(size) * self._reach * draws.normal(size, len(self._reach))
        actions = actions - (nudge @ self._drives)[:, None] * self._shares
        return nudge, actions.clamp(self._range[0], self._range[1])


class Slide:
    """Moves a pusher, its targets and what it pushes as one, by more the further the goal is.

    Far from the goal, the same push serves a little to either side.
    """

    def __init__(self, manifest: Manifest) -> None:
        statistics, scale = manifest.statistics, torch.tensor(manifest.statistics.state_scale)
        carriers = sorted({thing.carrier for thing in statistics.pushed})
        moved = torch.eye(len(scale))
        for thing in statistics.pushed:
            moved[thing.carrier, thing.column] = 1
        self._moves = manifest.config.pose_noise * scale[carriers, None] * moved[carriers]
        self._anchors = torch.tensor(manifest.spec.anchor_matrix, dtype=torch.float32)
        pushed = torch.tensor([thing.column for thing in statistics.pushed])
        self._units = torch.zeros_like(scale).index_fill(0, pushed, 1) / scale

    def __call__(
        self, state: Tensor, previous: Tensor, final: Tensor, actions: Tensor
    ) -> tuple[tuple[Tensor, Tensor], Tensor]:
        far = (((state - final) * self._units).abs().amax(1, keepdim=True) - _ARRIVED).clamp(0, 1)
        shift = far * draws.normal(len(state), len(self._moves)) @ self._moves
        return (state + shift, previous + shift), actions + (shift @ self._anchors)[:, None]


def slides(manifest: Manifest) -> bool:
    """Whether every column but rotations can move: any other might be in the way."""
    spec, statistics = manifest.spec, manifest.statistics
    carriers = {thing.carrier for thing in statistics.pushed}
    known = {*carriers, *(t.column for t in statistics.pushed), *spec.state_rotations.columns}
    return (
        carriers == set(spec.anchors)
        and len(known) == spec.state_dim
        and all(goal.reached for goal in statistics.goals)
    )


def _how_far(size: int) -> Tensor:
    return draws.uniform(size, 1) * (draws.uniform(size, 1) < _STRAYING)
