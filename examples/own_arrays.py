"""Train on NumPy arrays, then run the policy in a control loop of your own."""

import tempfile

import numpy as np

import lissom

rng = np.random.default_rng(0)


def demonstrate() -> dict[str, np.ndarray]:
    """A two-joint arm eases from a random pose to a random goal."""
    start, goal = rng.uniform(-1, 1, (2, 2))
    path = goal + (start - goal) * 0.85 ** np.arange(41)[:, None]
    return {"joints": path[:-1], "goal": np.tile(goal, (40, 1)), "action": path[1:]}


with tempfile.TemporaryDirectory() as folder:
    episodes = lissom.Episodes.from_arrays([demonstrate() for _ in range(100)], fps=10)
    lissom.train(episodes, out=folder, steps=1000)
    policy = lissom.load(folder)

joints, goal = np.array([-0.5, 0.8]), np.array([0.6, -0.3])
policy.reset()
for _ in range(40):
    joints = policy.act({"joints": joints, "goal": goal})  # A real arm would move here.
print(f"distance to the goal: {np.linalg.norm(joints - goal):.3f}")
