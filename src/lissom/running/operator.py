"""The person at the robot, who starts each episode and says how it went."""

import os
import queue
import threading

from lissom.progress import say

_MARKS = {"s": True, "success": True, "f": False, "failure": False, "-": None}


class Operator:
    """This one starts every episode at once and marks none. Subclass it."""

    def confirm(self, what: str) -> None:
        """Return when the arm may do this."""

    def wants_to_end(self) -> bool:
        """Asked at every tick, so it must not block."""
        return False

    def mark(self) -> bool | None:
        """Whether the episode succeeded. The arm is at rest."""
        return None


class Keyboard(Operator):
    """Lines typed in the terminal."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)

    def confirm(self, what: str) -> None:
        if self._reader.ident is None:  # Until now, a robot's own prompts may need the keys.
            self._reader.start()
        say(f"Press Enter to {what}.")
        while not self._lines.empty():  # An Enter too many must not set the arm off.
            self._next()
        self._next()

    def wants_to_end(self) -> bool:
        return not self._lines.empty()

    def mark(self) -> bool | None:
        line = self._next() if self.wants_to_end() else ""
        while line not in _MARKS:
            say("Type s for a success, f for a failure or - for neither, then Enter.")
            line = self._next()
        return _MARKS[line]

    def _next(self) -> str:
        if (line := self._lines.get()) is None:
            raise KeyboardInterrupt
        return line

    def _read(self) -> None:
        while typed := os.read(0, 1024):
            self._lines.put(typed.decode(errors="replace").strip().lower())
        self._lines.put(None)
