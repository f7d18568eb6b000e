"""Gymnasium environments and their scripted experts. Importing this registers them."""

import gymnasium as gym

from lissom.tasks.catalog import TASKS

gym.registry.update({task.env.id: task.env for name, task in TASKS.items() if "/" not in name})
