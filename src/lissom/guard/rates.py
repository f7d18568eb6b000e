"""Between an agent's rate and the guard's."""

import math

import numpy as np
from numpy.typing import NDArray

from lissom.errors import ConfigError
from lissom.folder.manifest import Manifest
from lissom.rotations import Respeller

Actions = NDArray[np.float32]


class Rates:
    """Both chunks begin at the same moment.

    Attributes:
        ratio: The guard's ticks in one of the agent's.
        units: What turns the agent's actions into the guard's units.
    """

    def __init__(self, manifest: Manifest, agent_fps: float | None, deltas: bool | None) -> None:
        spec, shown = manifest.spec, manifest.statistics
        if agent_fps and not spec.fps:
            raise ConfigError(
                f"The agent runs at {agent_fps:g} Hz, and the guard's rate is unknown. "
                "Train its policy with --fps."
            )
        self.ratio = spec.fps / agent_fps if spec.fps and agent_fps else 1.0
        others = np.array(spec.action_modes) == "other"
        others &= np.not_equal(shown.action_low, shown.action_high)
        # The demonstrations alone cannot tell a delta from a velocity with another scale.
        schema = spec.action_schema
        is_declared = schema.get_mask("mode", "delta", "velocity")
        is_declared &= ~schema.get_mask("source", "inferred")
        is_delta = schema.get_mask("mode", "delta") if deltas is None else deltas
        if self.ratio != 1 and (unknown := others & ~is_declared).any() and deltas is None:
            raise ConfigError(
                f"The agent runs at {agent_fps:g} Hz and the guard at {spec.fps:g}, and "
                f"{spec.action_names[unknown.argmax()]} is not a position. Pass --deltas if it is "
                "a move in one tick, or --deltas=false if its size does not depend on the rate."
            )
        self.units = np.where(others & is_delta, 1 / self.ratio, 1).astype(np.float32)
        self._smooth = spec.is_smooth
        self._rotations = spec.action_rotations
        self._spelling = Respeller(spec.action_rotations, spec.action_dim)

    def to_guard(self, actions: Actions) -> Actions:
        """At the guard's ticks, with rotations that do not leap."""
        if self._rotations.columns:
            actions = self._rotations.continuous(actions).astype(np.float32)
        return self._resampled(actions, self.ratio)

    def to_agent(self, actions: Actions) -> Actions:
        return self._resampled(actions, 1 / self.ratio)

    def _resampled(self, actions: Actions, ratio: float) -> Actions:
        """In straight lines, as far as the last action. A gripper holds its level."""
        if ratio == 1:
            return actions
        places = np.arange(math.floor((len(actions) - 1) * ratio + 1e-6) + 1) / ratio
        before = (places + 1e-6).astype(int)
        after = np.minimum(before + 1, len(actions) - 1)
        shares = ((places - before)[:, None] * self._smooth).astype(np.float32)
        return self._spelling.unit(actions[before] + shares * (actions[after] - actions[before]))
