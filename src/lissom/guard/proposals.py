"""Refuse an agent's chunk that is no chunk of the guard's actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.config import Limits
from lissom.control.limits import FREE, Bounds, Limiter
from lissom.errors import ProposalError
from lissom.folder.manifest import Manifest

LONGEST = 4096
"""Actions in a chunk."""

_FAR = 3  # Times the gap from the pose at which an episode's first target is still taken.


class Proposals:
    def __init__(self, manifest: Manifest) -> None:
        spec, statistics = manifest.spec, manifest.statistics
        self._names, self._anchors = spec.action_names, spec.anchor_matrix
        low, high = np.array(statistics.action_low), np.array(statistics.action_high)
        self._shown, spans = (low, high), high - low
        # A joint that the demonstrations leave still has no range to judge by.
        schema, rotations = spec.action_schema, spec.action_rotations
        room = np.maximum(spans, schema.compute_unit_maxima(spans) / 2)
        room = np.maximum(room, abs(high) / 4)
        room[room == 0] = 1
        # Nor is it wild to go backwards, where they only go forwards.
        speeds = np.array(spec.action_modes) == "other"
        room = np.maximum(room, 2 * speeds * np.maximum(abs(low), abs(high)))
        room[rotations.quaternion_columns] = 2
        for dim, turn in rotations.angles.items():
            room[dim] += turn
        for columns, period in rotations.rotation_vectors:
            room[list(columns)] += period
        self._low, self._high = low - room, high + room
        limiter = Limiter(manifest, Bounds.of(manifest, Limits()))
        far = np.maximum(_FAR * limiter.reach, room / 4)
        far[rotations.columns] = far[~spec.anchor_matrix.any(0)] = FREE
        self._far = far
        self._quaternions = spec.action_rotations.quaternions

    def array(self, chunk: Any) -> NDArray[Any]:
        """A copy, of one action or of (steps, action_dim)."""
        dim = len(self._names)
        try:
            array = np.asarray(chunk).copy()
        except (TypeError, ValueError, RuntimeError) as error:
            raise ProposalError(f"The agent's chunk is not an array: {error}") from None
        if array.dtype.kind not in "fiu":
            raise ProposalError(f"The agent's chunk must hold numbers; got {chunk!r:.60}.")
        if array.ndim > 2 or array.shape[-1:] != (dim,) or not 0 < array.size <= LONGEST * dim:
            raise ProposalError(
                f"The agent's chunk has shape {array.shape}; expected (steps, {dim}) with 1 to "
                f"{LONGEST} steps, for the actions {', '.join(self._names)}."
            )
        return array

    def check(self, actions: NDArray[Any], state: NDArray[np.float32] | None = None) -> None:
        """Of (steps, action_dim) actions in the dataset's units."""
        sane = (actions >= self._low) & (actions <= self._high)  # False for NaN too.
        if not sane.item(first := sane.argmin()):
            step, dim = divmod(int(first), len(self._names))
            found = f"The agent's {self._names[dim]} is {actions[step, dim]:g} at step {step}"
            if not np.isfinite(actions[step, dim]):
                raise ProposalError(f"{found}; actions must be finite, with no NaN.")
            low, high = (bound[dim] for bound in self._shown)
            raise ProposalError(
                f"{found}, far outside the demonstrations' {low:.3g} to {high:.3g}. "
                "Check the agent and its units."
            )
        for columns in self._quaternions:
            if abs(np.linalg.norm(actions[:, columns], axis=1) - 1).max() > 0.5:
                name = self._names[columns[0]]
                raise ProposalError(f"The agent's quaternion at {name} is not unit.")
        if state is not None:
            pose = state @ self._anchors
            if (astray := abs(actions[0] - pose) > self._far).item(dim := int(astray.argmax())):
                raise ProposalError(
                    f"The agent's first {self._names[dim]} is {actions[0, dim]:.4g}, far from the "
                    f"robot's {pose[dim]:.4g}. The guard's actions are positions: are the agent's?"
                )


def check_space(guard: Manifest, names: Sequence[Any], modes: Sequence[Any] | None) -> None:
    """Refuse an agent that says its actions are others. Labels such as `action[0]` say nothing."""
    own = guard.spec
    named = not any(str(name).endswith("]") for name in (*names, *own.action_names))
    differs = len(names) != own.action_dim or (named and list(names) != own.action_names)
    # An agent that does not see the pose cannot tell a position from anything else.
    clash = any(
        theirs == "position" and ours == "other" and bool(own.inputs)
        for theirs, ours in zip(modes or (), own.action_modes, strict=False)
    )
    if differs or clash:
        raise ProposalError(
            f"The agent commands {list(names)} as {list(modes or ())}, and the guard "
            f"{own.action_names} as {own.action_modes}. Their actions must be the same."
        )
