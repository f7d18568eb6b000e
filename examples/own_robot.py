"""Drive a robot of your own: python own_robot.py POLICY_FOLDER.

This one is a point that goes wherever it is sent.
"""

import sys

import numpy as np

import lissom


class Point(lissom.Robot):
    arm = lissom.Arm(["x", "y"], rate=200, low=0, high=300, speed=900)

    def __init__(self) -> None:
        self.position, self.goal = np.array([150.0, 150.0]), np.array([110.0, 190.0])

    def observe(self) -> lissom.Reading:
        return lissom.Reading(self.position, {"goal": self.goal})

    def send(self, command: np.ndarray) -> None:
        self.position = command


robot = Point()
print(lissom.run(sys.argv[1], robot, rate=30, seconds=1.5, timeout=1))
