"""New lighting and surfaces for one episode."""

import colorsys

import mujoco
import numpy as np

_PATTERNS = ("checks", "speckles", "tiles")


def randomise_looks(model: mujoco.MjModel, random: np.random.Generator) -> None:
    """Change the lamp's direction, strength and tint, and the table's colour and pattern."""
    lamp, table = model.light("lamp"), model.geom("table")
    direction = np.append(random.uniform(-0.8, 0.8, 2), -1)
    lamp.dir = direction / np.linalg.norm(direction)
    lamp.diffuse = random.uniform(0.2, 0.65) * random.uniform(0.8, 1.2, 3)
    model.vis.headlight.ambient = np.full(3, random.uniform(0.25, 0.55))
    table.rgba[:3] = colorsys.hsv_to_rgb(*random.uniform([0, 0, 0.35], [1, 0.45, 0.9]))
    pattern = model.material(str(random.choice(_PATTERNS)))
    pattern.texrepeat, table.matid = random.uniform(3, 12, 2), pattern.id
