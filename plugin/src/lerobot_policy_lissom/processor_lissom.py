"""LeRobot's usual steps. With no normalisation mapped, they only rename and add a batch axis."""

from typing import Any

from lerobot.processor import make_default_pre_post_processors

from lerobot_policy_lissom.configuration_lissom import LissomConfig


def make_lissom_pre_post_processors(config: LissomConfig, dataset_stats: object = None) -> Any:
    return make_default_pre_post_processors(config)


def make_lissom_pre_post_processors_from_pretrained(
    config: LissomConfig, preprocessor_overrides: dict[str, Any] | None, **_: object
) -> Any:
    """They have no state, so a folder of `lissom train` needs no files for them."""
    before, after = make_lissom_pre_post_processors(config)
    renaming = (preprocessor_overrides or {}).get("rename_observations_processor", {})
    before.steps[0].rename_map = renaming.get("rename_map") or {}
    return before, after
