import json
import os
import shutil

import cv2
import h5py
import numpy as np
import pytest
from lerobot_samples import CAMERA, LENGTHS, STATE, episodes_of, numbers_of, write_lerobot
from samples import frames_of, joined, select, snapshot, write_zarr

import lissom
from lissom import ConfigError, DatasetError

ALL = list(range(sum(LENGTHS)))


def plain(episodes):
    return [{"state": e[STATE], "img": e[CAMERA], "action": e["action"]} for e in episodes]


def write_robomimic(path, episodes, task=None):
    with h5py.File(path, "w") as file:
        for number, episode in enumerate(episodes):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"], demo["states"] = episode["action"], episode[STATE]
            demo["rewards"] = demo["dones"] = np.zeros(len(episode[STATE]))
            demo["obs/eef_pos"], demo["next_obs/eef_pos"] = episode[STATE], episode["action"]
            demo["obs/agentview_image"] = demo["next_obs/agentview_image"] = episode[CAMERA]
        if task:
            file["data"].attrs["problem_info"] = json.dumps({"language_instruction": task})
    return path


def write_aloha(folder, episodes, compressed=False):
    for number, episode in enumerate(episodes):
        with h5py.File(folder / f"episode_{5 * number}.hdf5", "w") as file:
            file["action"] = np.tile(episode["action"], 5)[:, :14]
            file["observations/qpos"] = file["observations/qvel"] = np.tile(episode[STATE], 5)[
                :, :14
            ]
            frames = episode[CAMERA] * np.uint8([1, 1, 0])
            if compressed:
                jpegs = [cv2.imencode(".jpg", frame)[1] for frame in frames]
                frames = [np.pad(jpeg, (0, 4000 - len(jpeg))) for jpeg in jpegs]
                file["compress_len"] = [[len(jpeg) for jpeg in jpegs]]
            file["observations/images/top"] = frames
    return folder


def test_robomimic_is_read_in_order_without_its_future(tmp_path):
    episodes = episodes_of([5] * 12)
    path = write_robomimic(tmp_path / "demos.hdf5", episodes)
    with h5py.File(path, "a") as file:
        file["mask/valid"] = np.array([b"demo_10", b"demo_3"])
    before, demos = snapshot(path), select(path)
    assert demos.spec.shapes == {"eef_pos": (3,), "agentview_image": (32, 48, 3)}
    np.testing.assert_array_equal(demos.states, joined(episodes, STATE))
    assert numbers_of(frames_of(demos)) == list(range(60))
    assert (demos.held_out, demos.spec.fps) == ((3, 10), None)
    assert snapshot(path) == before


def test_isaac_lab_extras_are_not_inputs(tmp_path):
    episodes = episodes_of()
    with h5py.File(tmp_path / "isaac.hdf5", "w") as file:
        for number, episode in enumerate(episodes):
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs["success"] = number != 2
            demo["actions"] = demo["processed_actions"] = episode["action"]
            demo["obs/actions"], demo["obs/joint_pos"] = 0 * episode["action"], episode[STATE]
            demo["states/articulation/robot/joint_position"] = episode["action"]
            demo["initial_state/articulation/robot/joint_position"] = episode[STATE][:1]
    demos = select(tmp_path / "isaac.hdf5")
    assert demos.spec.shapes == {"joint_pos": (3,)}
    del episodes[2]  # It is marked as a failure.
    np.testing.assert_array_equal(demos.actions, joined(episodes, "action"))
    (problem,) = lissom.inspect(tmp_path / "isaac.hdf5").problems
    assert "episode 2" in problem.text


def test_a_folder_of_files_with_instructions_is_multi_task(tmp_path):
    for task in ("open", "shut"):
        write_robomimic(tmp_path / f"{task}_demo.hdf5", episodes_of(), task)
    demos = select(tmp_path)
    assert demos.spec.tasks == ("open", "shut")
    assert numbers_of(frames_of(demos)) == 2 * ALL


@pytest.mark.parametrize("compressed", [False, True])
def test_aloha_gives_the_recorded_colours_and_two_grippers(tmp_path, compressed):
    demos = select(write_aloha(tmp_path, episodes_of(), compressed))
    assert demos.spec.shapes == {"qpos": (14,), "images/top": (32, 48, 3)}
    assert [gripper.dim for gripper in demos.spec.grippers] == [6, 13]
    assert numbers_of(frames_of(demos)) == ALL
    red, _, blue = frames_of(demos).mean((0, 1, 2))
    assert red > 5 * blue


def test_a_mobile_base_is_not_silently_left_out(tmp_path):
    with h5py.File(write_aloha(tmp_path, episodes_of([9])) / "episode_0.hdf5", "a") as file:
        file["base_action"] = np.zeros((9, 2))
    with pytest.raises(ConfigError, match="--action action base_action"):
        select(tmp_path)


def replace_with(key, make):
    def harm(path):
        with h5py.File(path, "a") as file:
            old = file.pop(key)[()]
            make(file, key, old)

    return harm


def link_out(file, key, _):
    file[key] = h5py.ExternalLink(file.filename.replace("_5", "_0"), key)


def store_outside(file, key, old):
    file.create_dataset(key, old.shape, old.dtype, external=[(__file__, 0, old.nbytes)])


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: os.truncate(path, 3000), "damaged"),
        (replace_with("observations/qpos", lambda f, k, old: f.update({k: old[1:]})), "16 frames"),
        (
            replace_with("observations/images/top", lambda f, k, old: f.update({k: old[3:]})),
            "14 fr",
        ),
        (replace_with("observations/qpos", lambda f, k, old: f.update({k: old[:, 1:]})), "shape"),
        (replace_with("observations/qpos", lambda *_: None), "no 'qpos'"),
        (replace_with("action", lambda f, k, _: f.create_dataset(k, (10**12, 14), "f4")), "limit"),
        (
            replace_with("action", lambda f, k, _: f.create_dataset(k, (17, 14), "f4")),
            "never written",
        ),
        (replace_with("observations/qpos", link_out), "another file"),
        (replace_with("observations/qpos", store_outside), "another file"),
    ],
)
def test_damaged_hdf5_is_named_and_can_be_skipped(tmp_path, harm, message):
    harm(write_aloha(tmp_path, episodes_of()) / "episode_5.hdf5")
    with pytest.raises(DatasetError, match=f"episode 5 of .*{message}"):
        select(tmp_path)
    assert numbers_of(frames_of(select(tmp_path, skip_damaged=True))) == ALL[:12] + ALL[29:]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("inside", [".", "a.zarr"])
def test_zipped_zarr_with_nested_groups(tmp_path, zarr_format, inside):
    episodes = [e | {"obs/force": e["state"][:, :1]} for e in plain(episodes_of())]
    folder = write_zarr(tmp_path / "a.zarr", episodes, zarr_format, chunks=10)

    def zipped():
        return shutil.make_archive(
            tmp_path / "b.zarr", "zip", folder if inside == "." else tmp_path, inside
        )

    demos = select(zipped())
    assert demos.spec.shapes == {"obs/force": (1,), "state": (3,), "img": (32, 48, 3)}
    np.testing.assert_array_equal(frames_of(demos), joined(episodes, "img"))
    (folder / "data/img" / ("5.0.0.0" if zarr_format == 2 else "c/5/0/0/0")).unlink()
    with pytest.raises(DatasetError, match=r"1 of 4 .* episode 3 .* chunk .*img.* is missing"):
        select(zipped())


@pytest.mark.parametrize(
    "spell",
    [
        lambda frames: frames.astype(np.float32),
        lambda frames: frames / 255,
        lambda frames: frames.transpose(0, 3, 1, 2),
    ],
)
def test_images_may_be_floats_or_channels_first(spell):
    episodes = plain(episodes_of())
    for episode in episodes:
        episode["img"] = episode["img"] // 2 + 30
    spelt = [episode | {"img": spell(episode["img"])} for episode in episodes]
    np.testing.assert_array_equal(frames_of(select(spelt)), joined(episodes, "img"))


@pytest.mark.parametrize("bad", [np.nan, -1.0, 300.0])
def test_float_images_out_of_range_are_refused(bad):
    episodes = [e | {"img": e["img"] / 255} for e in plain(episodes_of())]
    episodes[1]["img"][3, 0, 0] = bad
    with pytest.raises(DatasetError, match=r"episode 1 .* frame 3 of img has values"):
        select(episodes)


def test_datasets_join_whatever_their_format_and_resolution(tmp_path):
    small, large = episodes_of(), episodes_of([6, 7], size=(64, 96))
    first = write_lerobot(tmp_path / "a", small)
    demos = select(
        [first, write_lerobot(tmp_path / "b", large, "v2.1"), lissom.Episodes.from_arrays(small)]
    )
    assert numbers_of(frames_of(demos)) == ALL + ALL[:13] + ALL
    np.testing.assert_array_equal(demos.actions, joined(small + large + small, "action"))
    assert not demos.spec.tasks


def test_datasets_that_do_not_fit_together_are_refused(tmp_path):
    first = write_lerobot(tmp_path / "a", episodes_of(), tasks=["a", "b", "a", "b"])
    for episodes, fps, message in [
        (episodes_of(), 10, "one rate"),
        (plain(episodes_of()), 30, f"memory has no '{STATE}'"),
        (episodes_of(), 30, "names none.*--ignore-task"),
    ]:
        with pytest.raises(lissom.LissomError, match=message):
            select([first, lissom.Episodes.from_arrays(episodes, fps)], skip_damaged=True)
