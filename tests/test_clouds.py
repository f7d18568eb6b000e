"""Sampling clouds and depth maps, and reading them from datasets."""

import av
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lerobot_samples import CAMERA, STATE, edit_info, episodes_of, write_lerobot
from samples import frames_of, select, write_zarr
from scenes import ball_episodes
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import lissom
from lissom.clouds import sample_cloud
from lissom.spec import Cloud, DepthCamera

INTRINSICS = 50.0, 60.0, 23.5, 15.0
seeds = st.integers(0, 2**32 - 1)


def sampled(values, size=64, **options):
    return sample_cloud(Cloud(name="c", shape=(1, 3), size=size, **options), np.asarray(values))


def rows_of(points):
    return {tuple(point) for point in np.float32(points).round(5).tolist()}


def farthest_points(points, count):
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.linalg.norm(points - points[chosen[-1]], axis=1))
        chosen.append(gaps.argmax())
    return points[chosen]


def unprojected(metres):
    fx, fy, cx, cy = INTRINSICS
    return [
        ((u - cx) * z / fx, (v - cy) * z / fy, z) for (v, u), z in np.ndenumerate(metres) if z > 0
    ]


@given(seeds, st.integers(1, 6000), st.integers(2, 200))
def test_any_number_of_points_gives_the_size_and_sampling_again_changes_nothing(seed, count, size):
    points = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    result = sampled(points, size)
    assert (result.shape, result.dtype) == ((size, 3), np.float32)
    assert (result >= points.min(0)).all()
    assert (result <= points.max(0)).all()
    np.testing.assert_array_equal(sampled(result, size), result)
    if count <= size:
        assert rows_of(result) == rows_of(points)


@given(seeds)
def test_invalid_points_colours_order_and_layout_make_no_difference(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0.1, 1, (1000, 3)).astype(np.float32)
    junk = np.repeat([[np.nan, 0.5, 0.5], [0.5, np.inf, 0.5], [0, 0, 0], [0.5, 0.5, 3]], 50, axis=0)
    dirty = np.hstack([rng.permutation(np.vstack([points, junk])), rng.random((1200, 3)) * 255])
    for values in (dirty, dirty.T, dirty.reshape(30, 40, 6)):
        cropped = sampled(values, crop=(-1, -1, -1, 2, 2, 2))
        np.testing.assert_allclose(cropped, sampled(points), atol=1e-6)


def test_a_sample_covers_a_scene_as_farthest_points_do_whatever_its_density():
    rng = np.random.default_rng(0)
    dense, sparse = rng.uniform(0, [0.2, 0.2, 0], (9000, 3)), rng.uniform(0, [1, 0, 1], (3000, 3))
    points = np.vstack([dense, sparse, rng.normal([0.8, 0.5, 0.1], 0.005, (5, 3))])
    ours, reference = (
        KDTree(kept).query(points)[0]
        for kept in (sampled(points, 512), farthest_points(points, 512))
    )
    assert ours.max() < 2 * reference.max()
    assert ours.mean() < 1.2 * reference.mean()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.empty((0, 3)), "is empty"),
        ([], "is empty"),
        (np.zeros((99, 3)), "is empty"),
        (np.full((99, 3), np.nan), "is empty"),
        (np.full((99, 3), 500.0), r"empty once cropped.*\(500, 500, 500\)"),
        (np.ones((99, 2)), r"expected one cloud of shape \(points, 3\)"),
        (np.ones((32, 48, 3), np.uint8), "is uint8"),
        (np.broadcast_to(1.0, (2**27, 3)), "over the limit"),
    ],
)
def test_what_is_no_cloud_is_refused(values, cause):
    with pytest.raises(ValueError, match=cause):
        sampled(values, crop=(-1, -1, -1, 1, 1, 1))


@given(seeds)
def test_depth_is_unprojected_by_the_pinhole_formula(seed):
    rng, pose = np.random.default_rng(seed), np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)
    millimetres = rng.integers(300, 2000, (32, 48), np.uint16) * (rng.random((32, 48)) > 0.3)
    expected = unprojected(millimetres / 1000) @ pose[:3, :3].T + pose[:3, 3]
    camera = DepthCamera(size=(32, 48), intrinsics=INTRINSICS, pose=tuple(pose.ravel()))
    holed = np.where(millimetres, millimetres / 1000, np.nan)
    for depth in (millimetres, millimetres[..., None], holed):
        np.testing.assert_allclose(sampled(depth, len(expected), depth=camera), expected, atol=1e-5)


def test_depth_at_another_resolution_shows_the_same_surface():
    camera = DepthCamera(size=(32, 48), intrinsics=INTRINSICS)
    coarse, fine = (sampled(np.ones((32 * k, 48 * k)), 256, depth=camera) for k in (1, 20))
    assert KDTree(coarse).query(fine)[0].max() < 0.04
    assert KDTree(fine).query(coarse)[0].max() < 0.04


def test_a_3d_diffusion_policy_file_gives_its_state_and_cloud_and_hides_the_simulator(tmp_path):
    episodes = ball_episodes(3, 12)
    for episode in episodes:
        episode["point_cloud"] = np.dstack([episode["point_cloud"], np.full((12, 260, 3), 200.0)])
        episode |= {"depth": np.ones((12, 32, 32)), "full_state": np.ones((12, 39))}
    path = write_zarr(tmp_path / "dp3.zarr", episodes)
    demos = select(path, points=64)
    assert list(demos.spec.shapes) == ["state", "point_cloud"]
    np.testing.assert_array_equal(frames_of(demos)[13], sampled(episodes[1]["point_cloud"][1]))
    assert "point_cloud" in str(lissom.inspect(path))


def ragged(episodes):
    rng = np.random.default_rng(0)
    for episode in episodes:
        counts = rng.integers(5, 300, len(episode["action"]))
        episode["observation.pointcloud"] = np.fromiter(
            (rng.random((n, 3)) for n in counts), object
        )
    return episodes, [sampled(cloud) for e in episodes for cloud in e["observation.pointcloud"]]


def test_clouds_of_changing_size_are_read_from_lists_and_from_lerobot(tmp_path):
    episodes, expected = ragged(episodes_of())
    listed = [{key: list(values) for key, values in episode.items()} for episode in episodes]
    for data in (listed, write_lerobot(tmp_path, episodes)):
        demos = select(data, points=64, inputs=[STATE, "observation.pointcloud"])
        np.testing.assert_allclose(frames_of(demos), expected, atol=1e-6)


def test_an_empty_cloud_in_a_dataset_is_named_or_skipped():
    episodes = ball_episodes(4, 12)
    episodes[2]["point_cloud"][7] = np.nan
    with pytest.raises(
        lissom.DatasetError, match=r"(?s)episode 2.*frame 7 of point_cloud is empty"
    ):
        select(episodes)
    assert len(select(episodes, skip_damaged=True).ends) == 3


def test_depth_in_hdf5_is_used_once_it_has_intrinsics(tmp_path):
    depths = np.random.default_rng(0).integers(0, 900, (2, 12, 32, 48, 1), np.uint16)
    with h5py.File(path := tmp_path / "demos.hdf5", "w") as file:
        for i, episode in enumerate(ball_episodes(2, 12)):
            arrays = {"actions": episode["action"], "obs/state": episode["state"]}
            for name, values in (arrays | {"obs/front_depth": depths[i]}).items():
                file[f"data/demo_{i}/{name}"] = values
    assert not select(path).spec.clouds
    with pytest.raises(lissom.ConfigError, match=r"--intrinsics needs FX FY CX CY.*front_depth"):
        select(path, inputs=["state", "front_depth"])
    demos = select(path, intrinsics=INTRINSICS, points=2048, depth_scale=0.002)
    expected = unprojected(0.002 * depths[1, 3, ..., 0])
    np.testing.assert_allclose(frames_of(demos)[15][: len(expected)], expected, atol=1e-5)


def test_a_lerobot_depth_video_is_read_in_metres(tmp_path):
    """LeRobot's codes are 4095·(ln(d + shift) − ln(min + shift)) / (ln(max + shift) − …)."""
    root, metres = write_lerobot(tmp_path, episodes_of([12])), np.full((32, 48), 1.25)
    metres[:8], metres[20:] = 0, 0.5
    codes = (4095 * np.log((metres + 3.5) / 3.51) / np.log(13.5 / 3.51)).round().clip(0)
    with av.open(next(root.glob("videos/*/*/*.mp4")), "w") as file:
        stream = file.add_stream("libx265", 30, {"x265-params": "lossless=1:log-level=none"})
        stream.height, stream.width, stream.pix_fmt = 32, 48, "gray12le"
        for _ in range(12):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.uint16(codes), "gray12le")))
        file.mux(stream.encode())
    coding = {"depth_min": 0.01, "depth_max": 10, "shift": 3.5, "use_log": True}
    coding = {"is_depth_map": True} | {f"video.{key}": value for key, value in coding.items()}
    edit_info(root, lambda info: info["features"][CAMERA].update(shape=[32, 48, 1], info=coding))
    demos = select(root, inputs=[STATE, CAMERA], intrinsics=INTRINSICS, points=24 * 48)
    np.testing.assert_allclose(frames_of(demos)[5], unprojected(metres), atol=2e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"crop": (1, 0, 0, 0, 1, 1)}, "lowest x, y and z"),
        ({"crop": (0, 0, 0, 1, 1, 1), "inputs": "state"}, "no input is one"),
        ({"intrinsics": INTRINSICS}, "there is none"),
        ({"camera_pose": np.eye(4)}, "4×4 matrix for each depth map"),
    ],
)
def test_options_that_do_not_fit_the_data_are_refused(options, cause, tmp_path):
    with pytest.raises(lissom.ConfigError, match=cause):
        lissom.train(lissom.Episodes.from_arrays(ball_episodes(2, 12)), tmp_path, **options)
