"""Accept TCP connections, up to a limit, and give each a thread."""

import ipaddress
import os
import socket
import socketserver
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lissom.deployment import ServerConfig
from lissom.errors import ConfigError, ServerError
from lissom.serving.wire import API_KEY

_SPARE = 64  # For health checks, and for telling clients why they are refused.


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = os.name == "posix"  # On Windows it would let two servers share a port.
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, config: ServerConfig, keyed: bool, handle: Callable[[socket.socket], None]
    ) -> None:
        self._handle, self._most = handle, config.max_connections + _SPARE
        self._open: set[socket.socket] = set()
        try:
            found = socket.getaddrinfo(
                config.host or "0.0.0.0", config.port, type=socket.SOCK_STREAM
            )
            self.address_family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 first.
            if not keyed and not ipaddress.ip_address(address[0]).is_loopback:
                raise ConfigError(
                    f"Other machines can reach {address[0]}, so set an API key in {API_KEY}."
                )
            super().__init__(address, socketserver.BaseRequestHandler)  # type: ignore[arg-type]
        except (OSError, UnicodeError) as error:
            raise ServerError(
                f"Cannot listen on {config.host}, port {config.port}: {error}."
            ) from None

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._open.add(request)
        return len(self._open) <= self._most

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._handle(request)

    def close_request(self, request: Any) -> None:
        self._open.discard(request)
        request.close()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for sock in self._open.copy():
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
