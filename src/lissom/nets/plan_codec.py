"""Between actions in the dataset's terms and plans as the flow sees them."""

import numpy as np
from torch import Tensor, nn

from lissom.config import TrainConfig
from lissom.data.statistics import Statistics
from lissom.nets.blocks import TensorRespeller, constant
from lissom.spec import Spec


class PlanCodec(nn.Module):
    """The flow sees the `dims` of a plan that are not classified, as (plan − origin) / `scale`."""

    def __init__(self, spec: Spec, config: TrainConfig, statistics: Statistics) -> None:
        super().__init__()
        rotations, weight = spec.action_rotations, config.gripper_weight
        self.dims = smooth = spec.denoised_dims(weight)
        self.weights = constant([1 if dim in spec.smooth_dims else weight for dim in smooth])
        self._relative = spec.state_dim > 0
        self._rotates, self._discrete = bool(rotations.columns), len(smooth) < spec.action_dim
        self.spelling = TensorRespeller(rotations, spec.action_dim)
        self.anchors = constant(spec.anchor_matrix)
        self.mean = constant(statistics.plan_mean)
        self.scale = constant(statistics.plan_scale)
        self.smooth = constant(np.eye(spec.action_dim)[:, smooth])
        # An action is returned with its angles in the demonstrations' range, and its
        # 3D rotations in the representation closest to the one that the robot reports.
        home = np.array(statistics.plan_mean[0])
        for dim in rotations.angles.keys() - rotations.ambiguous_columns:
            turn = rotations.angles[dim]
            low, high = statistics.action_low[dim], statistics.action_high[dim]
            middle = (low + high) / 2
            home[dim] = round(2 * middle / turn) * turn / 2 if high - low > 0.75 * turn else middle
        signed = np.isin(range(spec.action_dim), rotations.ambiguous_columns)
        self.home, self.home_anchors = constant(home), constant(spec.anchor_matrix * signed)

    def origin(self, state: Tensor) -> Tensor:
        """(batch, tokens, action_dim), from a respelt state."""
        return (state @ self.anchors)[:, None] + self.mean if self._relative else self.mean[None]

    def encode(self, actions: Tensor, origin: Tensor) -> Tensor:
        plan = (self.spelling.nearest(actions, origin) - origin) / self.scale
        return self.smooth_part(plan)

    def smooth_part(self, values: Tensor) -> Tensor:
        return values @ self.smooth if self._discrete else values

    def decode(self, plan: Tensor, origin: Tensor, reported: Tensor) -> Tensor:
        """Whole actions, with the grippers yet to be set. `reported` is the raw state."""
        actions = origin + (plan @ self.smooth.T if self._discrete else plan) * self.scale
        return self.respell(actions, reported)

    def respell(self, actions: Tensor, reported: Tensor) -> Tensor:
        if not self._rotates:
            return actions
        home = (reported @ self.home_anchors)[:, None] + self.home if self._relative else self.home
        return self.spelling.nearest(self.spelling.unit(actions), home)
