"""Select the state column, if any, that each action dimension is learned relative to."""

from collections.abc import Mapping, Sequence

from lissom.errors import ConfigError
from lissom.schema.features import Feature, find_indices
from lissom.schema.groups import Schema, is_directly_measured


def select_anchors(state: Schema, action: Schema, tracked: Mapping[int, int]) -> list[int | None]:
    """Select the `tracked` column of each position, or the counterpart that the user declares.

    An offset from a counterpart that lags far behind would vary more than the action does.
    """
    anchors: list[int | None] = [None] * len(action.names)
    for group in action.groups:
        is_declared = group.source == "user" and is_directly_measured(group, state)
        for component, dim in enumerate(() if group.is_incremental else group.indices):
            anchors[dim] = tracked.get(dim)
            if is_declared and group.measured:
                anchors[dim] = group.measured[component]
    return anchors


def named_anchors(
    keys: Sequence[str], inputs: Sequence[Feature], action_dim: int
) -> list[int | None]:
    """Anchors from keys such as `state[:6] none`. A lone `none` means none at all."""
    if list(keys) == ["none"]:
        return [None] * action_dim
    anchors: list[int | None] = []
    for key in keys:
        if key == "none":
            anchors.append(None)
            continue
        if (indices := find_indices(inputs, key)) is None:
            raise ConfigError(f"--relative {key} is not among the inputs.")
        anchors += indices
    if len(anchors) != action_dim:
        raise ConfigError(
            f"--relative names {len(anchors)} columns for {action_dim} action "
            "dimensions. Give one for each, or 'none' where it is not relative."
        )
    return anchors
