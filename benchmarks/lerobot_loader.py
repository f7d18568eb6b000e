# /// script
# requires-python = ">=3.12"
# dependencies = ["lerobot[dataset]==0.7.1"]
# ///
"""The peer's side of `cameras.py`: LeRobot's data loader.

For each count on standard input, time that many shuffled batches, and answer with a
line of JSON. It has a worker on each core, as `lerobot-train` would.
"""

import itertools
import json
import os
import sys
import time

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def main(root: str, batch: int, horizon: int) -> None:
    fps = LeRobotDataset("lissom/benchmark", root=root).fps
    plan = {"action": [step / fps for step in range(horizon)]}
    # Its default tolerance refuses recordings whose time stamps come from a real clock.
    options = {"delta_timestamps": plan, "return_uint8": True, "tolerance_s": 1.0}
    dataset = LeRobotDataset("lissom/benchmark", root=root, **options)
    # And those of the last episode can point past the end of the video.
    rows = torch.utils.data.Subset(dataset, range(dataset.meta.episodes[-1]["dataset_from_index"]))
    for line in sys.stdin:
        workers = os.cpu_count()
        batches = iter(torch.utils.data.DataLoader(rows, batch, shuffle=True, num_workers=workers))
        for _ in range(workers):  # Start-up is not timed.
            next(batches)
        began = time.perf_counter()
        frames = sum(len(b["action"]) for b in itertools.islice(batches, int(line)))
        rate = frames / (time.perf_counter() - began)
        del batches  # Its workers would go on decoding while the other side is timed.
        print(json.dumps({"decoder": dataset.reader._video_backend, "rate": rate}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
