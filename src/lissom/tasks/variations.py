"""Visual variations of a MuJoCo scene, for evaluation.

They edit the abstract scene that is rendered, so the model, the start and the physics are
those of the nominal episode.
"""

import colorsys
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from typing import get_args

import mujoco
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from lissom.errors import TaskError
from lissom.tasks.catalog import Variation

Array = NDArray[np.float64]

CAMERA_DISPLACEMENT = 0.03
"""In metres."""

_DIM_GAIN, _BRIGHT_GAIN = (0.5, 0.75), (1.25, 1.5)
_LIGHT_TILT_DEGREES = 20, 40
_LIGHT_SATURATION = 0.15, 0.35
_TABLE_HSV = (0, 0.2, 0.3), (1, 0.6, 0.8)
_TILE_SIZE, _TILE_BRIGHTNESS = (0.08, 0.2), (0.7, 0.85)
_TILE_THICKNESS = 0.0004
_DISTRACTOR_COUNT = 5
_DISTRACTOR_RADIUS = 0.015, 0.03
# Neither red nor a box, so that none is a copy of a task's cube.
_DISTRACTOR_HSV = (0.1, 0.5, 0.5), (0.9, 1, 1)
_DISTRACTOR_TYPES = "CYLINDER", "SPHERE"
_DISTRACTOR_CLEARANCE = 0.02
_DISTRACTOR_AREA = 0.6  # The central fraction of the table's length and width.
_MAX_PLACEMENT_ATTEMPTS = 200


@dataclass(frozen=True)
class _Geom:
    type: int
    half_size: Array
    position: Array
    rgb: Array


class SceneVariation:
    """One episode's variations. Each has its own random stream, so they combine independently.

    Args:
        data: The simulator state at the episode's start, which distractors keep clear of.
        variations: The variations to apply.
        generator: The episode's generator. Streams are spawned from it, and it is not advanced.
        table_geom: Name of the geom that shows the table.
    """

    def __init__(
        self,
        data: mujoco.MjData,
        variations: Collection[Variation],
        generator: np.random.Generator,
        table_geom: str,
    ) -> None:
        model, names = data.model, get_args(Variation)
        streams = dict(zip(names, generator.spawn(1)[0].spawn(len(names)), strict=True))
        self._table_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, table_geom)
        if self._table_id < 0 and {"table", "distractors"} & set(variations):
            raise TaskError(
                f"The variations table and distractors need the geom '{table_geom}', which this "
                "task's model lacks."
            )
        self.geoms: list[_Geom] = []
        self.camera_offsets = np.zeros((model.ncam, 3))
        self._lighting: tuple[Array, Array] | None = None
        self._table_rgb: Array | None = None
        if "lighting" in variations:
            self._lighting = _sample_lighting(streams["lighting"])
        if "table" in variations:
            self._table_rgb = _sample_rgb(streams["table"], *_TABLE_HSV)
            table_bounds = compute_geom_bounds(data)[self._table_id]
            self.geoms += _sample_tiles(streams["table"], table_bounds, self._table_rgb)
        if "distractors" in variations:
            self.geoms += _sample_distractors(streams["distractors"], data, self._table_id)
        if "camera" in variations:
            self.camera_offsets = _sample_camera_offsets(streams["camera"], data)

    def apply_to_scene(self, scene: mujoco.MjvScene) -> None:
        """Edit a freshly updated `scene`, which must have capacity for `geoms`."""
        if self._lighting:
            rotation, gain = self._lighting
            for light in scene.lights[: scene.nlight]:
                for component in (light.ambient, light.diffuse, light.specular):
                    component *= gain
                if not light.headlight:
                    light.dir = rotation @ light.dir
        geoms = scene.geoms
        if self._table_rgb is not None:
            for geom in geoms[: scene.ngeom]:
                if geom.objid == self._table_id and geom.objtype == mujoco.mjtObj.mjOBJ_GEOM:
                    geom.rgba[:3], geom.matid, geom.specular = self._table_rgb, -1, 0
                    break
        orientation = np.eye(3).ravel()
        for added in self.geoms:
            geom, rgba = geoms[scene.ngeom], np.array([*added.rgb, 1], np.float32)
            mujoco.mjv_initGeom(
                geom, added.type, added.half_size, added.position, orientation, rgba
            )
            geom.specular, geom.transparent = 0, 0
            scene.ngeom += 1


def compute_geom_bounds(data: mujoco.MjData) -> Array:
    """Return the lower and upper corner of each geom in the world frame, shape (geoms, 2, 3)."""
    rotations, boxes = data.geom_xmat.reshape(-1, 3, 3), data.model.geom_aabb
    centers = data.geom_xpos + np.einsum("gij,gj->gi", rotations, boxes[:, :3])
    half_sizes = np.einsum("gij,gj->gi", abs(rotations), boxes[:, 3:])
    return np.stack([centers - half_sizes, centers + half_sizes], axis=1)


def _sample_rgb(
    generator: np.random.Generator, min_hsv: Sequence[float], max_hsv: Sequence[float]
) -> Array:
    return np.array(colorsys.hsv_to_rgb(*generator.uniform(min_hsv, max_hsv)))


def _sample_lighting(generator: np.random.Generator) -> tuple[Array, Array]:
    """Return a rotation matrix for the lights' directions, and a gain for each RGB channel."""
    azimuths, tilt = generator.uniform(0, 360, 2), generator.uniform(*_LIGHT_TILT_DEGREES)
    rotation = Rotation.from_euler("zxz", [azimuths[0], tilt, azimuths[1]], degrees=True)
    tint = _sample_rgb(generator, (0, _LIGHT_SATURATION[0], 1), (1, _LIGHT_SATURATION[1], 1))
    gain = generator.uniform(*(_DIM_GAIN if generator.random() < 0.5 else _BRIGHT_GAIN))
    return rotation.as_matrix(), gain * tint / tint.mean()


def _sample_tiles(generator: np.random.Generator, table_bounds: Array, rgb: Array) -> list[_Geom]:
    """Return the darker tiles of a checkered or striped pattern on the table's top."""
    low, high = table_bounds
    counts = np.ceil((high - low)[:2] / generator.uniform(*_TILE_SIZE)).astype(int)
    if (axis := generator.integers(3)) < 2:
        counts[axis] = 1  # Stripes along this axis.
    size = np.append((high - low)[:2] / counts, _TILE_THICKNESS)
    corner, rgb = np.append(low[:2], high[2]), rgb * generator.uniform(*_TILE_BRIGHTNESS)
    return [
        _Geom(mujoco.mjtGeom.mjGEOM_BOX, size / 2, corner + size * (i + 0.5, j + 0.5, 0), rgb)
        for i, j in product(*map(range, counts))
        if (i + j) % 2
    ]


def _sample_distractors(
    generator: np.random.Generator, data: mujoco.MjData, table_id: int
) -> list[_Geom]:
    """Return objects on the table that overlap neither each other nor what stands on it."""
    bounds = compute_geom_bounds(data)
    low, high = bounds[table_id]
    center, half_area = (low + high)[:2] / 2, (high - low)[:2] / 2 * _DISTRACTOR_AREA
    # Objects may start a few centimetres above the table.
    on_table = (bounds[:, 1, 2] > high[2] + _TILE_THICKNESS) & (bounds[:, 0, 2] < high[2] + 0.1)
    obstacles = bounds[on_table & (data.model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE), :, :2]
    distractors: list[_Geom] = []
    for _ in range(_MAX_PLACEMENT_ATTEMPTS):
        radius = generator.uniform(*_DISTRACTOR_RADIUS)
        position = generator.uniform(center - half_area, center + half_area)
        distances = abs(position - position.clip(obstacles[:, 0], obstacles[:, 1])).max(1)
        if (distances < radius + _DISTRACTOR_CLEARANCE).any():
            continue
        geom_type = getattr(mujoco.mjtGeom, f"mjGEOM_{generator.choice(_DISTRACTOR_TYPES)}")
        rgb = _sample_rgb(generator, *_DISTRACTOR_HSV)
        distractors.append(
            _Geom(geom_type, np.full(3, radius), np.append(position, high[2] + radius), rgb)
        )
        obstacles = np.append(obstacles, [[position - radius, position + radius]], axis=0)
        if len(distractors) == _DISTRACTOR_COUNT:
            break
    return distractors


def _sample_camera_offsets(generator: np.random.Generator, data: mujoco.MjData) -> Array:
    """Return an offset within its image plane for each camera that is fixed to the world."""
    model = data.model
    angles = generator.uniform(0, math.tau, model.ncam)
    directions = np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])
    offsets = np.einsum("cij,cj->ci", data.cam_xmat.reshape(-1, 3, 3), directions)
    return CAMERA_DISPLACEMENT * offsets * (model.body_weldid[model.cam_bodyid] == 0)[:, None]
