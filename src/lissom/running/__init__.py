"""Run a policy on a robot, in real time."""
