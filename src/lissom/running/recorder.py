"""Add a robot's episodes to a LeRobot dataset, under the names that the policy knows."""

import json
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.clouds import sample_cloud
from lissom.data.encoding import EncodedEpisode, VideoEncoder
from lissom.data.lerobot_writer import LeRobotWriter
from lissom.errors import FolderError
from lissom.folder.atomic import writing
from lissom.folder.claim import locked
from lissom.spec import TASK, Spec, split


class Recorder:
    """Videos are encoded as the frames come, in a thread of their own."""

    def __init__(
        self, root: Path, spec: Spec, fps: float, robot: str, observation: Mapping[str, Any]
    ) -> None:
        """Refuse a folder that episodes with observations like this one cannot be added to."""
        self._root, self._spec, self._fps = root, spec, fps
        self._shapes = {k: np.shape(value) for k, value in observation.items() if k != TASK}
        self._shapes |= {cloud.name: cloud.layout[0] for cloud in spec.clouds}
        shapes = self._shapes | {feature.name: feature.sliced_shape for feature in spec.actions}
        features = (*spec.inputs, *spec.actions)
        self._names = {f.name: f.names for f in features if shapes[f.name] == (len(f.names),)}
        self._origin = f"run at {fps:g} Hz: {json.dumps([shapes, self._names])}"
        with writing(root):
            self._open(robot)  # Before the lock, which would leave a file in a stranger's folder.
            with ExitStack() as stack:
                stack.enter_context(locked(root))
                self._writer, self._stack = self._open(robot), stack.pop_all()
        self._pool = ThreadPoolExecutor(1, "recorder")
        self.saved_count = 0
        self._begin()

    def add(self, observation: Mapping[str, Any], action: NDArray[np.float32]) -> None:
        frame = {name: np.array(observation[name]) for name in self._shapes}
        for cloud in self._spec.clouds:  # A dataset's frames all have one shape.
            frame[cloud.name] = sample_cloud(cloud, frame[cloud.name])
        for name, encoder in self._encoders.items():
            self._work.append(self._pool.submit(encoder.add, frame.pop(name)))
        self._frames.append(frame | split(self._spec.actions, action.copy()))

    def save(self, task: str, success: bool | None, **notes: object) -> None:
        """Write the episode, if it has a frame. `next.success` marks the last of a success."""
        frames, encoders, work = self._frames, self._encoders, self._work
        self._begin()
        if not frames:
            return
        for job in work:
            job.result()
        arrays = {name: np.array([f[name] for f in frames], np.float32) for name in frames[0]}
        arrays["next.success"] = (np.arange(len(frames)) == len(frames) - 1) & bool(success)
        episode = EncodedEpisode.join(arrays, encoders, task, self._names)
        mark = {True: "success", False: "failure", None: "unmarked"}[success]
        with writing(self._root):
            self._writer.add(episode, origin=self._origin, outcome=mark, **notes)
        self.saved_count += 1

    def close(self) -> None:
        with self._stack:
            self._pool.shutdown()

    def _open(self, robot: str) -> LeRobotWriter:
        writer = LeRobotWriter(self._root, self._fps, robot)
        if not (writer.rows[0].get("origin") == self._origin if writer.rows else writer.is_new()):
            raise FolderError(
                f"{self._root} is not empty, and is not a recording with these inputs, actions "
                "and rate. Choose another --record."
            )
        return writer

    def _begin(self) -> None:
        self._frames: list[dict[str, NDArray[Any]]] = []
        self._work: list[Future[None]] = []
        self._encoders = {
            c.name: VideoEncoder(self._shapes[c.name][:2], self._fps) for c in self._spec.cameras
        }
