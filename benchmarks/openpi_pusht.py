# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["openpi-client==0.1.2", "typing-extensions", "gym-pusht<0.2", "pymunk<7"]
# ///
"""Play Push-T with openpi's own client and broker, which send no reset and no step count.

lissom serve runs/pusht-image
uv run --script benchmarks/openpi_pusht.py ws://127.0.0.1:8000 EPISODES CHUNK...
"""

import sys

import gym_pusht  # noqa: F401
import gymnasium as gym
import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

TEST_SEED = 100_000


def score(policy: ActionChunkBroker, env: gym.Env, seed: int) -> float:
    policy.reset()
    seen, best, done = env.reset(seed=seed)[0], 0.0, False
    while not done:
        request = {"observation/state": seen["agent_pos"], "observation/img": seen["pixels"]}
        seen, reward, terminated, truncated, _ = env.step(policy.infer(request)["actions"])
        best, done = max(best, reward), terminated or truncated
    return best


if __name__ == "__main__":
    url, episodes, *chunks = sys.argv[1:]
    env = gym.make("gym_pusht/PushT-v0", obs_type="pixels_agent_pos", disable_env_checker=True)
    for chunk in map(int, chunks):
        policy = ActionChunkBroker(WebsocketClientPolicy(url), chunk)
        scores = [score(policy, env, TEST_SEED + i) for i in range(int(episodes))]
        print(f"chunks of {chunk}: a score of {np.mean(scores):.3f}", flush=True)
