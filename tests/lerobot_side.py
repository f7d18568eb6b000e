# /// script
# requires-python = ">=3.12"
# dependencies = ["lerobot[dataset]==0.7.1"]
# ///
"""The real LeRobot's side of `test_collect.py`, in an environment of its own.

write ROOT       record a small dataset with LeRobot's writer
resume ROOT      add an episode, as `lerobot-record --resume` does, and load the result
read ROOT OUT    save every frame as LeRobot's loader gives it, in an .npz file
"""

import sys

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.utils.constants import DEFAULT_FEATURES

TASKS = ["lift the cube", "drop the cube", "lift the cube"]


def write(root):
    picture = {"names": ["height", "width", "channels"]}
    features = {
        "observation.state": {"dtype": "float32", "shape": (2,), "names": ["pan", "lift"]},
        "observation.points": {"dtype": "float32", "shape": (3, 2), "names": None},
        "observation.images.top": {"dtype": "video", "shape": (64, 96, 3)} | picture,
        "observation.images.wrist": {"dtype": "image", "shape": (24, 32, 3)} | picture,
        "action": {"dtype": "float32", "shape": (2,), "names": ["pan", "lift"]},
    }
    dataset = LeRobotDataset.create("lissom/exchange", 30, features, root=root)
    rng, count = np.random.default_rng(0), 0
    for length, task in zip((5, 8, 6), TASKS, strict=True):
        for _ in range(length):
            frame = {"task": task}
            for name, feature in features.items():
                if feature["dtype"] == "float32":
                    frame[name] = rng.random(feature["shape"], np.float32)
                else:
                    frame[name] = np.full(feature["shape"], (200, 90, 10 * count), np.uint8)
                    frame[name][:, count : count + 4] = 0
            dataset.add_frame(frame)
            count += 1
        dataset.save_episode()
    dataset.finalize()


def resume(root):
    dataset = LeRobotDataset.resume("lissom/exchange", root=root)
    features = {k: v for k, v in dataset.meta.features.items() if k not in DEFAULT_FEATURES}
    for _ in range(5):
        frame = {name: np.zeros(f["shape"], f["dtype"]) for name, f in features.items()}
        dataset.add_frame(frame | {"task": "wait"})
    dataset.save_episode()
    dataset.finalize()
    assert "q01" in LeRobotDataset("lissom/exchange", root=root).meta.stats["action"]


def read(root, out):
    dataset = LeRobotDataset("lissom/exchange", root=root, video_backend="pyav")
    frames = [dataset[i] for i in range(len(dataset))]
    arrays = {name: np.array([np.asarray(frame[name]) for frame in frames]) for name in frames[0]}
    for name in dataset.meta.camera_keys:
        arrays[name] = np.rint(255 * arrays[name]).astype(np.uint8).transpose(0, 2, 3, 1)
    arrays["action mean"], arrays["action std"] = map(
        dataset.meta.stats["action"].get, ("mean", "std")
    )
    np.savez_compressed(out, **arrays)


if __name__ == "__main__":
    {"write": write, "resume": resume, "read": read}[sys.argv[1]](*sys.argv[2:])
