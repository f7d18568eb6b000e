"""Lissom as the LeRobot policy type `lissom`. LeRobot finds the other modules by their names."""

from lerobot_policy_lissom.configuration_lissom import LissomConfig

__all__ = ["LissomConfig"]
