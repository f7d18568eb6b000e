"""Datasets that were merged, edited or extended, and the layouts of ManiSkill, Minari and UMI."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from lerobot_samples import (
    CAMERA,
    STATE,
    edit_table,
    episodes_of,
    numbered,
    numbers_of,
    write_lerobot,
    write_video,
)
from samples import frames_of, joined, select

import lissom
from lissom.data.encoding import EncodedEpisode
from lissom.data.lerobot_writer import LeRobotWriter
from lissom.data.readers.hub import fetch_dataset
from lissom.data.readers.video import Video

EPISODE_LIST = "meta/episodes/chunk-000/file-001.parquet"
V2_DATA = "data/chunk-000/episode_{:06d}.parquet"
V2_VIDEO = f"videos/chunk-000/{CAMERA}/episode_{{:06d}}.mp4"
V3_VIDEO = f"videos/{CAMERA}/chunk-000/file-{{:03d}}.mp4"
requires_lerobot = pytest.mark.skipif(
    "LEROBOT_PYTHON" not in os.environ, reason="set LEROBOT_PYTHON, as the README says"
)


def write_numbered_video(path, numbers):
    write_video(path, np.array([numbered(number) for number in numbers]))


def write_timed_dataset(root, lengths, version="v3.0", frames_per_row=1):
    episodes = episodes_of(lengths)
    for episode in episodes:
        episode["timestamp"] = np.arange(len(episode["action"])) * frames_per_row / 30
    return write_lerobot(root, episodes, version)


def set_video_windows(root, windows):
    """Give each episode a (file index, first frame, end frame)."""

    def edit(rows):
        for row in rows:
            file_index, start, stop = windows[row["episode_index"]]
            values = {
                "file_index": file_index,
                "from_timestamp": start / 30,
                "to_timestamp": stop / 30,
            }
            row |= {f"videos/{CAMERA}/{key}": value for key, value in values.items()}

    for file in root.glob("meta/episodes/*/*"):
        edit_table(file, edit)


def list_problems(root, kind):
    return [
        problem for problem in lissom.inspect(root, quiet=True).problems if problem.kind == kind
    ]


@pytest.mark.parametrize("keeps_first_file", [True, False])
def test_episodes_assigned_to_another_video_file_are_corrupt(tmp_path, keeps_first_file):
    lengths = [10, 11, 12, 13, 9, 8]
    root, ends = write_timed_dataset(tmp_path, lengths), np.cumsum(lengths).tolist()
    set_video_windows(root, [(1, end - n, end) for end, n in zip(ends, lengths, strict=True)])
    if not keeps_first_file:
        (root / V3_VIDEO.format(0)).unlink()
    assert [problem.episode for problem in list_problems(root, "damaged")] == list(range(6))


def test_episodes_that_share_frames_are_corrupt(tmp_path):
    root = write_timed_dataset(tmp_path, [10] * 4)
    write_numbered_video(root / V3_VIDEO.format(0), range(35))
    set_video_windows(root, [(0, 0, 10), (0, 10, 20), (0, 10, 20), (1, 0, 10)])
    assert [problem.episode for problem in list_problems(root, "damaged")] == [1, 2]


def test_leftover_frames_are_skipped_even_where_the_totals_match(tmp_path):
    root = write_timed_dataset(tmp_path, [10] * 4)
    write_numbered_video(root / V3_VIDEO.format(0), [*range(10), *[255] * 4, *range(10, 26)])
    set_video_windows(root, [(0, 0, 14), (0, 14, 24), (0, 24, 30), (1, 0, 10)])
    assert numbers_of(frames_of(select(root, skip_damaged=True))) == [*range(20), *range(30, 40)]


def test_rows_take_the_frames_at_their_timestamps(tmp_path):
    root = write_timed_dataset(tmp_path, [8, 8], "v2.1", frames_per_row=2)
    for episode in range(2):
        write_numbered_video(root / V2_VIDEO.format(episode), 16 * episode + np.arange(16))
    assert numbers_of(frames_of(select(root))) == list(range(0, 32, 2))


def test_a_camera_that_ran_faster_than_declared_is_not_taken_for_leftovers(tmp_path):
    root = write_timed_dataset(tmp_path, [8, 8], "v2.1")
    write_numbered_video(root / V2_VIDEO.format(0), range(16))
    assert not list_problems(root, "damaged")
    write_numbered_video(root / V2_VIDEO.format(1), range(16))
    assert len(list_problems(root, "damaged")) == 2


def test_a_delisted_episode_is_left_out_and_reported(tmp_path):
    root = write_timed_dataset(tmp_path, [10] * 4)
    edit_table(root / EPISODE_LIST, lambda rows: rows.pop(0))
    assert numbers_of(frames_of(select(root))) == [*range(10), *range(20, 40)]
    assert any("[1], which are left out" in p.text for p in list_problems(root, "metadata"))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_duplicate_and_stray_files_are_left_out_and_reported(tmp_path, version):
    episodes = episodes_of()
    root = write_lerobot(tmp_path, episodes, version)
    original = min(root.glob("data/*/*"))
    duplicate = shutil.copy(original, original.with_stem(f"{original.stem} (1)"))
    edit_table(duplicate, lambda rows: [row.update(action=[0.0, 0.0]) for row in rows])
    original.with_stem(f"{original.stem}99").write_bytes(b"partial")
    np.testing.assert_array_equal(select(root).actions, joined(episodes, "action"))
    notes = " ".join(problem.text for problem in list_problems(root, "metadata"))
    assert "(1).parquet has another copy" in notes
    assert "99.parquet is damaged" in notes


def test_a_hub_mirror_is_fetched_again_unless_the_hub_is_unreachable(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    mirror = write_lerobot(tmp_path / "me/pick", episodes_of([5, 5]))
    (mirror / ".cache/huggingface/download").mkdir(parents=True)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: "snapshot")
    assert fetch_dataset("me/pick") == Path("snapshot")

    def fail(*_, **__):
        raise ConnectionError("offline")

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    assert fetch_dataset("me/pick") == mirror
    for name in ("data", "videos"):
        shutil.rmtree(mirror / name)
    with pytest.raises(lissom.DatasetError, match="offline"):
        fetch_dataset("me/pick")


def write_color_video(path, rgb, matrix, is_full_range):
    """Compute the planes from the standard's coefficients, without FFmpeg's converter."""
    red_weight, blue_weight = {"bt709": (0.2126, 0.0722), "smpte170m": (0.299, 0.114)}[matrix]
    luma = np.dot(rgb, [red_weight, 1 - red_weight - blue_weight, blue_weight])
    chroma = np.array([(rgb[2] - luma) / (1 - blue_weight), (rgb[0] - luma) / (1 - red_weight)]) / 2
    if not is_full_range:
        luma, chroma = 16 + luma * 219 / 255, chroma * 224 / 255
    planes = np.rint(np.repeat([luma, *(128 + chroma)], [64, 16, 16])).astype(np.uint8)
    options = {"colorspace": matrix, "color_range": "pc" if is_full_range else "tv", "crf": "10"}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, options)
        stream.width = stream.height = 64
        frame = av.VideoFrame.from_ndarray(np.tile(planes[:, None], 64), format="yuv420p")
        container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize("python", ["current", pytest.param("lerobot", marks=requires_lerobot)])
def test_video_colors_follow_the_declared_matrix_and_range(tmp_path, python):
    """LeRobot pins an older PyAV."""
    paths = [
        write_color_video(tmp_path / f"{matrix}-{full}.mp4", (200, 40, 60), matrix, full)
        for matrix in ("bt709", "smpte170m")
        for full in (False, True)
    ]
    if python == "current":
        colors = [next(Video(path).frames(0, 1))[9, 9] for path in paths]
    else:
        program = (
            "import sys; from pathlib import Path; from lissom.data.readers.video import Video\n"
            "print([next(Video(Path(p)).frames(0, 1))[9, 9].tolist() for p in sys.argv[1:]])"
        )
        command = [os.environ["LEROBOT_PYTHON"], "-c", program, *paths]
        colors = json.loads(subprocess.check_output(command))
    np.testing.assert_allclose(colors, [(200, 40, 60)] * 4, atol=4)


def add_episode(root, seed):
    actions = np.random.default_rng(seed).normal(size=(200, 2))
    episode = EncodedEpisode.encode({STATE: actions + 1, "action": actions}, "reach", 30)
    LeRobotWriter(root, 30, "arm").add(episode, seed=seed, outcome="success")
    return actions


def test_written_statistics_have_quantiles(tmp_path):
    quantiles = [np.quantile(add_episode(tmp_path, seed), [0.01, 0.99], axis=0) for seed in (0, 1)]
    stats = json.loads((tmp_path / "meta/stats.json").read_text())["action"]
    np.testing.assert_allclose(stats["q01"], np.min(quantiles, axis=0)[0], rtol=1e-5)
    np.testing.assert_allclose(stats["q99"], np.max(quantiles, axis=0)[1], rtol=1e-5)


@requires_lerobot
def test_lerobot_and_lissom_extend_one_dataset_in_turn(tmp_path):
    root = tmp_path / "dataset"
    add_episode(root, 0)
    script = Path(__file__).with_name("lerobot_side.py")
    command = [os.environ["LEROBOT_PYTHON"], script, "resume", root]
    subprocess.run(command, check=True, env=os.environ | {"HF_HOME": str(tmp_path)})
    add_episode(root, 1)
    files = sorted(root.glob("meta/episodes/*/*"))
    rows = [row for file in files for row in pq.read_table(file).to_pylist()]
    assert [(row["episode_index"], row.get("seed")) for row in rows] == [(0, 0), (1, None), (2, 1)]
    assert lissom.inspect(root, quiet=True).frames == 405


@pytest.mark.parametrize(("prefix", "key"), [("traj", "obs"), ("episode", "observations")])
def test_episode_groups_drop_the_final_observation(tmp_path, prefix, key):
    episodes = episodes_of([5] * 11)
    with h5py.File(path := tmp_path / "demos.h5", "w") as file:
        for number, episode in enumerate(episodes):
            group = file.create_group(f"{prefix}_{number}")
            group["actions"], group["rewards"] = episode["action"], np.zeros(5)
            group[f"{key}/qpos"] = np.vstack([episode[STATE], episode["action"][-1:]])
            group[f"{key}/rgb"] = np.concatenate(
                [episode[CAMERA], [numbered(255)]], dtype=np.uint8, casting="unsafe"
            )
            group["env_states/cube"] = np.zeros((6, 13))
    demos = select(path)
    assert demos.spec.shapes == {"qpos": (3,), "rgb": (32, 48, 3)}
    np.testing.assert_array_equal(demos.states, joined(episodes, STATE))
    assert numbers_of(frames_of(demos)) == list(range(55))


def write_umi(path, codec_id):
    """Each frame is a JPEG XL chunk, and every row has its episode's final pose."""
    imagecodecs = pytest.importorskip("imagecodecs")
    episodes, root = episodes_of([6, 6]), zarr.open_group(path, mode="w", zarr_format=2)
    root["meta/episode_ends"] = np.array([6, 12])
    root["data/robot0_eef_pos"], root["data/action"] = (
        joined(episodes, STATE),
        joined(episodes, "action"),
    )
    root["data/robot0_demo_end_pose"] = joined(episodes, STATE)[5::6].repeat(6, axis=0)
    root.create_array("data/camera0_rgb", shape=(12, 32, 48, 3), chunks=(1, 32, 48, 3), dtype="u1")
    header = path / "data/camera0_rgb/.zarray"
    codec = {"id": codec_id, "level": 99, "numthreads": 1}
    header.write_text(json.dumps(json.loads(header.read_text()) | {"compressor": codec}))
    for index, frame in enumerate(joined(episodes, CAMERA).astype(np.uint8)):
        header.with_name(f"{index}.0.0.0").write_bytes(imagecodecs.jpegxl_encode(frame))
    return path


def test_umi_frames_are_decoded_and_its_final_pose_is_no_input(tmp_path):
    demos = select(write_umi(tmp_path, "imagecodecs_jpegxl"))
    assert demos.spec.shapes == {"robot0_eef_pos": (3,), "camera0_rgb": (32, 48, 3)}
    assert numbers_of(frames_of(demos)) == list(range(12))


def test_an_unknown_codec_costs_only_its_array(tmp_path):
    path = write_umi(tmp_path, "future")
    with pytest.raises(lissom.DatasetError, match=r"codec future.*--inputs robot0_eef_pos$"):
        select(path)
    assert len(select(path, inputs=["robot0_eef_pos"]).ends) == 2
    assert not list_problems(path, "damaged")
    assert "not installed" in list_problems(path, "missing")[0].text
