"""The settings of a run that starts from a trained policy."""

from lissom.config import TrainConfig
from lissom.errors import ConfigError

FIXED = {
    *("inputs", "action", "relative", "grippers", "ignore_task", "horizon", "past", "shift"),
    *("encoder", "pretrained", "image_size", "keypoints", "width", "encoder_blocks", "head_blocks"),
    *("guidance", "preset", "fusion", "attention", "gripper_weight", "gripper_memory"),
    *("head", "conditioning", "history", "time_mixing", "channel_mixing", "kan"),
    *("points", "crop", "intrinsics", "camera_pose", "depth_scale"),
    *("point_encoder", "from_hand", "point_width", "hindsight", "descriptors", "action_from_state"),
}
"""What the weights depend on."""

FINE_TUNING_STEPS = 6000
_OF_ONE_RUN = {"episodes", "skip_damaged", "steps", "minutes"}
_LEARNING_RATE = 1e-3


def fine_tuning_config(given: TrainConfig, parent: TrainConfig) -> TrainConfig:
    """The parent's settings at a gentler rate, with those that the user gives."""
    chosen = given.model_dump(exclude_unset=True)
    for name in sorted(FIXED & set(chosen)):
        if chosen[name] != (old := getattr(parent, name)):
            raise ConfigError(
                f"The policy to start from has {name} = {old}, and fine-tuning cannot change "
                f"that to {chosen[name]}. Leave the option out."
            )
    rate = {"learning_rate": min(parent.learning_rate, _LEARNING_RATE)}
    return TrainConfig.parse(parent.model_dump(exclude=_OF_ONE_RUN) | rate | chosen)
