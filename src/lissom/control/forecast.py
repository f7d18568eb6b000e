"""Where the state will be once the actions already under way have been executed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lissom.data.statistics import Response
from lissom.rotations import Respeller
from lissom.spec import Spec


class Forecast:
    """Runs each state column's `Response` forward."""

    def __init__(self, spec: Spec, responses: Sequence[Response]) -> None:
        self._spelling = Respeller(spec.state_rotations, spec.state_dim)
        self._drivers = np.array([response.driver for response in responses], int)
        self._carriers = np.array([response.carrier for response in responses], int)
        self._inertia, self._follows, self._gain, self._bias, self._share, self._moving = (
            np.array([getattr(response, name) for response in responses], np.float32)
            for name in ("inertia", "follows", "gain", "bias", "share", "moving")
        )

    def __call__(
        self, state: NDArray[np.float32], motion: NDArray[np.float32], actions: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The (batch, state_dim) state and its motion after (batch, ticks, dim) actions."""
        for action in actions[:, :, self._drivers].swapaxes(0, 1):
            origin = self._follows * state
            drive = self._spelling.nearest(action, origin) - origin
            own = self._inertia * motion + self._gain * drive + self._bias
            carried = self._share * np.minimum(abs(motion) / self._moving, 1)
            motion = own + carried * (own - motion)[:, self._carriers]
            state = state + motion
        return self._spelling.unit(state), motion
