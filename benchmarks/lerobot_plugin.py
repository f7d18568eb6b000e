"""The plugin's side of `interfaces.py`. It answers as `lerobot_act.py` does."""

import json
import sys
import time

import torch
from lerobot_policy_lissom.modeling_lissom import LissomPolicy


def main(folder: str, joints: str, cameras: str, *size: str) -> None:
    torch.set_num_threads(1)
    policy, batch = (
        LissomPolicy.from_pretrained(folder),
        {"observation.state": torch.zeros(1, int(joints))},
    )
    for camera in range(int(cameras)):
        batch[f"observation.images.{camera}"] = torch.rand(1, 3, *map(int, size))
    for line in sys.stdin:
        milliseconds = []
        for _ in range(int(line)):
            began = time.perf_counter()
            policy.select_action(batch)
            milliseconds.append(1000 * (time.perf_counter() - began))
        print(json.dumps({"ms": milliseconds}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
