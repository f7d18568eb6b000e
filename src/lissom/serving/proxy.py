"""One client's connection through a guard, to an agent's own server."""

from typing import Any

from lissom.errors import ServerError
from lissom.guard.agents import PATIENCE, agent_key, guard_for
from lissom.guard.guard import Guard
from lissom.serving import wire
from lissom.serving.channel import Channel, ConnectionLost
from lissom.serving.client import CONNECTING
from lissom.serving.requests import decode_request


class ProxySession:
    """Requests and replies pass as they are, apart from the actions and a `guard` entry."""

    def __init__(self, guard: Guard, url: str) -> None:
        self._url, self._authorization = url, wire.authorization(agent_key())
        self._keys = guard.config.keys
        self._channel = self._connect()
        self.greeting = self._channel.metadata
        try:
            self._guard = guard_for(self.greeting, guard.fork(keys={}))
        except BaseException:
            self.close()
            raise

    def answer(self, request: dict[Any, Any]) -> dict[str, Any]:
        observation = decode_request(request, self._guard.spec, self._keys)
        try:
            reply = self._ask(request)
        except ConnectionLost:  # openpi's server drops a connection that has been idle.
            self._channel = self._connect()
            if wire.pack(self._channel.metadata) != wire.pack(self.greeting):
                raise ServerError("The agent's server now has another policy.") from None
            reply = self._ask(request)
        if "actions" not in reply:
            raise ServerError("The agent's reply has no `actions`.")
        verdict = self._guard(observation, reply["actions"])
        # openpi's client slices every array of a reply, so these are plain numbers.
        said = {"p_value": verdict.p_value, "edited": verdict.edited}
        return reply | {"actions": verdict.actions, "guard": said}

    def close(self) -> None:
        self._channel.close()

    def _connect(self) -> Channel:
        return Channel(self._url, self._authorization, CONNECTING, PATIENCE)

    def _ask(self, request: dict[Any, Any]) -> dict[Any, Any]:
        self._channel.send(request)
        return self._channel.expect(PATIENCE)
