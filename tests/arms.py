"""Stand-ins for arms and for policies, and a check on what an arm was sent."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import lissom
from lissom.config import TrainConfig
from lissom.control.backends import Runtime
from lissom.control.policy import Policy
from lissom.folder.files import PolicyFiles
from lissom.training.planning import plan_run

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
NAMES = tuple(f"{joint}.pos" for joint in JOINTS)
HOME, SWING = np.array([0, -60, 60, 50, 0, 30.0]), np.array([40, 30, -30, 20, 0, 0.0])
STATE, TOP, WRIST = "observation.state", "observation.images.top", "observation.images.wrist"
FPS = 50


def pictures():
    """Two cameras that look nothing alike. Neither shrinks by a whole factor."""
    ramps = np.linspace(0, 255, 70)[None, :, None], np.linspace(0, 255, 50)[:, None, None]
    top, wrist = (np.broadcast_to(ramp, (50, 70, 3)).astype(np.uint8) for ramp in ramps)
    return {"top": top, "wrist": wrist}


def sweeps(home=HOME, swing=SWING, names=NAMES, grip=(30, 2), cameras=False, ticks=60):
    """Out and back, with a gripper that closes half-way if there is one."""
    episodes = []
    for seed in range(12):
        wave = np.sin(np.linspace(0.15, np.pi, ticks))[:, None] ** 2
        actions = home + wave * swing * np.random.default_rng(seed).uniform(0.8, 1, len(home))
        if grip:
            actions[:, -1] = np.where(np.arange(ticks) < ticks // 2, *grip)
        states = [home]
        for action in actions[:-1]:
            states.append(states[-1] + 0.6 * (action - states[-1]))
        frames = pictures().items() if cameras else ()
        frames = {f"observation.images.{k}": np.stack([v] * ticks) for k, v in frames}
        episodes.append({STATE: np.array(states), "action": actions} | frames)
    data = lissom.Episodes.from_arrays(episodes, FPS)
    named = {key: replace(data.columns[key], names=names or ()) for key in (STATE, "action")}
    return replace(data, columns=data.columns | named)


def scripted(data, script, limits=None, **options):
    """A policy with the statistics of this data, whose nth plan is script(n, state)."""
    manifest, demos = plan_run(data, TrainConfig(image_size=32, **options), None, quiet=True)
    calls = [0]

    def bind(buffers):
        def run():
            calls[0] = calls[0] + 1 if buffers.elapsed[0] else 0
            buffers.next_plan[0, manifest.config.past :] = script(calls[0], buffers.state[0])
            buffers.next_memory[:, : manifest.spec.state_dim] = buffers.state

        return run

    return Policy(
        PolicyFiles(manifest, b"", b"", demos.views()), Runtime(limits=limits), bind, Path()
    )


def replaying(data, **options):
    """A policy that plays the first demonstration, over and over."""
    actions = data.episodes[0].tracks["action"].read()
    return scripted(data, lambda n, _: actions.take(n + np.arange(10), 0, mode="wrap"), **options)


class MockArm(lissom.Robot):
    """It is wherever it was last sent, and keeps every command."""

    def __init__(self, pose=HOME, names=NAMES, frames=None, **arm):
        self.arm, self.pose = lissom.Arm(names, **{"rate": 200} | arm), np.array(pose, float)
        self.frames, self.movements, self.stops = frames or {}, [], 0

    def observe(self):
        return lissom.Reading(self.pose, self.frames)

    def start(self, motion):
        self.movements.append((motion, [self.pose] * 3))

    def send(self, command):
        self.pose, self.last_sent = command, time.monotonic()
        self.movements[-1][1].append(command)

    def stop(self):
        self.stops += 1

    @property
    def commands(self):
        """Those of the last movement."""
        return np.array(self.movements[-1][1][3:])

    def assert_safe(self, joints=slice(5)):
        """Every movement went from rest to rest within its limits, and was ended."""
        assert self.stops == len(self.movements) > 0
        for motion, commands in self.movements:
            assert_within(motion, np.array(commands + commands[-1:] * 3), joints)


def assert_within(motion, path, joints=slice(None)):
    """By finite differences, which owe nothing to Ruckig."""
    path = path[:, joints]
    assert np.isfinite(path).all()
    assert (path >= np.minimum(motion.low[joints], path[0])).all()
    assert (path <= np.maximum(motion.high[joints], path[0])).all()
    for order, limit in enumerate((motion.speed, motion.acceleration, motion.jerk), 1):
        measured = abs(np.diff(path, order, axis=0)).max(0) / motion.period**order
        np.testing.assert_array_less(measured, 1.001 * limit[joints], f"derivative {order}")
