"""`policy.json`: everything about a policy apart from its weights."""

import json
from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from lissom.config import TrainConfig
from lissom.data.statistics import Start, Statistics
from lissom.errors import ConfigError, FolderError
from lissom.folder.stored_schema import derive_stored_schemas
from lissom.records import Record
from lissom.schema.features import Feature, list_dimension_names
from lissom.schema.groups import Schema
from lissom.spec import Spec, find_task_index

FORMAT = 8

_BEFORE: dict[int, dict[str, float]] = {
    2: {"keep_idle": True},
    4: {"guidance": 0, "camera_dropout": 0, "gripper_memory": 0},
    5: {"keep_failed": True},
    7: {"hindsight": False},
    8: {"descriptors": 0, "photometric": 0, "samples_per_frame": 4},
}
"""Settings that each format added, where their defaults do not describe the earlier ones."""


class Provenance(Record, frozen=True):
    """The demonstrations that a policy learned from."""

    sha256: str
    """Of the episode lengths, states, actions, tasks and frames used."""
    episodes: int
    frames: int
    held_out: tuple[int, ...]
    """Episodes that gave neither gradients nor statistics, by their place among those used."""
    trained: tuple[str, ...] | None = None
    """Fingerprints of all episodes that shaped the weights, fine-tuned or not. None if unknown."""
    parent: str | None = None
    """SHA-256 of the weights that it was fine-tuned from."""


class Manifest(Record, frozen=True):
    format: int = FORMAT
    spec: Spec
    config: TrainConfig
    steps: int | None
    """Length of the run. None only until `minutes` has been turned into steps."""
    data: Provenance
    statistics: Statistics
    files: dict[str, str] = Field(default_factory=dict)
    """SHA-256 of each of the folder's other files."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        spec, statistics = self.spec, self.statistics
        sizes = len(statistics.state_mean), [len(token) for token in statistics.plan_mean]
        colours = {len(statistics.pixel_mean), len(statistics.pixel_scale), len(spec.cameras)}
        if sizes != (spec.state_dim, [spec.action_dim] * self.config.tokens) or len(colours) > 1:
            raise ValueError("the spec or the horizon does not fit the statistics")
        low, responses = statistics.action_low, statistics.responses
        actions = low, statistics.action_high, statistics.action_step
        starts = [start for start in statistics.starts if start]
        optional = [statistics.tracking_error or low, *(start.action for start in starts)]
        if {len(values) for values in (*actions, *optional)} != {spec.action_dim}:
            raise ValueError("the spec does not fit the actions' ranges")
        states = statistics.state_low, statistics.state_high, statistics.state_step
        if any(v and len(v) != spec.state_dim for v in (*states, *(s.state for s in starts))):
            raise ValueError("the spec does not fit the state's ranges")
        if responses is not None and (
            len(responses) != spec.state_dim
            or any(r.driver >= spec.action_dim or r.carrier >= spec.state_dim for r in responses)
        ):
            raise ValueError("the spec does not fit the responses")
        columns = [max(c.column, c.carrier) for c in statistics.carried + statistics.pushed]
        columns += [goal.column for goal in statistics.goals]
        if any(column >= spec.state_dim for column in columns):
            raise ValueError("the spec does not fit the goals or what is carried")
        if len(statistics.scenes) != len(spec.clouds) or any(
            scene.columns.stop > spec.state_dim for scene in statistics.scenes
        ):
            raise ValueError("the spec does not fit the scenes")
        return self

    @property
    def switches(self) -> int:
        """Those of the grippers' switches that are classified."""
        return 0 if self.config.gripper_weight else self.spec.switches

    @property
    def restless(self) -> bool:
        """Whether noise rises in a stall. Only a goal tells that from the end of the task."""
        return bool(self.config.restlessness) and any(g.reached for g in self.statistics.goals)

    @property
    def steers_hand(self) -> bool:
        """Whether actions move a hand through all that is seen, so that it can be displaced."""
        scenes, responses = self.statistics.scenes, self.statistics.responses or ()
        if self.spec.cameras or len({scene.hand for scene in scenes}) != 1:
            return False
        own = responses[scenes[0].columns]
        return len({r.driver for r in own if r.gain}) == 3 and len({r.follows for r in own}) == 1

    def get_start(self, task: str | None = None) -> Start | None:
        """Return the start of `task`, or None if the policy stores none for it."""
        starts = self.statistics.starts
        index = find_task_index(self.spec.tasks, task or "") if self.spec.tasks else 0
        if index is None or len(starts) != max(len(self.spec.tasks), 1):
            return None
        return starts[index]

    def override_schema(self, overrides: Sequence[str]) -> Self:
        """Return a copy whose spec has the schema `overrides` applied."""
        return self.model_copy(update={"spec": self.spec.override_schema(overrides)})

    def summary(self) -> dict[str, Any]:
        """What a server says of this policy."""
        return {
            "inputs": self.spec.shapes,
            "tasks": self.spec.tasks,
            "action_names": self.spec.action_names,
            "action_modes": self.spec.action_modes,
            "action_schema": self.spec.action_schema.model_dump(mode="json"),
            "action_horizon": self.config.horizon,
            "fps": self.spec.fps,
        }

    @classmethod
    def from_json(cls, text: str | bytes, source: object) -> Self:
        try:
            values = json.loads(text)
            version = values["format"]
            if version > FORMAT:
                raise FolderError(
                    f"{source} has format {version}, newer than the format {FORMAT} "
                    "that this Lissom reads. Upgrade Lissom."
                )
            if version not in range(1, FORMAT + 1):
                raise ConfigError(f"there is no format {version}.")
            for since, settings in _BEFORE.items():
                if version < since:
                    values["config"] = {**values.get("config", {}), **settings}
            if version < 8 and "palettes" in values.get("statistics", ()):
                del values["statistics"]["palettes"]  # Training now recomputes them.
            if "start" in values.get("statistics", ()):
                # Formats 3 to 7 store one start, which says nothing about any one of several tasks.
                start = values["statistics"].pop("start")
                if start and "tasks" in values.get("spec", ()) and not values["spec"]["tasks"]:
                    values["statistics"].setdefault("starts", [{"action": start}])
            values["format"] = FORMAT
            if "action_schema" in values.get("spec", ("action_schema",)):
                return cls.parse(values)
            return cls._parse_without_schemas(values)
        except KeyError:
            raise FolderError(f"{source} is not Lissom's: it has no format.") from None
        except (TypeError, ValueError) as error:
            raise FolderError(f"{source} is truncated or damaged: {error}") from None

    @classmethod
    def _parse_without_schemas(cls, values: dict[str, Any]) -> Self:
        """Validate an earlier format under undetermined schemas, and then derive them."""
        for name, key in (("state_schema", "inputs"), ("action_schema", "actions")):
            features = [Feature.parse(feature) for feature in values["spec"].get(key, ())]
            values["spec"][name] = Schema.from_groups(list_dimension_names(features))
        manifest = cls.parse(values)
        state, action = derive_stored_schemas(
            manifest.spec, manifest.statistics, bool(manifest.config.grippers)
        )
        spec = manifest.spec.model_copy(update={"state_schema": state, "action_schema": action})
        return manifest.model_copy(update={"spec": spec})
