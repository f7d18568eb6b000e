"""A hobby arm at 30 Hz, moved as a person moves one: with pauses, and an analogue gripper."""

from dataclasses import replace

import numpy as np

import lissom

HOME, BIN = np.array([0, -95, 90, 60, 0, 1.0]), np.array([45, 0, -20, 60, 0.0])
NAMES = ("pan", "lift", "elbow", "flex", "roll", "gripper.pos")
TICK, OBJECT_WIDTH = 0.088, 12


class Arm:
    """It lags its target, and holds the object if its jaws close on it."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.joints, self.held = HOME, False
        self.object = self.rng.uniform([-40, 0], [0, 40])

    def above(self, height):
        return np.array([self.object[0], self.object[1] - height, -0.8 * self.object[1], 70, 0])

    def observe(self):
        return {"state": self.joints, "object": self.object}

    def step(self, action):
        joints = self.joints + 0.3 * (action - self.joints)
        closing = self.joints[5] >= OBJECT_WIDTH > joints[5]
        self.held |= closing and abs(joints[:3] - self.above(0)[:3]).max() < 4
        self.held &= joints[5] <= OBJECT_WIDTH + 2
        if self.held:
            joints[5], self.object = max(joints[5], OBJECT_WIDTH), joints[:2]
        self.joints = np.round(joints / TICK) * TICK

    @property
    def solved(self):
        return not self.held and abs(self.object - BIN[:2]).max() < 10


def demonstrate(seed):
    arm, path, frames = Arm(seed), [HOME], []
    rng = arm.rng

    def go(seconds, pose=None, error=2.1, grip=None):
        start, end = path[-1], path[-1].copy()
        if pose is not None:
            end[:5] = pose + rng.normal(0, error, 5) * [1, 1, 1, 1, 0]
        end[5] = end[5] if grip is None else rng.uniform(*grip)
        t = np.linspace(0, 1, 1 + int(30 * seconds * rng.uniform(0.7, 1.3)))[1:, None]
        path.extend(start + (end - start) * (10 * t**3 - 15 * t**4 + 6 * t**5))

    go(1.2), go(1.6, arm.above(20), grip=(25, 40)), go(1, arm.above(0), 0.7)
    go(0.4), go(0.4, grip=(1, 5)), go(0.3), go(0.8, arm.above(30)), go(1.4, BIN)
    go(0.5), go(0.3, grip=(25, 40)), go(0.3), go(1.6, HOME[:5], 0, (1, 1)), go(0.5)
    for action in np.round(np.array(path) / TICK) * TICK:
        frames.append(arm.observe() | {"action": action})
        arm.step(action)
    return {key: np.array([frame[key] for frame in frames]) for key in frames[0]}


def demonstrations(count=50):
    data = lissom.Episodes.from_arrays([demonstrate(seed) for seed in range(count)], fps=30)
    return replace(
        data, columns=data.columns | {"action": replace(data.columns["action"], names=NAMES)}
    )


def solves(policy, seed):
    arm = Arm(seed)
    policy.reset(seed)
    for _ in range(600):
        arm.step(policy.act(arm.observe()))
        if arm.solved:
            return True
    return False
