"""Papers' own set-ups, as values of `TrainConfig`."""

from typing import Any, Literal

Preset = Literal["floraflow"]

PRESETS: dict[str, dict[str, Any]] = {
    "floraflow": {
        "relative": ("none",),
        "batch_size": 128,
        "learning_rate": 5e-4,
        "weight_decay": 0.01,
        "encoder": "floraflow",
        "keypoints": 16,
        "shift": 4 / 128,
        "guidance": 0.0,
        "camera_dropout": 0.0,
        "fusion": "bottleneck",
        "width": 256,
        "encoder_blocks": 0,
        "head_blocks": 4,
        "dropout": 0.0,
        "state_noise": 0.0,
        "horizon": 16,
        "past": 0,
        "objective": "flow-matching",
        "gripper_weight": 2.5,
        "gripper_memory": 0.0,
        "flow_steps": 10,
        "warm_start": 0.0,
        "noise_scale": 1.0,
        "ensemble": 0.05,
    },
}
