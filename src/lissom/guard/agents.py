"""Any agent behind one interface: a callable, a Lissom policy, or a server."""

import os
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from lissom.control.key_mapping import map_inputs_to_keys
from lissom.control.names import by_name
from lissom.control.policy import Policy, load
from lissom.errors import ConfigError
from lissom.guard.guard import Guard
from lissom.guard.proposals import check_space
from lissom.guard.rates import Actions
from lissom.guard.settings import AGENT_KEY
from lissom.serving.client import RemotePolicy, connect, is_address
from lissom.serving.requests import encode_request

Propose = Callable[[Mapping[str, Any]], Any]
"""An observation in, a chunk out. If it has a `reset`, that is called before each episode."""
AgentSource = str | os.PathLike[str] | Policy | RemotePolicy | Propose

PATIENCE = 60.0
"""Seconds for a server's reply. A large model compiles on its first call."""


class Agent:
    """Its chunks come checked, at the guard's rate and in the guard's units.

    Attributes:
        guard: The one that it was given, set up for such chunks.
        sees: Whether it is known to need cameras.
        senses_points: Whether it may need a point cloud.
    """

    def __init__(self, source: AgentSource, guard: Guard) -> None:
        self._agent = agent = _open(source)
        self._owned = agent is not source
        try:
            said = _describe(agent)
            self._at_source = guard_for(said, guard)
        except BaseException:
            self.close()
            raise
        ranks = {len(shape) for shape in said.get("inputs", {}).values()}
        self.sees, self.senses_points = 3 in ranks, 2 in ranks
        self.guard = guard.native()
        self._horizon = said.get("action_horizon") if "inputs" in said else None
        self._names, self._keys = set(said.get("inputs", ())), dict(guard.config.keys)

    def reset(self, seed: int | None = None) -> None:
        if isinstance(self._agent, Policy | RemotePolicy):
            self._agent.reset(seed)
        elif reset := getattr(self._agent, "reset", None):
            reset()

    def replan(
        self,
        observation: Mapping[str, Any],
        *,
        steps_executed: int = 1,
        delay: int = 0,
        last_action: Actions | None = None,
    ) -> Actions:
        """As a policy's does, in the guard's ticks."""
        agent, guard = self._agent, self._at_source
        rates = guard.rates
        if isinstance(agent, RemotePolicy) and not agent.manifest:
            observation = encode_request(observation, guard.spec.shapes, self._keys)
        elif self._keys:
            observation = map_inputs_to_keys(observation, self._keys)
        if isinstance(agent, Policy | RemotePolicy):
            chunk = agent.replan(
                by_name(observation, self._names),
                steps_executed=max(round(steps_executed / rates.ratio), 1),
                delay=min(round(delay / rates.ratio), (self._horizon or 1) - 1),
                last_action=None if last_action is None else last_action / rates.units,
            )
        else:
            chunk = agent(observation)
        actions = guard.proposals.array(chunk).reshape(-1, len(rates.units)) * rates.units
        guard.proposals.check(actions)
        actions = actions.astype(np.float32)
        return actions if rates.ratio == 1 else rates.to_guard(actions)

    def close(self) -> None:
        if self._owned and isinstance(self._agent, RemotePolicy):
            self._agent.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def guard_for(said: Mapping[Any, Any], guard: Guard) -> Guard:
    """A guard for an agent that says this of itself, in the words of `lissom serve`."""
    if isinstance(names := said.get("action_names"), list | tuple):
        modes = said.get("action_modes")
        check_space(guard.manifest, names, modes if isinstance(modes, list | tuple) else None)
    fps, given = said.get("fps"), guard.config.agent_fps
    fps = fps if isinstance(fps, int | float) else None
    if fps and given and fps != given:
        raise ConfigError(f"--agent-fps is {given:g}, but the agent says that it runs at {fps:g}.")
    return guard.fork(agent_fps=fps or given)


def agent_key() -> str:
    """Never the key of Lissom's own server, which another's must not learn."""
    return os.environ.get(AGENT_KEY, "")


def _open(source: AgentSource) -> Policy | RemotePolicy | Propose:
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, Policy | RemotePolicy) or callable(source):
            return source
        raise ConfigError(f"An agent must be callable, or a policy; got {type(source).__name__}.")
    if isinstance(source, str) and is_address(source):
        return connect(source, api_key=agent_key(), deadline=PATIENCE)
    if Path(source).exists() or ":" not in str(source):
        return load(source)
    sys.path.append(str(Path.cwd()))  # As `python -m` would find it.
    try:
        return _open(pkgutil.resolve_name(str(source)))
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"The agent '{source}' is no MODULE:FUNCTION: {error}") from None
    finally:
        sys.path.remove(str(Path.cwd()))


def _describe(agent: Policy | RemotePolicy | Propose) -> Mapping[Any, Any]:
    if isinstance(agent, Policy | RemotePolicy) and agent.manifest:
        return agent.manifest.summary()
    return (
        {k: v for k, v in agent.metadata.items() if k != "inputs"}
        if isinstance(agent, RemotePolicy)
        else {}
    )
