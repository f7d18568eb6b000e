"""The websockets library's protocol, driven from the caller's own thread.

The library's own connections pass each message between threads, which takes longer than a
step does, and they give a send no deadline.
"""

import math
import socket
import ssl
from collections import deque
from contextlib import suppress
from time import monotonic

from websockets.frames import Frame, Opcode
from websockets.protocol import Event, Protocol, State


class Socket:
    """Every call raises `OSError` once the connection has ended.

    Args:
        patience: Seconds that a send may wait for the peer to read.
    """

    def __init__(self, sock: socket.socket, protocol: Protocol, patience: float) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._sock, self._protocol, self._patience = sock, protocol, patience
        self._buffer = memoryview(bytearray(2**18))
        self._events: deque[Event] = deque()
        self._parts, self._is_text, self._ended = bytearray(), False, False
        self.heard = monotonic()
        """When a frame of any kind last came."""

    def send(self, data: bytes) -> None:
        if self._ended:
            raise self._closed()
        self._protocol.send_binary(data)
        self.flush()

    def receive(self, seconds: float) -> bytes | str | None:
        """The next message, or None if it is not whole in time."""
        end = monotonic() + seconds
        while isinstance(frame := self.event(end), Frame):
            if frame.opcode is Opcode.BINARY and frame.fin:
                return bytes(frame.data)
            if frame.opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT):
                self._is_text |= frame.opcode is Opcode.TEXT
                self._parts += frame.data
                if frame.fin:
                    whole, is_text = self._parts, self._is_text
                    self._parts, self._is_text = bytearray(), False
                    return whole.decode(errors="replace") if is_text else bytes(whole)
        return None

    def event(self, end: float) -> Event | None:
        """The handshake or a frame, if one comes by that time. Pings are answered here."""
        left = math.inf
        while not self._events:
            if self._ended:
                raise self._closed()
            if left <= 0:
                return None
            self._sock.settimeout(max(left := end - monotonic(), 0))
            try:
                size = self._sock.recv_into(self._buffer)
            except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
                return None
            if size:
                self._protocol.receive_data(self._buffer[:size])  # type: ignore[arg-type]
            else:
                self._protocol.receive_eof()
            self._events += self._protocol.events_received()
            self._ended = not size or self._protocol.close_sent is not None
            self.flush()
        self.heard = monotonic()
        return self._events.popleft()

    def flush(self) -> None:
        for data in self._protocol.data_to_send():
            if data:
                self._sock.settimeout(self._patience)
                self._sock.sendall(data)
            else:
                self._ended = True

    def close(self, code: int = 1000, seconds: float = 0) -> None:
        """Wait that long for the peer to close too. Otherwise it may lose the last words."""
        self._patience, end = seconds, monotonic() + seconds
        with self._sock, suppress(OSError):
            if not self._ended and self._protocol.state is State.OPEN:
                self._protocol.send_close(code)
            self._ended = True
            self._events.clear()
            self.flush()
            self._sock.shutdown(socket.SHUT_WR)
            while (left := end - monotonic()) > 0:
                self._sock.settimeout(left)
                if not self._sock.recv_into(self._buffer):
                    break

    def _closed(self) -> ConnectionError:
        said = self._protocol.close_rcvd or self._protocol.close_sent
        return ConnectionError(f"the connection was closed{f' with {said}' if said else ''}")
