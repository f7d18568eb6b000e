"""Fit how each state column moves in one tick, so that a delay can be forecast."""

from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.demonstrations import Demonstrations
from lissom.data.statistics import Response
from lissom.rotations import Respeller
from lissom.schema.increments import MIN_CORRELATION

_FRAMES = 10_000
_LAG = 8
_CARRIED = 0.2  # Correlation of the robot's acceleration with that of a carried column.
_SMOOTH = 0.8  # Inertia from which a column counts as coasting.
_MOVING = 0.05  # As a share of the spread of a column's change.


def fit_responses(demos: Demonstrations) -> tuple[Response, ...]:
    """Each column depends on itself, and on one action or one column of the robot.

    A richer model learns how demonstrators react, and then takes the policy's own
    actions as news of the world.
    """
    spec, windows = demos.spec, demos.training
    inner = np.flatnonzero(windows.now < windows.last)
    samples = inner[:: 1 + len(inner) // _FRAMES]
    before, frames, after = windows.frames(np.arange(-1, 2), samples).T
    if len(frames) < 10:
        return (Response(),) * spec.state_dim
    spelling = Respeller(spec.state_rotations, spec.state_dim)
    state, actions = (a[frames].astype(np.float64) for a in (demos.states, demos.actions))
    motion = state - spelling.nearest(demos.states[before], state)
    change = spelling.nearest(demos.states[after], state) - state
    followed = {anchor: dim for dim, anchor in enumerate(spec.anchors) if anchor is not None}
    followed |= {g.reading: g.dim for g in spec.grippers if g.reading is not None}
    free = [dim for dim in spec.smooth_dims if spec.anchors[dim] is None]
    gaps = actions[:, [followed.get(column, 0) for column in range(spec.state_dim)]]
    gaps = spelling.nearest(gaps, state) - state
    responses = {
        column: _driven(motion[:, column], gaps[:, column], change[:, column], dim, True)
        for column, dim in sorted(followed.items())
    }
    # A robot may take several ticks to reach the velocity that it is given.
    recent = demos.actions[windows.frames(np.arange(-_LAG, 1), samples)].mean(1)
    for group in spec.action_schema.groups:
        if group.mode == "position" or not group.measured:
            continue
        for component, dim in enumerate(group.indices):
            columns = [column for column in group.measured if column not in responses]
            if group.is_spatial_rotation or group.frame == "tool":
                # The linear model holds only where one component follows one action.
                found = (closest(change[:, columns], drive[:, dim]) for drive in (actions, recent))
                best, correlation = max(found, key=itemgetter(1))
                own = columns[best] if correlation > MIN_CORRELATION else None
            else:
                own = group.measured[component]
            if own is not None and own in columns and dim in free:
                responses[own] = _driven(
                    motion[:, own], actions[:, dim], change[:, own], dim, False
                )
    robot = list(responses)
    accelerations = (change - motion)[:, robot]
    return tuple(
        responses.get(column) or _passive(motion[:, column], wanted, robot, accelerations)
        for column, wanted in enumerate(change.T)
    )


def _driven(
    motion: NDArray[Any], drive: NDArray[Any], wanted: NDArray[Any], driver: int, follows: bool
) -> Response:
    inertia, gain, bias = _robust_fit([motion, drive, np.ones(len(drive))], wanted)
    gain = np.clip(gain, 0, 2) if follows else gain
    return Response(
        inertia=np.clip(inertia, -1, 1), driver=driver, follows=follows, gain=gain, bias=bias
    )


def _passive(
    motion: NDArray[Any], wanted: NDArray[Any], robot: list[int], accelerations: NDArray[Any]
) -> Response:
    """What moves smoothly keeps its speed, and may speed up and slow down with the robot."""
    (inertia,) = _robust_fit([motion], wanted)
    if inertia < _SMOOTH:
        return Response(inertia=max(inertia, -1))
    # The fit is below 1 because things stop. But a forecast that falls short puts the
    # robot inside what it pushes, which no demonstration shows.
    moving = _MOVING * motion.std() + 1e-12
    felt = np.minimum(abs(motion) / moving, 1)[:, None] * accelerations
    best, likeness = closest(felt, wanted - motion)
    if likeness < _CARRIED:
        return Response(inertia=1)
    (share,) = _robust_fit([felt[:, best]], wanted - motion)
    return Response(inertia=1, carrier=robot[best], share=share, moving=moving)


def closest(candidates: NDArray[Any], wanted: NDArray[Any]) -> tuple[int, float]:
    """The column that correlates best, and how well."""
    if not candidates.size:
        return 0, 0.0
    scales = len(wanted) * candidates.std(0) * wanted.std() + 1e-30
    likeness = abs((wanted - wanted.mean()) @ (candidates - candidates.mean(0))) / scales
    return int(likeness.argmax()), likeness.max()


def _robust_fit(regressors: list[NDArray[Any]], wanted: NDArray[Any]) -> NDArray[Any]:
    """Least absolute error, by reweighting. Contacts and glitches do not sway it."""
    design, weights = np.column_stack(regressors), np.ones(len(wanted))
    for _ in range(8):
        weighted = design.T * weights
        fit = np.linalg.lstsq(weighted @ design, weighted @ wanted)[0]
        weights = 1 / np.hypot(wanted - design @ fit, 0.05 * wanted.std() + 1e-12)
    return fit
