"""A policy that runs on a server, Lissom's or openpi's."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import NonNegativeInt, PositiveFloat

from lissom.config import Limits
from lissom.control.buffers import StepBuffers
from lissom.control.limits import Bounds, Limiter
from lissom.control.names import by_name, short_name
from lissom.control.observations import ObservationWriter
from lissom.control.timing import check_timing
from lissom.errors import ConfigError, ObservationError, ServerError
from lissom.folder.files import PolicyFiles
from lissom.folder.manifest import Manifest
from lissom.records import Record
from lissom.serving import wire
from lissom.serving.channel import Channel, ConnectionLost
from lissom.serving.requests import encode_request
from lissom.spec import TASK, Spec

Actions = NDArray[np.float32]

CONNECTING = 5.0  # Seconds for the first connection.
_RETRY = 0.05


class _Options(Record, frozen=True):
    deadline: PositiveFloat = 1.0
    seed: NonNegativeInt | None = None
    limits: Limits | None = None
    keys: dict[str, str] = {}  # noqa: RUF012


class RemotePolicy:
    """`act`, `replan`, `reset` and `plan` are those of a local policy.

    Attributes:
        metadata: What the server said first.
        manifest: The served policy's, or that of `like`. None if there is neither.
        views: A training frame from each camera, if known.
        plan: The last plan, starting with the last action.
    """

    def __init__(
        self, url: str, authorization: str | None, like: PolicyFiles | None, options: _Options
    ) -> None:
        self._url, self._authorization, self._options = url, authorization, options
        self._channel = Channel(url, authorization, CONNECTING, options.deadline)
        self.metadata = self._channel.metadata
        self._own = self.metadata.get("lissom")
        self._limiter: Limiter | None = None
        self._names: set[str] = set()
        self._unanswered = 0
        try:
            self._learn(like)
        except BaseException:
            self.close()
            raise
        self.reset()

    def _learn(self, like: PolicyFiles | None) -> None:
        self.manifest = like.manifest if like else None
        self.views = like.views if like else ()
        if self._own:
            self.manifest = Manifest.from_json(self._own["manifest"], "The server's policy")
            self.views = tuple(self._own["views"])
        if self.manifest:
            self._buffers = StepBuffers(self.manifest, 1)
            self._writer = ObservationWriter(self.manifest, self._buffers, 0)
            self._names = set(self.spec.shapes)
            self._checked: dict[str, Any] = self.spec.split(self._buffers.state[0])
            sensed = self._buffers.frames + self._buffers.points
            for sensor, frames in zip(self.spec.sensors, sensed, strict=True):
                self._checked[sensor.name] = frames[0]
        self.limits = self._options.limits or (Limits() if like and not self._own else None)
        if self.limits:
            self._limiter = Limiter(self.known(), Bounds.of(self.known(), self.limits))

    def known(self) -> Manifest:
        if self.manifest is None:
            raise ConfigError(
                "This server is not Lissom's, so its inputs, rate and limits are unknown. "
                "Give a policy folder trained on the same demonstrations, with --like."
            )
        return self.manifest

    @property
    def spec(self) -> Spec:
        return self.known().spec

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. The server hears of it with the next observation."""
        seed = self._options.seed if seed is None else _Options.parse({"seed": seed}).seed
        self._fresh = {wire.RESET: True} | ({} if seed is None else {wire.SEED: seed})
        self.plan: Actions | None = None
        if self._unanswered:
            self.close()

    def act(self, observation: Mapping[str, ArrayLike]) -> Actions:
        """The action for this tick.

        Raises:
            ObservationError: As a local policy does, before anything is sent.
            ServerError: There is no answer by the deadline. The next call reconnects.
        """
        return self.replan(observation)[0].copy()

    def replan(
        self,
        observation: Mapping[str, ArrayLike],
        *,
        steps_executed: int = 1,
        delay: int = 0,
        last_action: ArrayLike | None = None,
    ) -> Actions:
        end, pause = time.monotonic() + self._options.deadline, 0.0
        request = self._request(observation, steps_executed, delay, last_action)
        if last_action is None and self.plan is not None:
            last_action = self.plan[min(steps_executed, len(self.plan)) - 1]
        if self._unanswered:  # Those replies are not to this observation.
            self.close()
        while True:
            try:
                if self._channel.closed:
                    self._reconnect(end - time.monotonic())
                    # The server has lost its plan, and must not leap from the last action.
                    request = self._request(observation, steps_executed, delay, last_action)
                self._channel.send(request)
                plan = self._actions(self._channel.expect(end - time.monotonic()))
                break
            except ConnectionLost:
                if time.monotonic() + 2 * _RETRY > end:
                    raise
                time.sleep(pause)
                pause = _RETRY
        if self._limiter:
            if last_action is None:
                last_action = self._limiter.start(plan[None], self._buffers.state)[0]
            last = np.array([last_action], np.float32)
            plan = self._limiter.apply(plan[None], last)[0]
        self._fresh, self.plan = {}, plan
        return plan.copy()

    def send(
        self, observation: Mapping[str, ArrayLike], steps: int, delay: int, last: Actions | None
    ) -> None:
        """Ask without waiting, so that several requests can be under way."""
        if self._fresh:
            try:
                self._channel.receive(0)  # The server may have dropped it for being idle.
            except ConnectionLost:
                self._reconnect(CONNECTING)
        self._channel.send(self._request(observation, steps, delay, last))
        self._fresh, self._unanswered = {}, self._unanswered + 1

    def receive(self, seconds: float) -> tuple[Actions, float | None] | None:
        """The oldest request's plan and the server's seconds of work, if it comes in time."""
        if (reply := self._channel.receive(seconds)) is None:
            return None
        self._unanswered -= 1
        timing = reply.get("server_timing")
        worked = timing.get("infer_ms") if isinstance(timing, dict) else None
        return self._actions(reply), worked / 1000 if isinstance(worked, float) else None

    def close(self) -> None:
        self._channel.close()
        self._unanswered = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reconnect(self, seconds: float) -> None:
        channel = Channel(self._url, self._authorization, seconds, self._options.deadline)
        own = channel.metadata.get("lissom")
        if (own and own["manifest"]) != (self._own and self._own["manifest"]):
            channel.close()
            raise ServerError("The server now has another policy. Connect to it anew.")
        self._channel, self._unanswered = channel, 0

    def _request(
        self, observation: Mapping[str, Any], steps: int, delay: int, last: ArrayLike | None
    ) -> dict[str, Any]:
        if not isinstance(observation, dict | Mapping):
            raise ObservationError(f"An observation is a dict; got {type(observation).__name__}.")
        if self.manifest:
            executed = check_timing(self.manifest, steps, delay, last)
            named = by_name(observation, self._names)
            self._writer.write(named)
            if executed is not None and self._limiter:
                self._limiter.check_last_action(executed, self._buffers.state)
            if self._own:  # Frames go at the policy's size, and nothing that it ignores goes.
                request = self._checked | self._fresh | {wire.STEPS_EXECUTED: steps}
                request |= {TASK: named[TASK]} if TASK in self._names else {}
                request |= {wire.DELAY: delay} if delay else {}
                return request | ({} if executed is None else {wire.LAST_ACTION: executed[0]})
            short_names = set(map(short_name, self._names))  # Send each input only once.
            observation = {
                key: value
                for key, value in named.items()
                if key in self._names or short_name(key) not in short_names
            }
        return encode_request(observation, self._names, self._options.keys)

    def _actions(self, reply: dict[Any, Any]) -> Actions:
        actions = reply.get("actions")
        width = self.manifest.spec.action_dim if self.manifest else None
        if not (isinstance(actions, np.ndarray) and actions.dtype.kind in "fiu"):
            raise ServerError("The server's reply has no array of `actions`.")
        plan = np.array(actions, np.float32, ndmin=2)
        if plan.ndim != 2 or not plan.size or width not in (None, plan.shape[1]):
            expected = f"(steps, {width or 'dim'})"
            raise ServerError(f"The server's actions have shape {actions.shape}, not {expected}.")
        if not np.isfinite(plan).all():
            raise ServerError("The server's actions are not finite.")
        return plan


def is_address(text: str) -> bool:
    return text.startswith(("ws://", "wss://"))


def connect(
    url: str,
    *,
    api_key: str | None = None,
    deadline: float = _Options().deadline,
    seed: int | None = None,
    like: str | os.PathLike[str] | None = None,
    keys: Mapping[str, str] | None = None,
    limits: Limits | None = None,
) -> RemotePolicy:
    """Open a policy on a server.

    Args:
        url: Such as `ws://127.0.0.1:8000`.
        api_key: By default, LISSOM_API_KEY.
        deadline: Seconds that `act` may take, reconnecting included.
        seed: Seed of the noise; by default, the server's.
        like: For a server that is not Lissom's, a policy folder trained on the same
            demonstrations. It gives the inputs, the rate and the limits.
        keys: For such a server, its own key for each input. Several are joined by `+`.
        limits: Limits to apply here. Lissom's server has applied its own already.
    """
    options = _Options.parse(
        {"deadline": deadline, "seed": seed, "limits": limits, "keys": keys or {}}
    )
    files = PolicyFiles.read(Path(like)) if like else None
    return RemotePolicy(url, wire.authorization(api_key), files, options)
