"""Timeouts for calls into a robot's driver, and sections that Ctrl-C must not interrupt."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self, TypeVar

from lissom.errors import RobotError

Result = TypeVar("Result")

POLL_INTERVAL_S = 0.02
_INTERRUPT_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class CallTimeoutError(RobotError):
    """A method of the robot did not return in time, and may still be running."""

    def __init__(self, method_name: str, timeout_s: float) -> None:
        super().__init__(f"The robot's {method_name}() did not return within {timeout_s:g} s.")


class _DeadlineExpired(BaseException):
    """Not an `Exception`, so that a driver's retry loop does not swallow it."""


def call_in_thread(function: Callable[[], Result], method_name: str, timeout_s: float) -> Result:
    """Call `function` in a daemon thread, which is abandoned after `timeout_s`."""
    future: Future[Result] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, name=method_name, daemon=True).start()
    if not wait([future], timeout_s).done:
        raise CallTimeoutError(method_name, timeout_s)
    return future.result()


class CallWatchdog:
    """Calls functions with a timeout. Use it in a `with` block, from one thread.

    On the main thread a call stays on that thread, since a simulator's OpenGL context is bound
    to it, and is interrupted with SIGURG. Python handles signals on no other thread, so
    elsewhere this is `call_in_thread`.
    """

    def __init__(self) -> None:
        self._deadline = math.inf
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        if _is_main_thread() and hasattr(signal, "SIGURG"):
            self._previous_handler = signal.signal(signal.SIGURG, self._raise_if_expired)
            self._thread = threading.Thread(
                target=self._poll_deadline, args=[threading.get_ident()], daemon=True
            )
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()
            signal.signal(signal.SIGURG, self._previous_handler or signal.SIG_DFL)

    def call(self, function: Callable[[], Result], method_name: str, timeout_s: float) -> Result:
        """Return `function()`, or raise a `CallTimeoutError` that names `method_name`."""
        if self._thread is None:
            return call_in_thread(function, method_name, timeout_s)
        try:
            try:
                self._deadline = time.monotonic() + timeout_s
                return function()
            finally:
                self._deadline = math.inf
        except _DeadlineExpired:
            raise CallTimeoutError(method_name, timeout_s) from None

    def _poll_deadline(self, thread_id: int) -> None:
        while not self._closed.wait(POLL_INTERVAL_S):
            if time.monotonic() > self._deadline:
                signal.pthread_kill(thread_id, signal.SIGURG)

    def _raise_if_expired(self, signal_number: int, frame: FrameType | None) -> None:
        if time.monotonic() > self._deadline:
            self._deadline = math.inf
            raise _DeadlineExpired


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Postpone the Python handlers of SIGINT, SIGTERM and SIGHUP until the block has ended."""
    handlers: dict[int, Any] = {}
    pending: list[int] = []
    try:
        for number in _INTERRUPT_SIGNALS if _is_main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                handlers[number] = handler
                signal.signal(number, lambda received, _: pending.append(received))
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
    for signal_number in pending:
        handlers[signal_number](signal_number, None)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
