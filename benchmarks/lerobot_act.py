# /// script
# requires-python = ">=3.12"
# dependencies = ["lerobot==0.7.1"]
# ///
"""The peer's side of `latency.py` and `cameras.py`.

For each count on standard input, time that many plans from LeRobot's ACT, and answer
with a line of JSON. ACT has its default size and random weights. Its normalisation
is not timed.
"""

import json
import sys
import time
from importlib.metadata import version

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy


def main(robot_dim: int, scene_dim: int, action_dim: int, cameras: int = 0, *size: int) -> None:
    torch.set_num_threads(1)
    inputs = {"observation.state": PolicyFeature(FeatureType.STATE, (robot_dim,))}
    if scene_dim:
        inputs["observation.environment_state"] = PolicyFeature(FeatureType.ENV, (scene_dim,))
    for camera in range(cameras):
        inputs[f"observation.images.{camera}"] = PolicyFeature(FeatureType.VISUAL, (3, *size))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (action_dim,))}
    config = ACTConfig(
        input_features=inputs,
        output_features=outputs,
        device="cpu",
        pretrained_backbone_weights=None,
    )
    policy = ACTPolicy(config)
    batch = {name: torch.randn(1, *feature.shape) for name, feature in inputs.items()}
    for line in sys.stdin:
        milliseconds = []
        for _ in range(int(line)):
            began = time.perf_counter()
            policy.predict_action_chunk(batch)
            milliseconds.append(1000 * (time.perf_counter() - began))
        print(json.dumps({"version": version("lerobot"), "ms": milliseconds}), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
