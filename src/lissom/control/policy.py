"""A trained policy: an observation in, an action out."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lissom.config import Limits
from lissom.control.backends import Runtime, open_step
from lissom.control.buffers import Binder, StepBuffers
from lissom.control.planner import Planner
from lissom.control.timing import check_timing
from lissom.devices import ActingDevice
from lissom.folder.files import PolicyFiles


class Policy:
    """Replans at every call from its last plan. One instance serves one robot.

    Attributes:
        spec: The names and shapes that `act` expects.
        manifest: The contents of `policy.json`.
        views: A training frame from each camera, if the folder has them.
        limits: What holds its actions in, or None.
        device: Where its network runs: cpu or cuda.
    """

    def __init__(self, files: PolicyFiles, runtime: Runtime, bind: Binder, folder: Path) -> None:
        self._folder, self.device = folder, runtime.device
        self.manifest, self.spec = files.manifest, files.manifest.spec
        self.views, self.limits = files.views, runtime.limits
        self._seed = runtime.seed
        self._planner = Planner(files.manifest, bind, [self._seed], runtime.limits)

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode, and restart the noise from `seed` or from `load`'s."""
        self._planner.reset([self._seed if seed is None else Runtime.parse({"seed": seed}).seed])

    def act(self, observation: Mapping[str, ArrayLike]) -> NDArray[np.float32]:
        """The action for this tick, in the dataset's units.

        Raises:
            ObservationError: An input is missing, misshapen or not finite. The policy
                is then as it was before the call.
        """
        self._planner.observe(0, observation)
        return self._planner.replan()[0, 0].copy()

    def replan(
        self,
        observation: Mapping[str, ArrayLike],
        *,
        steps_executed: int = 1,
        delay: int = 0,
        last_action: ArrayLike | None = None,
    ) -> NDArray[np.float32]:
        """(steps, action_dim), starting with the action for the tick of this observation.

        Args:
            steps_executed: Actions executed since the last observation.
            delay: Actions of earlier plans that will be executed before this one arrives.
                It begins with those, and goes on from the state that they lead to.
            last_action: The last action that the robot really got, if it was changed.
        """
        executed = check_timing(self.manifest, steps_executed, delay, last_action)
        self._planner.observe(0, observation)
        return self._planner.replan(steps_executed, delay, executed)[0].copy()

    @property
    def plan(self) -> NDArray[np.float32] | None:
        """(horizon, action_dim), starting with the last action. None before the first."""
        return None if self._planner.plans is None else self._planner.plans[0].copy()

    @property
    def p_value(self) -> float | None:
        """How familiar the last observation was. None before the first.

        It is the share of the expert's observations that are at least as novel, and is
        worked out only when it is read. The folder must have been calibrated.
        """
        return None if self._planner.plans is None else self._monitor(self._planner.buffers)

    @cached_property
    def _monitor(self) -> Callable[[StepBuffers], float]:
        from lissom.guard.monitor import Monitor

        return Monitor(self._folder, self.manifest)


def load(
    folder: str | os.PathLike[str],
    *,
    threads: int = 1,
    seed: int = 0,
    device: ActingDevice = "auto",
    backend: Literal["onnx", "torch"] = "onnx",
    limits: Limits | None = Limits(),
) -> Policy:
    """Open a policy folder, on the device that runs it faster. The CPU needs no PyTorch."""
    runtime = Runtime.parse(
        {"threads": threads, "seed": seed, "device": device, "backend": backend, "limits": limits}
    )
    files = PolicyFiles.read(Path(folder))
    bind, device = open_step(files, runtime)
    return Policy(
        files, runtime.model_copy(update={"device": device}), bind, Path(folder).resolve()
    )
