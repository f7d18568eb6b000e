"""A hand that reaches for a ball, seen only as a point cloud."""

import gymnasium as gym
import numpy as np

import lissom

STEP = 0.01
_SHAPE = np.random.default_rng(0).normal(size=(260, 3))
_SHAPE /= np.linalg.norm(_SHAPE, axis=1, keepdims=True)
HAND = _SHAPE[:160] * [0.02, 0.02, 0.05] + [0, 0, 0.06]
BALL = _SHAPE[160:] * 0.03 - [0, 0, 0.05]


class Ball(gym.Env):
    """The state is a constant and then the hand's place. An action is its velocity."""

    action_space = gym.spaces.Box(-1, 1, (3,))
    observation_space = gym.spaces.Dict(
        state=gym.spaces.Box(-np.inf, np.inf, (4,)),
        point_cloud=gym.spaces.Box(-np.inf, np.inf, (260, 3)),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand = self.np_random.uniform([-0.05, 0.25, 0.25], [0.05, 0.3, 0.3])
        self.ball = self.np_random.uniform([-0.15, 0.5, 0.08], [0.15, 0.6, 0.12])
        return self.observe(), {}

    def step(self, action):
        self.hand = self.hand + STEP * np.clip(action, -1, 1)
        reached = np.linalg.norm(self.ball - self.hand) < 0.03
        return self.observe(), float(reached), bool(reached), False, {"is_success": reached}

    def observe(self):
        points = np.concatenate([self.hand + HAND, self.ball + BALL]).astype(np.float32)
        return {"state": np.append(1, self.hand).astype(np.float32), "point_cloud": points}


gym.register("Ball-v0", Ball, max_episode_steps=80, disable_env_checker=True)


def ball_episodes(count=20, ticks=60):
    env, episodes = Ball(), []
    for seed in range(count):
        observation, frames = env.reset(seed=seed)[0], []
        for _ in range(ticks):
            frames.append({**observation, "action": np.clip(8 * (env.ball - env.hand), -1, 1)})
            observation = env.step(frames[-1]["action"])[0]
        episodes.append({key: np.array([f[key] for f in frames]) for key in frames[0]})
    return episodes


def ball_data(count=20):
    return lissom.Episodes.from_arrays(ball_episodes(count), fps=20)
