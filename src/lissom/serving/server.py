"""Serve a policy. Each connection has a thread and a plan of its own."""

import hmac
import logging
import os
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from time import monotonic
from typing import Any, Protocol, Self, Unpack

from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from lissom.config import Limits, Replanning
from lissom.control.backends import Runtime, open_step
from lissom.control.key_mapping import list_mapped_inputs
from lissom.deployment import ServerConfig, ServerOptions
from lissom.errors import ConfigError, LissomError
from lissom.folder.files import PolicyFiles
from lissom.guard.guard import Guard
from lissom.guard.settings import GuardConfig
from lissom.serving import wire
from lissom.serving.listener import Listener
from lissom.serving.proxy import ProxySession
from lissom.serving.session import Session, describe
from lissom.serving.sockets import Socket
from lissom.spec import TASK, Spec

_PATIENCE = 5.0  # Seconds for a client to shake hands, or to read a reply.
_SILENCE = 20.0  # Seconds of it before a ping. After twice as many more, the client is dropped.
_LONGEST_ERROR = 2000

logger = logging.getLogger(__name__)


class Conversation(Protocol):
    """One client's."""

    greeting: dict[str, Any]

    def answer(self, request: dict[Any, Any]) -> dict[str, Any]: ...

    def close(self) -> None: ...


class Server:
    """Serves in the background until it is closed.

    Attributes:
        url: Where clients connect.
    """

    def __init__(
        self, sessions: Callable[[], Conversation], config: ServerConfig, api_key: str | None
    ) -> None:
        self._sessions, self._config = sessions, config
        self._authorization = wire.authorization(api_key)
        sessions().close()  # Bad limits, a bad step or a bad agent fail before the first client.
        self._places = threading.Semaphore(config.max_connections)
        self._listener = Listener(config, bool(self._authorization), self._handle)
        host, port = self._listener.socket.getsockname()[:2]
        self.url = f"ws://[{host}]:{port}" if ":" in host else f"ws://{host}:{port}"
        self._thread = threading.Thread(
            target=self._listener.serve_forever, args=[0.05], daemon=True
        )
        self._thread.start()

    def wait(self) -> None:
        """Block until another thread closes the server, or Ctrl-C."""
        self._thread.join()

    def close(self) -> None:
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handle(self, sock: socket.socket) -> None:
        protocol = ServerProtocol(max_size=round(self._config.max_message_mb * 2**20))
        connection, code = Socket(sock, protocol, _PATIENCE), CloseCode.NORMAL_CLOSURE
        with suppress(OSError), ExitStack() as stack:
            request = connection.event(monotonic() + _PATIENCE)
            if isinstance(request, Request):
                protocol.send_response(self._respond(protocol, request, stack))
                connection.flush()
            reason = protocol.state is State.OPEN and self._converse(connection, protocol, stack)
            if reason and protocol.state is State.OPEN:
                code = CloseCode.INTERNAL_ERROR  # As openpi does, after the reason as text.
                protocol.send_text(reason[:_LONGEST_ERROR].encode(errors="replace"))
        connection.close(code, seconds=1)

    def _respond(self, protocol: ServerProtocol, request: Request, stack: ExitStack) -> Response:
        if request.path == "/healthz":
            return protocol.reject(HTTPStatus.OK, "OK\n")
        if "Origin" in request.headers:  # Any web page can reach a loopback port.
            return protocol.reject(HTTPStatus.FORBIDDEN, "Browsers may not connect.\n")
        given = ascii(request.headers.get_all("Authorization"))
        if self._authorization and not hmac.compare_digest(given, ascii([self._authorization])):
            return protocol.reject(HTTPStatus.UNAUTHORIZED, "The API key is missing or wrong.\n")
        if not self._places.acquire(timeout=0.1):  # One that has just left may still count.
            full = f"The server is at its limit of {self._config.max_connections} connections.\n"
            return protocol.reject(HTTPStatus.SERVICE_UNAVAILABLE, full)
        stack.callback(self._places.release)
        return protocol.accept(request)

    def _converse(
        self, connection: Socket, protocol: ServerProtocol, stack: ExitStack
    ) -> str | None:
        """Answer until the client leaves. Return the reason if it is to be sent away."""
        try:
            session = stack.enter_context(closing(self._sessions()))
            connection.send(wire.pack(session.greeting))
            while True:
                message = connection.receive(_SILENCE)
                if isinstance(message, bytes):
                    connection.send(wire.pack(session.answer(wire.unpack(message))))
                elif message is not None:
                    return "A request must be a binary frame of msgpack, not text."
                elif monotonic() - connection.heard > 2.5 * _SILENCE:
                    return None
                else:
                    protocol.send_ping(b"")
                    connection.flush()
        except OSError:
            return None
        except LissomError as error:
            return str(error)
        except Exception:
            logger.exception("A request failed.")
            return "The request failed. The server's log says why."


def serve(
    folder: str | os.PathLike[str] | Guard,
    *,
    agent: str | None = None,
    api_key: str | None = None,
    keys: Mapping[str, str] | None = None,
    limits: Limits | None = Limits(),
    **options: Unpack[ServerOptions],
) -> Server:
    """Start serving a policy folder. Close the server, or use it in a `with` block.

    Args:
        folder: With an `agent`, a calibrated one or a guard.
        agent: The address of another server, whose chunks are guarded and passed on.
        api_key: What clients must send; by default, LISSOM_API_KEY.
        keys: The clients' key for an input. Several are joined by `+`.
        options: Fields of `ServerConfig`.
    """
    config = ServerConfig.parse(options)
    runtime = Runtime.parse(
        config.model_dump(include={"seed", "threads", "device"}) | {"limits": limits}
    )
    keys = GuardConfig.parse({"keys": keys or {}}).keys
    if agent is not None:
        if config.chunk:
            raise ConfigError("A guard needs no --chunk: it judges each chunk on its own.")
        if config.device == "cuda":
            raise ConfigError("A guard runs on the CPU, so leave out --device.")
        guard = folder
        if not isinstance(guard, Guard):
            guard = Guard.load(guard, threads=config.threads, seed=config.seed, limits=limits)
        guard = guard.fork(keys=guard.config.keys | keys)
        _check_keys(guard.config.keys, guard.spec)
        return Server(partial(ProxySession, guard, agent), config, api_key)
    if isinstance(folder, Guard):
        raise ConfigError("A guard is served in front of an `agent`: give its address.")
    files = PolicyFiles.read(Path(folder))
    Replanning(chunk=config.chunk or 1).check(files.manifest.config)
    _check_keys(keys, files.manifest.spec)
    bind, _ = open_step(files, runtime)
    sessions = partial(Session, files, bind, runtime, config.chunk, keys, describe(files))
    return Server(sessions, config, api_key)


def _check_keys(keys: Mapping[str, str], spec: Spec) -> None:
    if unknown := list_mapped_inputs(keys) - {*spec.shapes, TASK}:
        raise ConfigError(f"--keys names {sorted(unknown)}; the inputs are {list(spec.shapes)}.")
