"""Make each plan from the last, for a batch of episodes that run in lockstep."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lissom.config import Limits
from lissom.control.buffers import PRESENT, Binder, StepBuffers, memory_sizes
from lissom.control.forecast import Forecast
from lissom.control.limits import Bounds, Limiter, check_finite
from lissom.control.observations import ObservationWriter
from lissom.folder.manifest import Manifest
from lissom.rotations import Respeller

Actions = NDArray[np.float32]


class Planner:
    """Call `observe` for each episode, then `replan`. A failure in either commits nothing.

    Attributes:
        states: (batch, state_dim), as last observed.
        plans: (batch, steps, action_dim), from the tick of the last observation on.
    """

    def __init__(
        self,
        manifest: Manifest,
        bind: Binder,
        seeds: Sequence[int],
        limits: Limits | None,
        forecast: bool = True,
    ) -> None:
        spec, responses = manifest.spec, manifest.statistics.responses
        self._past, self._horizon = manifest.config.past, manifest.config.horizon
        self.buffers = buffers = StepBuffers(manifest, len(seeds))
        self._run = bind(buffers)
        self._writers = [ObservationWriter(manifest, buffers, i) for i in range(len(seeds))]
        self._limiter = Limiter(manifest, Bounds.of(manifest, limits)) if limits else None
        # Real-time chunking has its own answer to a delay.
        self._forecast = None
        if forecast and responses is not None and manifest.config.planning != "rtc":
            self._forecast = Forecast(spec, responses)
        self._spelling = Respeller(spec.state_rotations, spec.state_dim)
        self._switches = manifest.switches
        # The memory's last parts change only with a plan that is used.
        sizes = memory_sizes(manifest)
        self._watched = buffers.memory.shape[1] - sizes.get("left", 0) - sizes.get("ensemble", 0)
        self._ages = slice(self._watched - sizes.get("ages", 0), self._watched)
        self.states = buffers.state
        self.plans: Actions | None = None
        self.reset(seeds)

    def reset(self, seeds: Sequence[int]) -> None:
        """Begin new episodes. Each draws its noise from its own seed alone."""
        for array in (self.buffers.memory, self.buffers.plan, self.buffers.elapsed):
            array.fill(0)
        # The spawn key keeps this stream apart from that of a task with the same seed.
        self._noise = [
            (np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[1])), row)
            for seed, row in zip(seeds, self.buffers.noise, strict=True)
        ]
        self._draw_noise()
        self.plans = None
        self._lead = 0  # Ticks from the last observation to the moment that was planned for.

    def observe(self, episode: int, observation: Mapping[str, ArrayLike]) -> None:
        self._writers[episode].write(observation)

    def replan(
        self, ticks: int = 1, delay: int = 0, executed: Actions | None = None, cold: bool = False
    ) -> Actions:
        """New `plans`. Time is counted in actions executed, never by a clock.

        Args:
            ticks: Actions executed since the last observation.
            delay: Actions that will be executed before these plans arrive. They stay as
                they were, and the rest is planned for the state that they lead to.
            executed: The last action that the robot really got, if not the planned one.
            cold: Start from noise alone.
        """
        buffers, last, pending, lead = self.buffers, executed, None, 0
        if executed is not None and self._limiter:
            self._limiter.check_last_action(executed, self.states)
        if self.plans is not None:
            final = self.plans.shape[1] - 1
            last = self.plans[:, min(ticks - 1, final)] if last is None else last
            if delay:
                pending = self.plans[:, np.arange(ticks, ticks + delay).clip(max=final)]
                pending, lead = self._limited(pending, last), delay if self._forecast else 0
            shift = min(max(ticks + lead - self._lead, 1), self._horizon)
            buffers.elapsed[0] = self._horizon if cold else shift
            buffers.delay[0] = delay
            if self._switches:
                buffers.command[...] = pending[:, -1] if pending is not None and lead else last
        if self.plans is not None and (ticks > 1 or lead):
            self._run_ahead(ticks, pending if lead else None)
        else:
            self._run()
        plans = buffers.next_plan[:, self._past :]
        if pending is not None:
            plans = np.concatenate([pending, plans[:, delay - lead :]], axis=1)
        self.plans, self._lead = self._limited(plans, last), lead
        buffers.memory[...], buffers.plan[...] = buffers.next_memory, buffers.next_plan
        self._draw_noise()
        return self.plans

    def watch(self) -> Actions:
        """Move on by one tick with the same plans, and remember what was seen in it."""
        assert self.plans is not None
        buffers = self.buffers
        buffers.elapsed[0], buffers.command[...] = 1, self.plans[:, 0]
        self._run()
        check_finite(buffers.next_plan)
        buffers.memory[:, : self._watched] = buffers.next_memory[:, : self._watched]
        self.plans, self._lead = self.plans[:, 1:], self._lead - 1
        return self.plans

    def left_behind(self, ticks: int) -> Actions | None:
        """The last of that many actions, if the robot is now out of its reach."""
        if self.plans is None or self._limiter is None:
            return None
        last = self.plans[:, min(ticks, self.plans.shape[1]) - 1]
        return last if (self._limiter.origin(last, self.states) != last).any() else None

    def _run_ahead(self, ticks: int, pending: Actions | None) -> None:
        """Run the step on the forecast state, with a memory that is one tick older."""
        buffers, width = self.buffers, self.states.shape[1]
        state, memory = buffers.state.copy(), buffers.memory.copy()
        motion = (state - self._spelling.nearest(memory[:, :width], state)) / ticks
        lead = 0 if pending is None else pending.shape[1]
        try:
            if pending is not None and self._forecast:
                buffers.state[...], motion = self._forecast(state, motion, pending)
            buffers.memory[:, :width] = buffers.state - motion
            buffers.memory[:, self._ages] += (ticks - 1) * np.sign(memory[:, self._ages])
            buffers.outlook[...] = lead / ticks, (lead - 1) / ticks
            self._run()
        finally:
            buffers.state[...], buffers.memory[...], buffers.outlook[...] = state, memory, PRESENT
        buffers.next_memory[:, :width] = state

    def _limited(self, plans: Actions, last: Actions | None) -> Actions:
        if self._limiter is None:
            check_finite(plans)
            return plans.copy()
        if last is None:
            last = self._limiter.start(plans, self.states)
        return self._limiter.apply(plans, last)

    def _draw_noise(self) -> None:
        for generator, row in self._noise:
            generator.standard_normal(dtype=np.float32, out=row)
