"""TensorBoard event files."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary


class ScalarLog:
    """Writes on the caller's thread: `SummaryWriter`'s own dies on a full disk, and hangs."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        # An absolute path cannot be taken for a cloud storage address.
        path = folder.absolute() / f"events.out.tfevents.{time.time_ns()}"
        self._file = RecordWriter(str(path))
        self._write(Event(file_version="brain.Event:2"))
        # This tells TensorBoard to drop what an interrupted run logged from here on.
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=x) for tag, x in scalars.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def close(self) -> None:
        self._file.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._file.write(event.SerializeToString())
        self._file.flush()
