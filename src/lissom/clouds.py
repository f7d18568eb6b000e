"""The one way that a point cloud or a depth map becomes a fixed number of points."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.images import same_proportions
from lissom.spec import Cloud, DepthCamera

Points = NDArray[np.float32]

MAX_POINTS = 2**26
CHANNELS = range(3, 10)
"""Values of one point: x, y, z, and then any others, such as a colour and a normal."""

_CANDIDATES = 64  # For each point that is wanted. A larger cloud is thinned first.
_BITS = 16  # Of each coordinate, in the octree.
_FARTHEST = 1e30


def sample_cloud(cloud: Cloud, values: NDArray[Any]) -> Points:
    """(size, 3), spread evenly over the valid points in the crop.

    Points that were sampled already come back as they are.

    Raises:
        ValueError: With words that follow the input's name.
    """
    axes = _coordinates(cloud, values)
    kept = axes.compress(is_valid(axes, box_of(cloud)), axis=1)
    if (count := kept.shape[1]) > cloud.size:
        return _cell_means(kept, cloud.size).T
    if count:
        return kept.T[np.arange(cloud.size) % count]
    valid = axes[:, np.isfinite(axes).all(0) & axes.any(0)]
    if not valid.size:
        raise ValueError("is empty: it has no point that is finite and has a depth")
    least, most = (", ".join(f"{x:.3g}" for x in end) for end in (valid.min(1), valid.max(1)))
    raise ValueError(
        f"is empty once cropped to {cloud.crop}: its points lie from ({least}) to ({most})"
    )


def box_of(cloud: Cloud) -> Points:
    """(2, 3, 1): the crop's lowest and highest corner."""
    return np.array(cloud.crop or [-_FARTHEST] * 3 + [_FARTHEST] * 3, np.float32).reshape(2, 3, 1)


def is_valid(axes: Any, box: Any) -> Any:
    """Which of an array or tensor of (3, points) are in the box.

    NaN fails every comparison, and sensors put a point that has no depth at their origin.
    """
    return ((axes >= box[0]) & (axes <= box[1])).all(0) & (axes != 0).any(0)


def depth_size(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Height and width, if this is the shape of a picture with one channel."""
    sides = [side for side in shape if side != 1]
    fits = len(sides) == 2 and len(shape) <= 3 and min(sides) > CHANNELS[-1]
    return (sides[0], sides[1]) if fits else None


def as_rows(values: NDArray[Any]) -> NDArray[Any] | None:
    """(points, channels), from a list of points, a grid of them or their transpose."""
    if values.ndim == 2 and values.shape[0] in CHANNELS and values.shape[1] > CHANNELS[-1]:
        return values.T
    if values.ndim in (2, 3) and values.shape[-1] in CHANNELS:
        return values.reshape(-1, values.shape[-1])
    return values.reshape(0, 3) if values.shape == (0,) else None


def _coordinates(cloud: Cloud, values: NDArray[Any]) -> Points:
    """(3, candidates), which NumPy handles several times faster than its transpose."""
    most, camera = _CANDIDATES * cloud.size, cloud.depth
    if values.size > MAX_POINTS * 3:
        raise ValueError(f"has shape {values.shape}, over the limit of {MAX_POINTS} points")
    size, numeric = depth_size(values.shape), values.dtype.kind in "fiu"
    if numeric and camera and size and same_proportions(size, camera.size):
        pixels, rays, origin = _rays(camera, size, most)
        depths = values.reshape(-1)[pixels].astype(np.float32)
        depths *= camera.scale or (1 if values.dtype.kind == "f" else 1e-3)
        depths[~((depths > 0) & (depths < _FARTHEST))] = np.nan
        return rays * depths + origin
    if not numeric or values.dtype == np.uint8 or (rows := as_rows(values)) is None:
        wanted = (
            f"a depth map of shape {camera.size} or of those proportions, or " if camera else ""
        )
        raise ValueError(
            f"is {values.dtype} of shape {values.shape}; expected {wanted}"
            "one cloud of shape (points, 3)"
        )
    rows = rows.take(_thinned(len(rows), most), axis=0) if len(rows) > most else rows
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(rows[:, :3].T, np.float32)


def _thinned(count: int, most: int) -> NDArray[np.intp]:
    """One index from each stretch. An even stride would pick whole columns of a picture."""
    stretch, places = max(count / most, 1), np.arange(min(count, most))
    return (stretch * (places + _jitter(len(places)))).astype(np.intp)


@lru_cache(8)
def _jitter(count: int) -> NDArray[np.floating[Any]]:
    """Steps of the golden ratio, which never fall into a pattern."""
    return np.arange(count) * 0.6180339887 % 1


@lru_cache(16)
def _rays(
    camera: DepthCamera, size: tuple[int, int], most: int
) -> tuple[NDArray[np.intp] | slice, Points, Points]:
    """The pixels that are used, each one's step for a metre of depth, and where they start."""
    pixels = _thinned(size[0] * size[1], most)
    row, column = (
        (place + 0.5) * known / own - 0.5
        for place, known, own in zip(divmod(pixels, size[1]), camera.size, size, strict=True)
    )
    fx, fy, cx, cy = camera.intrinsics
    pose = camera.matrix
    rays = pose[:3, :3] @ [(column - cx) / fx, (row - cy) / fy, np.ones(len(pixels))]
    used = pixels if len(pixels) < size[0] * size[1] else slice(None)
    return used, rays.astype(np.float32), pose[:3, 3:].astype(np.float32)


def _cell_means(axes: Points, count: int) -> Points:
    """Halve space, the largest cells first, until that many have points. Take their means.

    Along the Z-order curve, the larger the cell that two neighbours straddle, the higher
    the first bit in which their keys differ. So one sort builds the whole tree.
    """
    places = axes - axes.min(1, keepdims=True)
    places *= (2**_BITS - 1) / max(float(places.max()), 1e-20)
    x, y, z = _spread_bits().take(places.astype(np.intp), mode="clip")
    keys = x << 2 | y << 1 | z
    order = keys.argsort()
    keys = keys[order]
    edges = np.zeros(count + 1, np.intp)
    edges[1:-1] = np.sort((keys[1:] ^ keys[:-1]).argpartition(1 - count)[1 - count :]) + 1
    edges[-1] = len(keys)
    sums = np.add.reduceat(axes.take(order, axis=1), edges[:-1], axis=1, dtype=np.float64)
    return (sums / np.diff(edges)).astype(np.float32)


@cache
def _spread_bits() -> NDArray[np.int64]:
    """Each number with two zeros between its bits."""
    table = np.zeros(1, np.int64)
    for bit in range(_BITS):
        table = np.concatenate([table, table | 1 << 3 * bit])
    return table
