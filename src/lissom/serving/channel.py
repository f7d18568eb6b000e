"""A client's connection, on which nothing waits past its deadline."""

import socket
import ssl
from time import monotonic
from typing import Any, NoReturn

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidURI
from websockets.http11 import Response
from websockets.uri import parse_uri

from lissom.errors import ConfigError, ObservationError, ServerError
from lissom.serving import wire
from lissom.serving.sockets import Socket

_LONGEST_REPLY = 2**24


class ConnectionLost(ServerError):
    """The connection has ended, and another may succeed."""


class Channel:
    """Any failure closes it. `metadata` is what the server said first."""

    def __init__(self, url: str, authorization: str | None, seconds: float, sending: float) -> None:
        """Connect within `seconds`. Later, a send may block for `sending` seconds."""
        try:
            uri, end = parse_uri(url), monotonic() + seconds
        except (InvalidURI, ValueError):
            raise ConfigError("A server's address looks like ws://127.0.0.1:8000.") from None
        self._name, self.closed = f"The server at {uri.host}, port {uri.port},", False
        try:
            sock = socket.create_connection((uri.host, uri.port), max(seconds, 1e-3))
            if uri.secure:
                sock = ssl.create_default_context().wrap_socket(sock, server_hostname=uri.host)
        except OSError as error:
            raise ConnectionLost(f"{self._name} cannot be reached: {error}.") from None
        protocol = ClientProtocol(uri, max_size=_LONGEST_REPLY)
        self._socket, request = Socket(sock, protocol, sending), protocol.connect()
        if authorization:
            request.headers["Authorization"] = authorization
        try:
            protocol.send_request(request)
            self._socket.flush()
            response = self._socket.event(end)
            if not isinstance(response, Response):
                raise ServerError(f"{self._name} did not answer in time.")
            if protocol.handshake_exc:
                reason = response.body.decode(errors="replace").strip() or protocol.handshake_exc
                raise ServerError(
                    f"{self._name} refused with {response.status_code}: {reason!s:.200}"
                )
        except BaseException as error:
            self._fail(error)
        self.metadata = self.expect(end - monotonic())

    def send(self, message: dict[str, Any]) -> None:
        try:
            data = wire.pack(message)
        except (TypeError, ValueError, OverflowError) as error:
            raise ObservationError(f"The observation cannot be packed: {error}.") from None
        try:
            self._socket.send(data)
        except BaseException as error:
            self._fail(error)

    def receive(self, seconds: float) -> dict[Any, Any] | None:
        """The next message, or None if there is none in time."""
        try:
            data = self._socket.receive(seconds)
            if isinstance(data, str):  # openpi's is a traceback, which ends with the cause.
                raise ServerError(f"{self._name} says: {data.strip()[-2000:]}")
            return None if data is None else wire.unpack(data)
        except BaseException as error:  # After Ctrl-C too, a reply may still be on its way.
            self._fail(error)

    def expect(self, seconds: float) -> dict[Any, Any]:
        """The next message. If it is late the connection ends, so that it is never used."""
        if (message := self.receive(seconds)) is None:
            self._fail(ServerError(f"{self._name} did not answer in time."))
        return message

    def close(self) -> None:
        self.closed = True
        self._socket.close()

    def _fail(self, error: BaseException) -> NoReturn:
        self.close()
        if isinstance(error, OSError):
            raise ConnectionLost(f"{self._name} is gone: {error}.") from None
        raise error
