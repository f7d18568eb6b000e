"""One client's episode on the server."""

import time
from collections.abc import Mapping
from typing import Any

from lissom.control.backends import Runtime
from lissom.control.buffers import Binder
from lissom.control.planner import Planner
from lissom.control.timing import check_timing
from lissom.errors import ObservationError
from lissom.folder.files import PolicyFiles
from lissom.serving import wire
from lissom.serving.pace import Pace
from lissom.serving.requests import decode_request
from lissom.spec import ASSUMED_FPS

_PAUSE = 2.0  # Seconds of silence, beyond the end of a plan, that may part two episodes.


def describe(files: PolicyFiles) -> dict[str, Any]:
    """What the server says first. Under `lissom` is what Lissom's own client needs."""
    manifest = files.manifest
    return manifest.summary() | {
        "lissom": {
            "manifest": manifest.model_dump_json(exclude={"data": {"trained"}}),
            "views": files.views,
        },
    }


class Session:
    def __init__(
        self,
        files: PolicyFiles,
        bind: Binder,
        runtime: Runtime,
        chunk: int | None,
        keys: Mapping[str, str],
        greeting: dict[str, Any],
    ) -> None:
        self._manifest = manifest = files.manifest
        self._planner = Planner(manifest, bind, [runtime.seed], runtime.limits)
        self._keys, self._seed = keys, runtime.seed
        self._chunk, self._pace = chunk, Pace(manifest)
        self._pause = _PAUSE + manifest.config.horizon / (manifest.spec.fps or ASSUMED_FPS)
        self._heard, self.greeting = 0.0, greeting

    def answer(self, request: dict[Any, Any]) -> dict[str, Any]:
        began, planner = time.perf_counter(), self._planner
        planner.observe(0, decode_request(request, self._manifest.spec, self._keys))
        if (reset := request.get(wire.RESET)) is not None and _flag(reset):
            planner.reset([Runtime.parse({"seed": request.get(wire.SEED, self._seed)}).seed])
        steps, last = request.get(wire.STEPS_EXECUTED), request.get(wire.LAST_ACTION)
        if steps is None:
            steps, last = self._infer(began - self._heard, last)
        elif planner.plans is None and isinstance(steps, int) and steps == 0:
            steps = 1  # Nothing has been executed before an episode's first request.
        delay = request.get(wire.DELAY, 0)
        executed = check_timing(self._manifest, steps, delay, last)
        actions = planner.replan(int(steps), int(delay), executed)[0]
        self._heard = time.perf_counter()
        return {"actions": actions, "server_timing": {"infer_ms": 1000 * (self._heard - began)}}

    def close(self) -> None:
        pass

    def _infer(self, silence: float, last: Any) -> tuple[int, Any]:
        """The steps executed and the last action, for a client that sends no reset either.

        A robot that is suddenly far from its last action has begun another episode.
        """
        planner = self._planner
        inferred = self._pace.steps(planner.states, planner.plans)
        steps, paused = self._chunk or inferred, silence > self._pause
        # With single steps a plan from before a jump lasts one tick, as it would in `act`.
        watched = paused or (steps > 1 and self._pace.is_followed)
        if watched and (left := planner.left_behind(steps)) is not None:
            planner.reset([self._seed])
            # After a pause it was carried there. Otherwise a sensor may have glitched, so
            # the next action still steps from the last.
            if last is None and not paused:
                last = left[0]
        return steps, last


def _flag(value: Any) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise ObservationError(f"{wire.RESET} is {value!r:.40}; it must be true or false.")
    return bool(value)
