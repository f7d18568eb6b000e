"""A guard: an observation and an agent's chunk in, a verdict out."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lissom.config import Limits
from lissom.control.backends import Runtime
from lissom.control.buffers import StepBuffers
from lissom.control.key_mapping import map_keys_to_inputs
from lissom.control.limits import Bounds, Limiter, check_finite
from lissom.control.names import by_name
from lissom.control.observations import ObservationWriter
from lissom.errors import ConfigError
from lissom.folder.files import PolicyFiles
from lissom.folder.manifest import Manifest
from lissom.guard.editors import EDITORS
from lissom.guard.files import GATE, INDEX, PULL, GuardFiles
from lissom.guard.gate import Gate, check_enough
from lissom.guard.network import Network, Plan, Sight
from lissom.guard.proposals import Proposals
from lissom.guard.rates import Actions, Rates
from lissom.guard.settings import GuardConfig, GuardOptions, Trained
from lissom.rotations import Respeller


@dataclass(frozen=True)
class Verdict:
    actions: NDArray[Any]
    """Shaped like the chunk. Unless `edited`, they are the chunk, bit for bit."""
    p_value: float
    """The share of the expert's own chunks that are at least as strange."""
    score: float
    reason: str | None
    """`unfamiliar` if the gate flagged the chunk, or `limits` if only those changed it."""

    @property
    def edited(self) -> bool:
        return self.reason is not None


@dataclass(frozen=True)
class GuardModel:
    """What guards of one expert can share."""

    policy: PolicyFiles
    gate: Gate
    calibrated: tuple[str, ...]
    expert: Network
    editor: str
    own: Network | None

    @classmethod
    def read(cls, folder: Path, editor: str | Path, threads: int = 1) -> Self:
        policy = PolicyFiles.read(folder)
        manifest, own = policy.manifest, None
        files = GuardFiles.of_policy(folder, manifest)
        expert = Network(files, manifest, threads)
        if editor not in (plain := [name for name in EDITORS if name not in get_args(Trained)]):
            remedy = "Make it with `lissom guard train`."
            found = (Path(editor) / INDEX).is_file()
            trained = GuardFiles.read(Path(editor), manifest, remedy) if found else None
            if not trained or trained.kind == "gate":
                raise ConfigError(
                    f"There is no editor '{editor}'. Choose {', '.join(plain)}, or a folder that "
                    f"`lissom guard train` wrote for {', '.join(get_args(Trained))}."
                )
            editor, own = trained.kind, Network(trained, manifest, threads)
        if editor == "grip":
            expert.open(PULL)
        gate = Gate.from_bytes(files.contents[GATE])
        return cls(policy, gate, files.calibrated, expert, str(editor), own)


class Guard:
    """It judges each chunk from its own observation alone, so may be called at any pace.

    Attributes:
        spec: The names and shapes that it expects, and its actions.
    """

    def __init__(self, model: GuardModel, config: GuardConfig, runtime: Runtime) -> None:
        self.model, self.config, self.runtime = model, config, runtime
        self.manifest: Manifest = model.policy.manifest
        self.spec = spec = self.manifest.spec
        self.views, self.limits = model.policy.views, runtime.limits
        check_enough(model.gate.scores.shape[1], len(model.calibrated), config.alpha)
        self.proposals = Proposals(self.manifest)
        self.rates = Rates(self.manifest, config.agent_fps, config.deltas)
        self._buffers = StepBuffers(self.manifest, 1)
        self._writer = ObservationWriter(self.manifest, self._buffers, 0)
        self._names = set(spec.shapes)
        self._spelling = Respeller(spec.action_rotations, spec.action_dim)
        self._smooth = spec.is_smooth
        self._limiter = None
        if runtime.limits:
            bounds = Bounds.of(self.manifest, runtime.limits)
            bounds = replace(bounds, step=bounds.step * self.rates.ratio)
            self._limiter = Limiter(self.manifest, bounds)
        self._edit, keep = EDITORS[model.editor]
        self._keep = config.keep or keep
        self.reset()

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        threads: int = 1,
        seed: int = 0,
        limits: Limits | None = Limits(),
        **options: Unpack[GuardOptions],
    ) -> Self:
        """Open a calibrated policy folder. The options are fields of `GuardConfig`."""
        config = GuardConfig.parse(options)
        runtime = Runtime.parse({"threads": threads, "seed": seed, "limits": limits})
        return cls(GuardModel.read(Path(folder), config.editor, runtime.threads), config, runtime)

    def fork(self, **options: Unpack[GuardOptions]) -> Self:
        """Another guard on the same networks, for another thread or with other settings."""
        config = GuardConfig.parse(self.config.model_dump() | dict(options))
        if config.editor != self.config.editor:
            raise ConfigError("A fork keeps its editor. Load another guard for another one.")
        return type(self)(self.model, config, self.runtime)

    def native(self) -> Self:
        """A fork for chunks and observations that are already in its own rate and keys."""
        return self.fork(agent_fps=None, keys={})

    def reset(self, seed: int | None = None) -> None:
        """Restart the editor's noise from `seed`, or from `load`'s."""
        seed = self.runtime.seed if seed is None else Runtime.parse({"seed": seed}).seed
        self._rng = np.random.default_rng([seed, 4])

    def __call__(self, observation: Mapping[str, ArrayLike], chunk: ArrayLike) -> Verdict:
        """Judge (steps, action_dim) actions that begin at this observation, or one action.

        Raises:
            ObservationError: An input is missing, misshapen or not finite.
            ProposalError: The chunk is misshapen, not finite or wild.
        """
        given = self.proposals.array(chunk)
        state, units = self.observe(observation), self.rates.units
        scaled = given.reshape(-1, len(units)) * units
        self.proposals.check(scaled, state[0])
        actions = proposed = scaled.astype(np.float32)
        seen = self.rates.to_guard(proposed)
        sight = self.model.expert.see(self._buffers, seen)
        score, p_value = self.model.gate.judge(sight)
        if flagged := p_value <= self.config.alpha:
            actions = self._repaired(proposed, seen, sight)
        if limiter := self._limiter:
            actions = limiter.apply(actions[None], limiter.start(actions[None], state))[0]
        if not flagged and actions.tobytes() == proposed.tobytes():
            return Verdict(given, p_value, score, None)
        actions = (actions / units).reshape(given.shape).astype(np.result_type(given, np.float32))
        return Verdict(actions, p_value, score, "unfamiliar" if flagged else "limits")

    def judge(self, observation: Mapping[str, Any], actions: NDArray[Any]) -> tuple[float, float]:
        """The gate's score and p-value alone, for unchecked actions at the guard's rate."""
        self.observe(observation)
        return self.model.gate.judge(
            self.model.expert.see(self._buffers, actions.astype(np.float32))
        )

    def observe(self, observation: Mapping[str, Any]) -> NDArray[np.float32]:
        """Check an observation, and return its state as a batch of one."""
        if isinstance(observation, (dict, Mapping)):
            if keys := self.config.keys:
                observation = map_keys_to_inputs(observation, keys, self.spec.shapes)
            observation = by_name(observation, self._names)
        self._writer.write(observation)
        return self._buffers.state

    def _repaired(self, proposed: Actions, seen: Actions, sight: Sight) -> Actions:
        """Grippers stay the agent's. Beyond the horizon, the last correction fades out."""
        network, own = sight.network, self.model.own
        plan = self._edit(
            sight, own.see(self._buffers, seen) if own else sight, self._keep, self._noise
        )
        change = ((plan - sight.proposed)[0] * network.scale)[network.past :][: sight.length]
        edited = seen[: sight.length].copy()
        edited[:, network.dims] += change
        edited = self.rates.to_agent(edited)
        edited = self._spelling.nearest(self._spelling.unit(edited), proposed[: len(edited)])
        if beyond := len(proposed) - len(edited):
            fading = 1 - np.arange(1, beyond + 1) * self.rates.ratio / network.horizon
            last = edited[-1] - proposed[len(edited) - 1]
            tail = proposed[-beyond:] + fading.clip(min=0)[:, None] * last
            edited = np.concatenate([edited, self._spelling.unit(tail)], dtype=np.float32)
        edited = np.where(self._smooth, edited, proposed)
        check_finite(edited)
        return edited

    def _noise(self) -> Plan:
        return self._rng.standard_normal((1, *self.model.expert.scale.shape), np.float32)
