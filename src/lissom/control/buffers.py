"""The inputs and outputs of the control step, as arrays that a back end is bound to."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.folder.files import PolicyFiles
from lissom.folder.manifest import Manifest

PRESENT = (0, -1)
"""The outlook of a plan for now, one tick after the last."""
SHARED = ("elapsed", "outlook", "delay")


class StepBuffers:
    """They are written in place. Each has the batch first, apart from the `SHARED` ones.

    Attributes:
        state: In the dataset's units.
        memory: `next_memory` of the tick before.
        plan: The last plan, with its past actions, in the dataset's units.
        elapsed: Ticks since that plan, from 0 to the horizon. At 0, which begins an
            episode, `memory`, `plan` and `command` are ignored and may be zeros. At the
            horizon the plan is used up, and the start is cold.
        noise: Standard normal, shaped like `plan`.
        frames: For each camera, uint8 RGB at the size that its spec gives.
        points: For each cloud, its sampled points.
        observed: The state when those were seen, which `state` may be a forecast from.
            An input only with clouds.
        task: The task's place in the spec. An input only where there are several.
        command: The action executed a tick ago. An input only where a gripper is classified.
        outlook: What the sensors are taken to show at the tick planned for and at the one
            before, as multiples of its change since `memory`. An input only with sensors.
        delay: Actions that are executed before this plan arrives. An input only for rtc.
    """

    def __init__(self, manifest: Manifest, batch: int) -> None:
        spec = manifest.spec
        self.state = np.zeros((batch, spec.state_dim), np.float32)
        self.memory = np.zeros((batch, sum(memory_sizes(manifest).values())), np.float32)
        self.plan = np.zeros((batch, manifest.config.tokens, spec.action_dim), np.float32)
        self.elapsed = np.zeros(1, np.int64)
        self.noise = self.plan.copy()
        self.frames = [np.zeros((batch, *camera.size, 3), np.uint8) for camera in spec.cameras]
        self.points = [np.zeros((batch, cloud.size, 3), np.float32) for cloud in spec.clouds]
        self.observed = self.state.copy()
        self.task = np.zeros(batch, np.int64)
        self.command = np.zeros((batch, spec.action_dim), np.float32)
        self.outlook = np.array(PRESENT, np.float32)
        self.delay = np.zeros(1, np.int64)
        self.next_plan, self.next_memory = self.plan.copy(), self.memory.copy()
        names = ["state", "memory", "plan", "elapsed", "noise"]
        names += ["task"] * bool(spec.tasks) + ["command"] * bool(manifest.switches)
        names += ["outlook"] * bool(spec.sensors) + ["delay"] * (manifest.config.planning == "rtc")
        names += ["observed"] * bool(spec.clouds)
        self.inputs: dict[str, NDArray[Any]] = {name: getattr(self, name) for name in names}
        self.inputs.update(zip(camera_inputs(manifest), self.frames, strict=True))
        self.inputs.update(zip(cloud_inputs(manifest), self.points, strict=True))
        self.outputs = {"next_plan": self.next_plan, "next_memory": self.next_memory}


def camera_inputs(manifest: Manifest) -> list[str]:
    return [f"camera_{i}" for i in range(len(manifest.spec.cameras))]


def cloud_inputs(manifest: Manifest) -> list[str]:
    return [f"cloud_{i}" for i in range(len(manifest.spec.clouds))]


def memory_sizes(manifest: Manifest) -> dict[str, int]:
    """The parts of the memory that this policy has, in order. The last two belong to a plan."""
    spec, config = manifest.spec, manifest.config
    denoised = len(spec.denoised_dims(config.gripper_weight))
    sizes = {
        "state": spec.state_dim,
        "keypoints": config.camera_feature_dim * len(spec.cameras),
        "shapes": config.shape_width * len(spec.clouds),
        "trail": (config.history - 2) * spec.state_dim,
        "lag": manifest.restless * spec.state_dim,
        "charge": manifest.switches,
        "ages": manifest.switches * bool(config.gripper_memory),
        "left": (config.planning == "streaming") * config.tokens * denoised,
        "ensemble": (config.ensemble is not None) * config.tokens * (spec.action_dim + 1),
    }
    return {name: size for name, size in sizes.items() if size}


Binder = Callable[[StepBuffers], Callable[[], None]]
"""Given buffers, a call that runs one step in place. Several may run at once."""
Backend = Callable[[PolicyFiles, int, int], Binder]
"""Loads a policy's step, for a batch size and a thread count."""
