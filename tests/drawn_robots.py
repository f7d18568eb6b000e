"""Seeded robots and policies, defined in physical terms and encoded in any unit or rotation.

The encodings use SciPy directly, so they owe nothing to Lissom's schema.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from arms import scripted
from scipy.spatial.transform import Rotation
from virtual_time import use_virtual_time

import lissom

FPS, SERVO_RATE_HZ, STEP_COUNT = 20, 100, 30
MODES = ("position", "delta", "velocity")
REPRESENTATIONS = {
    "xyzw": {"rotation": "quaternion", "order": "xyzw"},
    "wxyz": {"rotation": "quaternion", "order": "wxyz"},
    "rotvec": {"rotation": "rotvec"},
    "euler": {"rotation": "euler", "order": "xyz"},
    "6d": {"rotation": "6d", "order": "columns"},
}
# Speed, acceleration and jerk, in m, rad and s.
LINEAR_LIMITS, ANGULAR_LIMITS, JOINT_LIMITS = (0.2, 1.5, 60), (1.2, 8, 300), (0.8, 6, 250)
BASE_LIMITS = 0.3, 2.0
WORKSPACE = 0.3, -0.12, 0.2, 0.52, 0.12, 0.42
JOINT_RANGE = -0.2, 0.62


@dataclass(frozen=True)
class Path:
    """Physical values in m, rad and s, with one row for each step."""

    position: np.ndarray
    rotation: Rotation
    joint: np.ndarray
    gripper: np.ndarray
    base_velocity: np.ndarray


@dataclass(frozen=True)
class Encoding:
    """How a dataset and its robot write a `Path` as numbers."""

    representation: str
    mode: str
    length_unit: str = "m"
    angle_unit: str = "rad"
    sign: int = 1
    """-1 makes the robot report the other representation of each rotation."""

    @property
    def length_factor(self):
        return {"m": 1, "mm": 1000}[self.length_unit]

    @property
    def angle_factor(self):
        return {"rad": 1, "deg": 180 / math.pi}[self.angle_unit]

    @property
    def rotation_fields(self):
        has_unit = self.representation in ("euler", "rotvec")
        period = {"period": math.tau * self.angle_factor} if has_unit else {}
        return REPRESENTATIONS[self.representation] | period

    def encode_rotation(self, rotation, sign=1):
        match self.representation:
            case "xyzw" | "wxyz":
                return sign * rotation.as_quat(scalar_first=self.representation == "wxyz")
            case "rotvec":
                vectors = rotation.as_rotvec()
                axes = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
                return (vectors - (sign < 0) * math.tau * axes) * self.angle_factor
            case "euler":
                return (rotation.as_euler("xyz") - (sign < 0) * math.tau) * self.angle_factor
        return rotation.as_matrix()[:, :, :2].swapaxes(1, 2).reshape(-1, 6)

    def decode_rotation(self, values):
        match self.representation:
            case "xyzw" | "wxyz":
                return Rotation.from_quat(values, scalar_first=self.representation == "wxyz")
            case "rotvec":
                return Rotation.from_rotvec(values / self.angle_factor)
            case "euler":
                return Rotation.from_euler("xyz", values / self.angle_factor)
        first, second = values[:, :3], values[:, 3:]
        return Rotation.from_matrix(np.stack([first, second, np.cross(first, second)], -1))

    def encode_poses(self, path, sign=1):
        position, joint = path.position * self.length_factor, path.joint * self.angle_factor
        rotation = self.encode_rotation(path.rotation, sign)
        return np.c_[position, rotation, joint, path.gripper, path.base_velocity]

    def decode_poses(self, values):
        position, joint = values[:, :3] / self.length_factor, values[:, -3] / self.angle_factor
        return Path(position, self.decode_rotation(values[:, 3:-3]), joint, *values[:, -2:].T)

    def encode_actions(self, path):
        """Return the actions that lead from each step of `path` to the next."""
        poses = self.encode_poses(path)
        if self.mode == "position":
            return poses[1:]
        changes = np.diff(poses, axis=0)
        turns = (path.rotation[1:] * path.rotation[:-1].inv()).as_rotvec()
        increments = np.c_[changes[:, :3], turns, changes[:, -3]]
        return np.c_[increments * (FPS if self.mode == "velocity" else 1), poses[1:, -2:]]

    def build_overrides(self):
        size = self.encode_rotation(Rotation.from_rotvec([[1, 0, 0]])).shape[1]
        rotation, joint = f"state[3:{3 + size}]", f"state[{3 + size}]"
        motion = {"mode": self.mode} | ({} if self.mode == "position" else {"scale": 1})
        increment = {"rotation": "rotvec", "period": math.tau}
        turn = self.rotation_fields if self.mode == "position" else increment
        cartesian = {"quantity": "cartesian", "unit": self.length_unit}
        revolute = {"quantity": "joint", "unit": self.angle_unit}
        return {
            "state[:3]": cartesian,
            rotation: self.rotation_fields,
            joint: revolute,
            "action[:3]": cartesian | motion | {"measured": "state[:3]"},
            "action[3:-3]": turn | motion | {"measured": rotation},
            "action[-3]": revolute | motion | {"measured": joint},
            "action[-2]": {"quantity": "gripper", "mode": "position"},
            "action[-1]": {"quantity": "other", "mode": "velocity", "measured": "none"},
        }


def draw_home_rotation(seed):
    """Pointing down, where every representation wraps; in gimbal lock; or anywhere."""
    down = Rotation.from_rotvec(math.pi * np.array([1, -1, 0]) / math.sqrt(2))
    return [down, Rotation.from_euler("y", 1.5), Rotation.random(rng=seed)][seed % 3]


def draw_path(seed, episode, noise=0.0):
    """Draw a demonstration. With `noise`, it jumps about, far beyond every limit."""
    rng = np.random.default_rng([seed, episode])
    wave = np.sin(np.linspace(0, 2.5, STEP_COUNT + 1))[:, None] ** 2
    swing = np.array([0.1, 0.08, -0.08, 0.3, -0.2, 0.5, 0.55, 0.25]) * rng.uniform(0.7, 1, 8)
    jumps = rng.normal(0.3, 1, (STEP_COUNT // 4 + 1, 8)).repeat(4, 0)[: STEP_COUNT + 1]
    offsets = swing * (wave + rng.normal(0, 0.02, 8) + noise * jumps)
    return Path(
        offsets[:, :3] + [0.4, 0, 0.32],
        Rotation.from_rotvec(offsets[:, 3:6]) * draw_home_rotation(seed),
        offsets[:, 6],
        1.0 * (np.arange(STEP_COUNT + 1) > STEP_COUNT // 3),
        offsets[:, 7],
    )


def build_policy(encoding, seed, noise):
    """Return a policy with the demonstrations' statistics, which plays one path with `noise`."""
    paths = [draw_path(seed, episode) for episode in range(6)]
    episodes = [
        {"state": encoding.encode_poses(path)[:-1, :-1], "action": encoding.encode_actions(path)}
        for path in paths
    ]
    actions = encoding.encode_actions(draw_path(seed, 0, noise))
    return scripted(
        lissom.Episodes.from_arrays(episodes, FPS),
        lambda step, _: actions.take(step + np.arange(10), 0, mode="clip"),
        feature_schema=encoding.build_overrides(),
        holdout=0,
    )


class DrawnRobot(lissom.Robot):
    """A mobile Cartesian arm with one more joint. It keeps the commands that it accepts.

    Args:
        fault: Called with the method's name and the episode's command count. It may raise, or
            return changes to a `Reading`.
    """

    def __init__(self, encoding, seed, fault=lambda method, count: None):
        self.encoding, self.fault = encoding, fault
        home = draw_path(seed, 0)
        turned = Rotation.from_rotvec([0.02, 0, -0.03]) * home.rotation
        home = replace(home, position=home.position + 0.004, rotation=turned)
        self.pose = np.append(encoding.encode_poses(home, encoding.sign)[0, :-1], 0)
        size = len(self.pose) - 6
        angular_factor = encoding.rotation_fields.get("period", math.tau) / math.tau
        factors = encoding.length_factor, angular_factor, encoding.angle_factor
        limits = np.array([LINEAR_LIMITS, ANGULAR_LIMITS, JOINT_LIMITS]).T * factors
        limits = np.c_[limits.repeat([3, size, 1], 1), [math.inf] * 3, [*BASE_LIMITS, math.inf]]
        low, high = np.full((2, len(self.pose)), [[-math.inf], [math.inf]])
        low[-3], high[-3] = np.multiply(JOINT_RANGE, encoding.angle_factor)
        groups = [
            lissom.FeatureGroup(indices=(0, 1, 2), quantity="cartesian", unit=encoding.length_unit),
            lissom.FeatureGroup(indices=tuple(range(3, 3 + size)), **encoding.rotation_fields),
        ]
        names = [f"value_{index}" for index in range(len(self.pose))]
        self.arm = lissom.Arm(
            names, SERVO_RATE_HZ, low, high, *limits, [size + 4], [size + 5], groups=groups
        )
        self.commands, self.start_count, self.stop_count = [self.pose] * 3, 0, 0
        self.episode_command_count = 0

    def observe(self):
        pose = np.append(self.pose[:-1], 0)
        reading = lissom.Reading(pose, {"state": pose[:-1]})
        return replace(reading, **self.fault("observe", self.episode_command_count) or {})

    def start(self, motion):
        self.start_count += 1

    def send(self, command):
        self.episode_command_count += self.start_count == 2
        self.fault("send", self.episode_command_count)
        self.pose = command
        self.commands.append(command)

    def stop(self):
        self.stop_count += 1
        self.commands += [self.pose] * 3

    def decode_commands(self):
        return self.encoding.decode_poses(np.array(self.commands))


def run_in_virtual_time(policy, robot, **options):
    with use_virtual_time():
        return lissom.run(policy, robot, **{"seconds": 1.2, "quiet": True} | options)
