"""Tell from the robot's pose how many actions a client executes between requests."""

import math

import numpy as np
from numpy.typing import NDArray

from lissom.control.forecast import Forecast
from lissom.folder.manifest import Manifest
from lissom.rotations import Respeller

_REQUESTS = 50  # Looked at, since a client keeps to one number.
_NOISE = 0.03  # An error that says nothing, as a share of a tick's largest step.
_FIT = 0.2  # An error that shows a plan to have been followed, in the same terms.
_CLEARER, _FOR = math.log(10), 3  # A squared error this much lower, for this many requests.
_UNMISTAKABLE = math.log(30)


class Pace:
    """openpi's own client executes several actions of a plan, and does not say how many.

    Each count implies a pose. The answer is one, unless another count fits far better.
    """

    def __init__(self, manifest: Manifest) -> None:
        spec, statistics = manifest.spec, manifest.statistics
        responses = statistics.responses or ()
        self._forecast = Forecast(spec, responses)
        self._spelling = Respeller(spec.state_rotations, spec.state_dim)
        self._driven = [
            i for i, r in enumerate(responses) if r.gain and r.driver in spec.smooth_dims
        ]
        self._scales = np.array(
            [
                statistics.action_step[r.driver] if r.follows else 4 * statistics.motion_scale[i]
                for i, r in enumerate(responses)
            ]
        )[self._driven].clip(min=0.5 * np.array(statistics.motion_scale)[self._driven])
        self._evidence, self._votes = np.zeros(manifest.config.horizon), 0
        self._left = _REQUESTS * bool(self._driven)
        self._before: NDArray[np.float32] | None = None
        self._steps, self._fits = 1, 0

    @property
    def is_followed(self) -> bool:
        """Whether the robot has been seen to execute the plans."""
        return self._fits >= _FOR

    def steps(self, state: NDArray[np.float32], plans: NDArray[np.float32] | None) -> int:
        """How many of the last plans' actions led to this state. Both are batches of one."""
        if self._left:
            if plans is not None and self._before is not None:
                self._weigh(self._errors(self._before, state, plans))
            self._before = state.copy()
        return self._steps

    def _weigh(self, errors: NDArray[np.float64]) -> None:
        if np.ptp(errors) < _NOISE**2:  # The plan stands still.
            return
        gains = np.log((errors[0] + _NOISE**2) / (errors + _NOISE**2))
        self._evidence += gains
        self._fits += errors.min() < _FIT**2
        self._votes, self._left = self._votes + 1, self._left - 1
        if self._votes >= _FOR and self._evidence.max() > _CLEARER * self._votes:
            self._steps = 1 + int(self._evidence.argmax())
        elif errors[0] > 1 and gains.max() > _UNMISTAKABLE:  # Too far for one tick.
            self._steps = 1 + int(gains.argmax())

    def _errors(
        self, before: NDArray[np.float32], state: NDArray[np.float32], plans: NDArray[np.float32]
    ) -> NDArray[np.float64]:
        poses, motion = [before], np.zeros_like(before)
        for step in range(len(self._evidence)):
            pose, motion = self._forecast(poses[-1], motion, plans[:, step : step + 1])
            poses.append(pose)
        gaps = self._spelling.nearest(np.concatenate(poses[1:]), state) - state
        return np.square(gaps[:, self._driven] / self._scales).sum(1)
