"""Ask for plans without waiting for them, and tell which action is due."""

import math
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Protocol

import numpy as np

from lissom.control.planner import Actions
from lissom.control.policy import Policy
from lissom.errors import RobotError
from lissom.guard.agents import Agent
from lissom.running.clock import LATE

_REMEMBERED = 16  # Replies that the delay is judged by.
_FIRST_REPLY = 60.0  # Seconds. A large model compiles on its first call.
_WARM_UP = 4


class Source(Protocol):
    """Answers requests in the order in which they were sent."""

    def reset(self, seed: int | None = None) -> None: ...

    def send(
        self, observation: Mapping[str, Any], steps: int, delay: int, last: Actions | None
    ) -> None: ...

    def receive(self, seconds: float) -> tuple[Actions, float | None] | None:
        """A plan and the seconds of work that it took, or None if it does not come in time."""


class Threaded:
    """A local policy, or any agent, as a `Source`."""

    def __init__(self, policy: Policy | Agent) -> None:
        self._policy, self._pool = policy, ThreadPoolExecutor(1, "policy")
        self._plans: deque[Future[tuple[Actions, float]]] = deque()

    def reset(self, seed: int | None = None) -> None:
        self._plans.clear()
        self._pool.submit(self._policy.reset, seed).result()

    def send(
        self, observation: Mapping[str, Any], steps: int, delay: int, last: Actions | None
    ) -> None:
        def plan() -> tuple[Actions, float]:
            began = time.monotonic()
            actions = self._policy.replan(
                observation, steps_executed=steps, delay=delay, last_action=last
            )
            return actions, time.monotonic() - began

        self._plans.append(self._pool.submit(plan))

    def receive(self, seconds: float) -> tuple[Actions, float] | None:
        return self._plans.popleft().result() if wait([self._plans[0]], seconds).done else None

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class Link:
    """Ticks count the actions executed, so a pause never skips part of a plan.

    A request goes out at every tick, however many are under way, unless the policy's
    own work takes longer than a tick.

    Attributes:
        delay: Ticks that a plan is expected to take.
        latencies: Seconds that each has taken.
    """

    def __init__(self, source: Source, period: float, horizon: int, timeout: float) -> None:
        self._source, self._period, self._horizon, self._timeout = source, period, horizon, timeout
        self._recent: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)
        self._asked: deque[tuple[int, float]] = deque()
        self._expected, self._stride, self.delay = _FIRST_REPLY, 1, 0
        self.latencies: list[float] = []

    def warm_up(self, observation: Mapping[str, Any]) -> None:
        """Spend the slow first calls and measure the rest, before anything moves."""
        self.begin(observation, 0)
        self._recent.clear()
        for tick in range(1, _WARM_UP):
            self._expected = _FIRST_REPLY
            self._send(observation, tick, 0, None)
            self.collect(math.inf)
        self.latencies.clear()
        if self._stride + self.delay > len(self._plan):
            raise RobotError(
                f"A plan takes {1000 * self._expected:.0f} ms to come, and would be used up "
                f"before the next: it lasts {1000 * len(self._plan) * self._period:.0f} ms. "
                "Lower --rate, or use a faster machine or network."
            )

    def begin(self, observation: Mapping[str, Any], seed: int) -> None:
        """Wait for an episode's first plan."""
        self._source.reset(seed)
        self._asked.clear()
        self._last_asked, self._expected = -1, _FIRST_REPLY
        self._send(observation, 0, 0, None)
        self.collect(math.inf)

    def ask(self, observation: Mapping[str, Any], tick: int, last: Actions) -> None:
        if tick - self._last_asked >= self._stride and len(self._asked) < self._horizon:
            self._send(observation, tick, min(self.delay, self._horizon - 1), last)

    def collect(self, until: float, through: float = math.inf) -> None:
        """Take the replies that come by then. Wait only for those asked for `through` a tick."""
        while self._asked:
            tick, sent = self._asked[0]
            overdue = sent + self._expected + self._timeout
            end = min(until, overdue) if tick <= through else 0
            reply = self._source.receive(max(end - time.monotonic(), 0))
            now = time.monotonic()
            if reply is None:
                if now >= overdue:
                    raise RobotError(f"A plan has not come in {now - sent:.2f} s.")
                if now >= end:
                    return
                continue
            self._asked.popleft()
            self._plan, self._planned = reply[0], tick
            self._learn(now - sent, reply[1])

    def due(self, tick: int) -> Actions:
        """What the newest plan has from this tick on, which may be nothing."""
        return self._plan[tick - self._planned :]

    def _send(
        self, observation: Mapping[str, Any], tick: int, delay: int, last: Actions | None
    ) -> None:
        self._asked.append((tick, time.monotonic()))
        self._source.send(observation, tick - self._last_asked, delay, last)
        self._last_asked = tick

    def _learn(self, latency: float, work: float | None) -> None:
        self.latencies.append(latency)
        self._recent.append((latency, latency if work is None else work))
        usual = np.sort(self._recent, axis=0)[3 * (len(self._recent) - 1) // 4].tolist()
        self._expected = usual[0]
        # A plan that comes early enough in a tick is executed in that tick.
        self.delay = math.ceil(usual[0] / self._period - LATE)
        self._stride = max(math.ceil(usual[1] / self._period), 1)
