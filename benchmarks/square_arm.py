"""Compare a Square policy's success in `eval` with that through `run`, on the same starts.

`eval` passes the end-effector deltas to robosuite's controller. `run` integrates them, and
drives a stand-in for a Cartesian arm that takes only absolute poses, at 100 Hz.

lissom train square_ph_low_dim_v15.hdf5 --out runs/square \
    --inputs object robot0_eef_pos robot0_eef_quat robot0_gripper_qpos
uv run benchmarks/square_arm.py runs/square
"""

import math
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import cyclopts
import numpy as np
import robosuite
from scipy.spatial.transform import Rotation

import lissom
from lissom.evaluation.evaluate import TEST_SEED
from lissom.tasks.third_party.robomimic.env import RobomimicEnv

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from virtual_time import use_virtual_time

MULTIPLE = cyclopts.Parameter(consume_multiple=True)
SERVO_RATE_HZ, CONTROL_RATE_HZ, MAX_STEPS = 100, 20, 400


def build_limits(linear: float, angular: float) -> list[float]:
    return [linear / math.sqrt(3)] * 3 + [angular] * 3 + [math.inf]


class CartesianArm(lissom.Robot):
    """A Panda that tracks absolute poses, with half of its rated Cartesian limits.

    Each command advances the simulation by one servo period.
    """

    arm = lissom.Arm(
        ["x", "y", "z", "rx", "ry", "rz", "gripper"],
        SERVO_RATE_HZ,
        speed=build_limits(0.85, 1.25),
        acceleration=build_limits(6.5, 12.5),
        jerk=build_limits(3250, 6250),
        grippers=[6],
        groups=[
            lissom.FeatureGroup(indices=(0, 1, 2), quantity="cartesian", unit="m"),
            lissom.FeatureGroup(indices=(3, 4, 5), rotation="rotvec"),
        ],
        start_timeout=60,
    )
    fps = CONTROL_RATE_HZ

    def __init__(self, stiffness: float) -> None:
        controller = robosuite.load_part_controller_config(default_controller="OSC_POSE")
        controller |= {"input_type": "absolute", "kp": stiffness}
        self._env = RobomimicEnv(
            "NutAssemblySquare",
            robots=["Panda"],
            control_freq=SERVO_RATE_HZ,
            controller_configs=controller,
        )
        self._lock = threading.Lock()
        self.reset(0)

    def reset(self, seed: int) -> None:
        observation = self._env.reset(seed=seed)[0]
        self._gripper, self._command_count, self._success = -1.0, 0, False
        # The dataset's orientation is that of the hand's body; the controller's is its site's.
        body, site = (
            Rotation.from_quat(observation[f"robot0_eef_{k}"]) for k in ("quat", "quat_site")
        )
        self._body_to_site = body.inv() * site

    def observe(self) -> lissom.Reading:
        with self._lock:
            simulator = self._env.simulator
            simulator.sim.step1()
            values = simulator.read_observations()
            self._success = self._success or bool(simulator._check_success())
        rotation = Rotation.from_quat(values["robot0_eef_quat"]).as_rotvec()
        pose = [*values["robot0_eef_pos"], *rotation, self._gripper]
        observation = {**values, "object": values["object-state"]}
        return lissom.Reading(pose, observation, done=self._success, success=self._success)

    def send(self, command: np.ndarray) -> None:
        rotation = Rotation.from_rotvec(command[3:6]) * self._body_to_site
        # robosuite moves the fingers by a fixed amount for each non-zero command.
        moves_fingers = self._command_count % (SERVO_RATE_HZ // CONTROL_RATE_HZ) == 0
        self._gripper, self._command_count = command[6], self._command_count + 1
        action = np.array([*command[:3], *rotation.as_rotvec(), moves_fingers * command[6]])
        with self._lock:
            self._env.simulator.step(action)

    def score(self) -> float:
        return float(self._success)


def main(
    policy_directory: Path,
    *,
    episodes: int = 50,
    stiffness: Annotated[tuple[float, ...], MULTIPLE] = (150.0, 1000.0),
    feature_schema: Annotated[tuple[str, ...], MULTIPLE] = (),
    real_time: bool = False,
) -> None:
    """Print a Markdown table.

    Args:
        policy_directory: A state policy for robomimic's Square.
        episodes: Test episodes in each row.
        stiffness: The arm's position gains, in 1/s². The demonstrations' controller had 150.
        feature_schema: Overrides for a policy of format 7 or earlier.
        real_time: Use the real clock. The simulation then needs an idle core to keep up.
    """
    print("| execution | success | mean steps of a success |")
    print("|---|---|---|", flush=True)
    evaluation = lissom.evaluate(
        policy_directory, "robomimic/square", episodes=episodes, workers=1, quiet=True
    )
    print_row("`eval`", [(bool(record.success), record.steps) for record in evaluation.records])
    for gain in stiffness:
        with nullcontext() if real_time else use_virtual_time():
            result = lissom.run(
                policy_directory,
                CartesianArm(gain),
                episodes=episodes,
                seed=TEST_SEED,
                seconds=MAX_STEPS / CONTROL_RATE_HZ,
                feature_schema=feature_schema,
                quiet=True,
            )
        outcomes = [(bool(episode.success), episode.ticks) for episode in result.episodes]
        print_row(f"`run`, stiffness {gain:g}", outcomes)


def print_row(name: str, outcomes: list[tuple[bool, int]]) -> None:
    steps = [step_count for success, step_count in outcomes if success]
    success = f"{len(steps) / len(outcomes):.0%} ({len(steps)} of {len(outcomes)})"
    print(f"| {name} | {success} | {np.mean(steps or math.nan):.0f} |", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
