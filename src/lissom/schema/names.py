"""Read what the names of features and dimensions say about their meaning."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lissom.schema.features import Feature, list_dimension_names
from lissom.schema.groups import ActionMode, FeatureGroup, Representation, Schema

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_AXIS = re.compile(r"([dv]?)(?:([rqw]?)([xyzw])|(roll|pitch|yaw))")
_EULER_AXES = {"roll": "x", "pitch": "y", "yaw": "z"}
_MODES: dict[ActionMode, str] = {
    "velocity": r"q?vel|velocit(y|ies)|speeds?|twist|v[xyz]|vyaw",
    "delta": r"deltas?|displacements?|increments?|dr?[xyz]|d(roll|pitch|yaw)",
    "position": r"q?pos|positions?|pose|abs|absolute",
}
_UNITS = {"mm": "mm", "cm": "cm", "m": "met(er|re)s?", "rad": "rad(ians)?", "deg": "deg(rees)?"}
_REPRESENTATIONS: dict[Representation, tuple[str, int]] = {
    "quaternion": (r"quat(ernion)?s?|xyzw|wxyz", 4),
    "rotvec": (r"rotvec|axisangle|axis|aa", 3),
    "euler": (r"euler|rpy", 3),
}
_GRIPPER = r"\w*(grip|jaw|claw|suction)\w*"
_POSE = r"[rq]?[xyzw]|pose|quat\w*|rot\w*|roll|pitch|yaw"
_JOINT = (
    r"joints?|motors?|servos?|q(pos|vel)?|j|dof|shoulder|elbow|wrist|waist|forearm|hip|knee|ankle"
    r"|neck|finger|thumb"
)
_PRISMATIC = r"finger|prismatic|linear|slide|slider|rail|torso|extension"
_OTHER = r"sin|cos|efforts?|torques?|forces?|wrench|currents?|loads?|acc\w*|temp\w*|tactile"
_ROTATION = r"rot|rotation|ori|orient|orientation|ang|angular|ortho"
_CARTESIAN = r"eef?|tcp|tool|effector|cart|cartesian|xyz|pose|twist|translation"


@dataclass(frozen=True)
class _Dimension:
    index: int
    feature: Feature
    words: tuple[str, ...]
    """Of its own name, or of its label."""

    def has(self, pattern: str) -> bool:
        """Whether a word of its name, or of its feature's name, matches `pattern`."""
        return _matches(pattern, (*self.words, *split_words(self.feature.name)))


def split_words(name: str) -> tuple[str, ...]:
    """Split `name` at punctuation, digits and capitals, into lowercase words."""
    return tuple(word.lower() for word in _WORD.findall(name))


def get_stem(name: str) -> tuple[str, ...]:
    """Return the words that an action's name shares with the state that measures it."""
    ignored = "|".join([*_MODES.values(), "actions?|observations?|obs|state|target|cmd|command"])
    words = (re.sub(r"^[dv](?=r?[xyz]$|roll|pitch|yaw)", "", word) for word in split_words(name))
    return tuple(word for word in words if not re.fullmatch(ignored, word))


def infer_from_names(names: Sequence[str], default_mode: ActionMode | None = None) -> Schema:
    """Describe a vector from the `names` of its dimensions alone."""
    shape, columns = (len(names),), tuple(range(len(names)))
    feature = Feature(name="", shape=shape, columns=columns, sliced_shape=shape, names=tuple(names))
    return infer_from_features([feature], default_mode)


def infer_from_features(features: Sequence[Feature], default_mode: ActionMode | None) -> Schema:
    """Describe the joined values of `features`. `default_mode` applies where no name gives one."""
    named = [(feature, name) for feature in features for name in list_dimension_names([feature])]
    dimensions = [_Dimension(i, f, split_words(name)) for i, (f, name) in enumerate(named)]
    remaining = {dimension.index: dimension for dimension in dimensions}
    described = []
    for find_groups in (_group_by_axis, _group_by_index):
        candidates = [dimension for dimension in remaining.values() if not dimension.has(_OTHER)]
        for members, fields in find_groups(candidates):
            described.append(([remaining.pop(member.index) for member in members], fields))
    described += [([dimension], _describe_scalar(dimension)) for dimension in remaining.values()]
    groups = []
    for members, fields in described:
        first = members[0]
        mode = _find_mode(first)
        unit = next((unit for unit, pattern in _UNITS.items() if first.has(pattern)), None)
        if fields.get("quantity") == "joint" and not first.has(_PRISMATIC):
            qualifiers = [unit, mode if mode != "position" else None]
            fields["unit_group"] = " ".join(
                filter(None, [first.feature.name, "joint", *qualifiers])
            )
        if unit == "deg" and fields.get("rotation") in ("euler", "rotvec"):
            fields["period"] = 360
        common = {
            "indices": [member.index for member in members],
            "mode": mode or default_mode,
            "unit": unit,
            "source": "metadata" if fields or mode else "inferred",
        }
        groups.append(FeatureGroup.parse(common | fields))
    return Schema.from_groups(list_dimension_names(features), groups)


_Groups = Iterator[tuple[list[_Dimension], dict[str, Any]]]


def _group_by_axis(dimensions: Sequence[_Dimension]) -> _Groups:
    """Group names that differ only in an axis, such as `ee.x`, `qw` or `delta_roll`."""
    families: dict[tuple[object, ...], dict[str, _Dimension]] = defaultdict(dict)
    for dimension in dimensions:
        for position, word in reversed(list(enumerate(dimension.words))):
            if (match := _AXIS.fullmatch(word)) and not _matches(_JOINT, dimension.words):
                prefix, axis = ("euler", _EULER_AXES[match[4]]) if match[4] else match.group(2, 3)
                stem = dimension.words[:position] + dimension.words[position + 1 :]
                families[dimension.feature.name, stem, match[1], prefix][axis] = dimension
                break
    for (*_, prefix), members in families.items():
        axes, first = "".join(members), next(iter(members.values()))
        is_rotation = bool(prefix) or first.has(_ROTATION) or bool(_find_representation(first))
        fields: dict[str, Any] = {"quantity": "rotation"}
        if len(axes) == 4:
            order = axes if axes == "wxyz" else "xyzw"
            yield [members[axis] for axis in order], {"rotation": "quaternion", "order": order}
        elif not is_rotation and "w" not in axes:
            yield [members[axis] for axis in sorted(axes)], {"quantity": "cartesian"}
        elif sorted(axes) == list("xyz"):
            # `rx` is a rotation vector on a UR, and an Euler angle on other controllers.
            implied = {"euler": "euler", "w": "rotvec"}.get(str(prefix))
            representation = _find_representation(first, 3) or implied
            fields |= {"rotation": representation, "order": "xyz" if implied == "euler" else None}
            fields |= {} if representation == "euler" else {"order": None}
            yield [members[axis] for axis in "xyz"], fields
        elif prefix == "euler" and any(not key[-1] for key in families):
            # Without a Cartesian position beside it, a lone `pitch` may be a joint.
            yield from (([member], dict(fields)) for member in members.values())


def _group_by_index(dimensions: Sequence[_Dimension]) -> _Groups:
    """Group names that differ only in a final number, such as `eef_quat_0` or `tcp_pose[3]`."""
    families: dict[tuple[object, ...], list[_Dimension]] = defaultdict(list)
    for dimension in dimensions:
        if dimension.words and dimension.words[-1].isdigit():
            families[dimension.feature.name, dimension.words[:-1]].append(dimension)
    for members in families.values():
        members.sort(key=lambda member: int(member.words[-1]))
        first, size = members[0], len(members)
        representation = _find_representation(first, size)
        if first.has(_JOINT) and not representation:
            continue
        if representation or (first.has(_ROTATION) and size in (3, 4, 6)):
            representation = representation or {4: "quaternion", 6: "6d"}.get(size)  # type: ignore[assignment]
            orders = {"xyzw": "xyzw", "wxyz": "wxyz", "rpy": "xyz"}
            order = next((order for word, order in orders.items() if first.has(word)), None)
            yield members, {"quantity": "rotation", "rotation": representation, "order": order}
        elif first.has(_CARTESIAN) and size in (3, 6, 7, 9) and len(first.feature.shape) == 1:
            yield members[:3], {"quantity": "cartesian"}
            if size == 6:
                yield members[3:], {"quantity": "rotation"}


def _describe_scalar(dimension: _Dimension) -> dict[str, Any]:
    feature = dimension.feature
    # A wide feature without names, such as `gripper_state`, holds more than an opening.
    names_gripper = _matches(_GRIPPER, dimension.words) and bool(feature.names)
    names_gripper |= dimension.has(_GRIPPER) and len(feature.columns) <= 2
    if names_gripper and not _matches(_POSE, dimension.words):
        return {"quantity": "gripper"}
    if dimension.has(_OTHER):
        return {"quantity": "other"}
    if dimension.has(_JOINT):
        return {"quantity": "joint"}
    return {"quantity": "rotation"} if _matches("theta|heading", dimension.words) else {}


def _find_mode(dimension: _Dimension) -> ActionMode | None:
    """A velocity or a delta in either name outranks a position, as in `delta_pos`."""
    return next((mode for mode, pattern in _MODES.items() if dimension.has(pattern)), None)


def _find_representation(dimension: _Dimension, size: int | None = None) -> Representation | None:
    for representation, (pattern, expected_size) in _REPRESENTATIONS.items():
        if dimension.has(pattern) and size in (None, expected_size):
            # `axis_1` alone is a joint of an industrial arm.
            is_joint = dimension.has("axis") and not dimension.has("angles?")
            return None if is_joint else representation
    return None


def _matches(pattern: str, words: Sequence[str]) -> bool:
    return any(re.fullmatch(pattern, word) for word in words)
