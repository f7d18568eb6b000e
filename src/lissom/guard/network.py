"""A flow's graphs on ONNX Runtime, and a chunk as that flow sees it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.control.buffers import StepBuffers
from lissom.control.onnx_backend import open_session
from lissom.folder.manifest import Manifest
from lissom.guard.files import ENCODE, FIELD, PULL, GuardFiles

Plan = NDArray[Any]
"""(1, tokens, dim) float32, in the flow's units. Times are (1, tokens, 1)."""

_GATE_TIME = 0.7
LIMIT = 10.0  # On a scaled chunk. Training meets nothing beyond it.


@dataclass(frozen=True)
class Sight:
    """One observation and one chunk, encoded."""

    network: "Network"
    context: NDArray[np.float32]
    proposed: Plan
    """With made-up tokens before the chunk, and after it if it is short."""
    length: int
    """Actions of the chunk that it holds."""

    @cached_property
    def plan(self) -> Plan:
        """The proposal, within what the network has met."""
        return self.proposed.clip(-LIMIT, LIMIT)

    @property
    def known(self) -> Plan:
        """1 for each token up to the chunk's end, and 0 beyond."""
        return self.network.known[self.length]

    def cut(self, length: int) -> "Sight":
        """As if the chunk had only that many actions: the last one is held."""
        network = self.network
        if length == self.length:
            return self
        actions = (self.proposed[0] * network.scale + network.mean)[network.past :][:length]
        plan = (network.padded(actions) - network.mean) / network.scale
        return Sight(network, self.context, plan[None], length)

    def field(self, noisy: Plan, starts: Plan, ends: Plan) -> Plan:
        """u(z, S, R)."""
        inputs = {"context": self.context, "noisy": noisy, "starts": starts, "ends": ends}
        return self.network.run(FIELD, inputs)[0]

    def pull(self, noisy: Plan, times: Plan) -> list[Plan]:
        """v(z, S), and −∇E for E = ½‖x̂ − a‖² over the known tokens."""
        inputs = {"context": self.context, "noisy": noisy, "times": times}
        return self.network.run(PULL, inputs | {"target": self.plan, "mask": self.known})

    def starts(self, keep: float) -> Plan:
        """That time for each token, but 0 beyond the chunk if the flow can fill those in."""
        return keep * self.network.known[self.length if self.network.fills else -1]

    def settle(self, plan: Plan, keep: float) -> Plan:
        """Where a plan leads from that time, in one call and with no noise."""
        starts = self.starts(keep)
        noisy, ends = starts * plan, self.network.known[-1] if self.network.jumps else starts
        return noisy + (1 - starts) * self.field(noisy, starts, ends)

    @cached_property
    def settled(self) -> Plan:
        """x̂: the gate's estimate of the expert's plan that is nearest to the chunk."""
        return self.settle(self.plan, _GATE_TIME)


class Layout:
    """The tokens of a flow's plans.

    Attributes:
        dims: The action dimensions that they have.
        scale: (tokens, dims), from a plan's units to the dataset's.
        known: For each length of a chunk, 1 for each token up to its end.
    """

    def __init__(self, manifest: Manifest) -> None:
        spec, config = manifest.spec, manifest.config
        self.past, self.horizon = config.past, config.horizon
        self.dims = spec.denoised_dims(config.gripper_weight)
        self.mean, self.scale = (
            np.array(values, np.float32)[:, self.dims]
            for values in (manifest.statistics.plan_mean, manifest.statistics.plan_scale)
        )
        ticks, lengths = np.arange(-config.past, config.horizon), np.arange(config.horizon + 1)
        self.known = (ticks < lengths[:, None]).astype(np.float32)[:, None, :, None]
        self._sources = ticks.clip(0, np.maximum(lengths - 1, 0)[:, None])
        self._back = ticks.clip(max=0)[:, None].astype(np.float32)

    def padded(self, chunks: NDArray[Any]) -> NDArray[Any]:
        """(…, tokens, dim). A chunk's first slope is carried back, and its last action held."""
        length = min(chunks.shape[-2], self.horizon)
        reach = min(length - 1, 2)
        slope = (chunks[..., reach, None, :] - chunks[..., :1, :]) / max(reach, 1)
        return chunks.take(self._sources[length], axis=-2) + self._back * slope


class Network(Layout):
    """Several threads may use one at a time.

    Attributes:
        jumps: Whether it has learned to jump to the data.
        fills: Whether it has learned to start far tokens from noise alone.
    """

    def __init__(self, files: GuardFiles, manifest: Manifest, threads: int) -> None:
        super().__init__(manifest)
        config, self._contents, self._threads = manifest.config, files.contents, threads
        self._sessions: dict[str, tuple[Any, list[str]]] = {}
        self.jumps = config.objective in ("mean-flow", "consistency")
        self.fills, self.noise_scale = config.schedule == "rising", config.noise_scale
        self.open(ENCODE, FIELD)

    def open(self, *names: str) -> None:
        for name in set(names) - set(self._sessions):
            session = open_session(self._contents[name], name, 1, self._threads)
            self._sessions[name] = session, [value.name for value in session.get_inputs()]

    def run(self, graph: str, inputs: Mapping[str, NDArray[Any]]) -> list[Plan]:
        session, taken = self._sessions[graph]
        return session.run(None, {name: inputs[name] for name in taken})

    def see(self, observed: StepBuffers, chunk: NDArray[np.float32]) -> Sight:
        """The chunk is (steps, action_dim), with rotations that do not leap."""
        context, plan = self.run(ENCODE, {**observed.inputs, "plan": self.padded(chunk[None])})
        return Sight(self, context, plan, min(len(chunk), self.horizon))
