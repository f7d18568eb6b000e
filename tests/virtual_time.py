"""A virtual clock under which `lissom.run` is deterministic, and waits for no real time."""

import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

_PATCHED_MODULES = ("clock", "link", "loop", "sensors", "servo")


class VirtualTime:
    """Stands in for the `time` module. It advances only while every thread of a run sleeps.

    The thread that is due first then runs alone, so computation takes no virtual time.
    """

    def __init__(self):
        self._now_ns, self._main = 0, threading.current_thread()
        self._wake_times_ns, self._condition = {}, threading.Condition()

    def monotonic(self):
        return self._now_ns / 1e9

    def sleep(self, duration_s):
        thread = threading.current_thread()
        with self._condition:
            self._wake_times_ns[thread] = self._now_ns + round(duration_s * 1e9)
            try:
                self._condition.notify_all()
                while not self._is_due(thread):
                    self._condition.wait(0.002)  # A thread that ends sends no notification.
                self._now_ns = self._wake_times_ns[thread]
            finally:
                del self._wake_times_ns[thread]

    def _is_due(self, thread):
        threads = {other.name: other for other in threading.enumerate()}
        # The supervisor only waits for as long as the servo thread lives.
        servo = threads.get("servo") or threads.get("servo supervisor") or self._main
        if not {self._main, servo} <= self._wake_times_ns.keys():
            return False
        return thread is min(self._wake_times_ns, key=lambda t: (self._wake_times_ns[t], t.name))


@contextmanager
def use_virtual_time():
    """Make the control loop, the servo loop and `Reading.time` use a new `VirtualTime`."""
    clock = VirtualTime()
    with ExitStack() as stack:
        for name in _PATCHED_MODULES:
            stack.enter_context(patch(f"lissom.running.{name}.time", clock))
        stack.enter_context(patch("lissom.robots.robot.monotonic", clock.monotonic))
        yield clock
