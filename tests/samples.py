"""A tiny reaching problem, and other things that several test files use."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import zarr

from lissom.config import TrainConfig
from lissom.data.demonstrations import Demonstrations
from lissom.data.readers.formats import open_datasets
from lissom.data.store import Episodes

SMALL = {
    "inputs": ["state[:2]", "goal"],
    "steps": 800,
    "width": 32,
    "batch_size": 128,
    "holdout": 0.05,
}
LISSOM = [sys.executable, "-m", "lissom"]


class Reach(gym.Env):
    """A point that moves most of the way to its target. `state[2]` never changes."""

    action_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    observation_space = gym.spaces.Dict(
        state=gym.spaces.Box(-np.inf, np.inf, (3,)), goal=gym.spaces.Box(-np.inf, np.inf, (2,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(100, 200, (2, 2))
        return self.observe(), {}

    def step(self, action):
        self.position = self.position + 0.8 * (action - self.position)
        distance = np.linalg.norm(self.goal - self.position)
        return self.observe(), -distance, False, False, {"is_success": distance < 5}

    def observe(self):
        return {"state": np.append(self.position, 7.0), "goal": self.goal}


gym.register("Reach-v0", Reach, max_episode_steps=40, disable_env_checker=True)


def reaching_episodes(count=60):
    env, episodes = Reach(), []
    for seed in range(count):
        observation, frames = env.reset(seed=seed)[0], []
        for _ in range(30 + seed % 5):
            action = env.position + 0.2 * (env.goal - env.position)
            frames.append({**observation, "action": action, "reward": 0.0})
            observation = env.step(action)[0]
        episodes.append({key: np.array([f[key] for f in frames]) for key in frames[0]})
    return episodes


def write_zarr(path, episodes, zarr_format=2, attributes=None, **layout):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format, attributes=attributes)
    for key in episodes[0]:
        values = np.concatenate([episode[key] for episode in episodes])
        rows = {name: (n, *values.shape[1:]) for name, n in ({"chunks": 50} | layout).items()}
        root.create_array(f"data/{key}", data=values, config={"write_empty_chunks": True}, **rows)
    ends = np.cumsum([len(episode["state"]) for episode in episodes])
    root.create_array("meta/episode_ends", data=ends)
    return path


def select(data, **options):
    """What training would take from a dataset, several, or a list of episodes."""
    if isinstance(data, list) and isinstance(data[0], dict):
        data = Episodes.from_arrays(data)
    return Demonstrations.select(open_datasets(data), TrainConfig(**options))


def joined(episodes, key):
    return np.concatenate([episode[key] for episode in episodes]).astype(np.float32)


def frames_of(demos, camera=0):
    return np.concatenate([recording.frames[camera] for recording in demos.recordings])


def snapshot(folder):
    files = folder.rglob("*") if folder.is_dir() else [folder]
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in files}


def flags(options):
    """Keyword options of `train` as command-line arguments."""
    return [
        word
        for key, value in options.items()
        for word in (f"--{key.replace('_', '-')}", *np.atleast_1d(value).astype(str))
    ]


def run_lissom(*arguments, **options):
    command = [*LISSOM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def pushing(seed, place=(0.0, 0.0), told=False):
    """A block goes to about that place and one angle, with a pusher that weaves beside it.

    If it is `told`, the column `mark` says just where.
    """
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, 41)[:, None]
    start, end = rng.uniform(-1, 1, 3) * [1, 1, 3], rng.normal([*place, 0.8], 0.02)
    block = end + (start - end) * (1 + np.cos(np.pi * t)) / 2
    hand = block[:, :2] + 0.05 * np.sin(6 * t + rng.uniform(0, 7, 2))
    block[:, 2] %= 2 * np.pi
    episode = {"hand": hand[:-1], "block": block[:-1], "action": hand[1:]}
    return episode | ({"mark": np.tile(end[:2], (40, 1))} if told else {})
