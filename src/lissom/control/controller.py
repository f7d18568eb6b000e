"""Replan on a fixed schedule, in simulated time."""

from collections.abc import Sequence

from lissom.config import Limits, Replanning
from lissom.control.buffers import Backend
from lissom.control.onnx_backend import open_onnx
from lissom.control.planner import Actions, Planner
from lissom.folder.files import PolicyFiles


class Controller(Planner):
    """Call `observe` for each episode, then `tick`."""

    def __init__(
        self,
        files: PolicyFiles,
        seeds: Sequence[int],
        replanning: Replanning = Replanning(),
        backend: Backend = open_onnx,
        limits: Limits | None = Limits(),
    ) -> None:
        replanning.check(files.manifest.config)
        self._replanning = replanning
        bind = backend(files, len(seeds), 1)
        super().__init__(files.manifest, bind, seeds, limits, replanning.forecast)

    def reset(self, seeds: Sequence[int]) -> None:
        super().reset(seeds)
        self._tick = 0

    def tick(self) -> Actions:
        """What is left of the plans, (batch, steps, dim). Step 0 is to be executed now."""
        how = self._replanning
        due = self._tick % how.chunk == 0
        plans = self.replan(delay=how.delay, cold=how.cold) if due else self.watch()
        self._tick += 1
        return plans
