"""Tell which columns are point clouds or depth maps, and describe them to a policy."""

import re
from collections.abc import Sequence

import numpy as np

from lissom.clouds import as_rows, depth_size
from lissom.config import TrainConfig
from lissom.data.store import Column, Episodes
from lissom.errors import ConfigError
from lissom.spec import Cloud, DepthCamera

_CLOUD = re.compile(r"(^|[\W_])((point)?clouds?|pcd)($|[\W_\d])", re.I)
_POINTS = re.compile(r"(^|[\W_])(points|pc|xyz)($|[\W_\d])", re.I)
_FEWEST = 64  # Fewer `points` are taken for landmarks, whose order matters.


def is_cloud(name: str, column: Column, chosen: bool = False) -> bool:
    """Rows of x, y and z that are named as a cloud, or are `chosen` and too many for a state."""
    rows = as_rows(np.broadcast_to(0, column.shape))
    if rows is None or column.dtype.kind not in "fi":
        return False
    if _CLOUD.search(name) or (len(rows) >= _FEWEST and _POINTS.search(name)):
        return True
    return chosen and not (column.is_state or column.image_size)


def is_depth(column: Column) -> bool:
    wide = column.dtype.kind in "fiu" and column.dtype.itemsize > 1
    return wide and depth_size(column.shape) is not None


def named_depths(data: Episodes) -> list[str]:
    return [n for n, column in data.columns.items() if "depth" in n.lower() and is_depth(column)]


def choose_clouds(data: Episodes, keys: Sequence[str], config: TrainConfig) -> tuple[Cloud, ...]:
    """Those among the keys. Depth maps take their intrinsics and poses in turn."""
    columns = {key: data.columns[key] for key in keys if key in data.columns}
    named = named_depths(data)
    depths = [
        key
        for key, column in columns.items()
        if is_depth(column) and (not column.is_state or (config.intrinsics and key in named))
    ]
    if len(config.intrinsics) != 4 * len(depths):
        raise ConfigError(
            f"--intrinsics needs FX FY CX CY, in pixels, for each depth map among the inputs "
            f"({', '.join(depths) or 'there is none'}); got {len(config.intrinsics)} numbers."
        )
    if len(config.camera_pose) not in (0, 16 * len(depths)):
        raise ConfigError(
            f"--camera-pose needs a 4×4 matrix for each depth map among the inputs "
            f"({', '.join(depths) or 'there is none'}); got {len(config.camera_pose)} numbers."
        )
    intrinsics = np.reshape(config.intrinsics, (-1, 4)).tolist()
    poses = np.reshape(config.camera_pose, (-1, 16)).tolist() or [None] * len(depths)
    cameras = {
        key: DepthCamera.parse(
            {
                "size": depth_size(columns[key].shape),
                "intrinsics": own,
                "pose": pose,
                "scale": config.depth_scale,
            }
        )
        for key, own, pose in zip(depths, intrinsics, poses, strict=True)
    }
    clouds = tuple(
        Cloud(name=key, shape=c.shape, size=config.points, crop=config.crop, depth=cameras.get(key))
        for key, c in columns.items()
        if key in cameras or is_cloud(key, c, chosen=True)
    )
    if config.crop and not clouds:
        raise ConfigError("--crop is for point clouds and depth maps, and no input is one.")
    return clouds
