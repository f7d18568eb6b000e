import os
import shutil

import numpy as np
import pytest
from lerobot_samples import (
    CAMERA,
    LENGTHS,
    STATE,
    edit_info,
    edit_table,
    episodes_of,
    numbered,
    numbers_of,
    write_lerobot,
    write_video,
)
from samples import frames_of, joined, run_lissom, select, snapshot

import lissom
from lissom import ConfigError, DatasetError
from lissom.config import TrainConfig
from lissom.data.demonstrations import Demonstrations
from lissom.data.measuring import measure_statistics
from lissom.data.readers.formats import open_datasets

ALL = list(range(sum(LENGTHS)))
V2_DATA = "data/chunk-000/episode_000001.parquet"
V2_VIDEO = f"videos/chunk-000/{CAMERA}/episode_000001.mp4"
V3_VIDEO = f"videos/{CAMERA}/chunk-000/file-000.mp4"
V3_LIST = "meta/episodes/chunk-000/file-001.parquet"


@pytest.fixture
def v2(tmp_path):
    return write_lerobot(tmp_path / "my [set]", episodes_of(), "v2.1")


@pytest.fixture
def v3(tmp_path):
    return write_lerobot(tmp_path / "set", episodes_of())


def numbered_frames(*numbers):
    return np.array([numbered(number) for number in numbers])


def halve(file):
    os.truncate(file, file.stat().st_size // 2)


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
@pytest.mark.parametrize("stored", ["libx264", "mpeg4", "embedded"])
def test_every_version_gives_what_was_written_and_is_left_alone(tmp_path, version, stored):
    episodes, tasks = episodes_of(), ["lift", "drop", "drop", "lift"]
    root = write_lerobot(tmp_path, episodes, version, stored == "embedded", tasks, stored)
    before, demos = snapshot(root), select(root)
    assert demos.spec.shapes == {STATE: (3,), CAMERA: (32, 48, 3), "task": ()}
    assert (demos.spec.fps, demos.spec.tasks) == (30, ("lift", "drop"))
    np.testing.assert_array_equal(demos.states, joined(episodes, STATE))
    np.testing.assert_array_equal(demos.actions, joined(episodes, "action"))
    np.testing.assert_array_equal(demos.tasks, np.repeat([0, 1, 1, 0], LENGTHS))
    assert numbers_of(frames_of(demos)) == ALL
    assert not lissom.inspect(root).problems
    assert snapshot(root) == before


def test_drifting_time_stamps_do_not_move_frames(v3):
    def drift(rows):
        for row in rows:
            row[f"videos/{CAMERA}/from_timestamp"] += 0.6 / 30

    edit_table(v3 / V3_LIST, drift)
    assert numbers_of(frames_of(select(v3))) == ALL


def test_time_stamps_find_episodes_in_a_video_that_has_more(v3):
    edit_table(v3 / V3_LIST, lambda rows: rows.pop(0))
    edit_table(v3 / "data/chunk-000/file-000.parquet", lambda rows: rows.__delitem__(slice(12, 29)))
    assert numbers_of(frames_of(select(v3))) == ALL[:12] + ALL[29:]


def test_untidy_metadata_gives_the_same_data(v2):
    def untidy(info):
        info["features"][CAMERA]["shape"] = [3, 480, 640]
        info["features"][STATE]["names"] = {"motors": ["a", "b", "c"]}
        info["features"]["action"]["shape"] = None
        info["features"]["observation.ghost"] = {"dtype": "float32", "shape": [2]}
        info["video_path"] = info["video_path"].replace("episode_chunk", "episode_index")
        info.update(total_episodes=10**15, total_frames=7, fps=30.0)

    clean = select(v2)
    edit_info(v2, untidy)
    edit_table(v2 / V2_DATA, lambda rows: [row.update(episode_index=0) for row in rows])
    write_video(v2 / V2_VIDEO, numbered_frames(*range(12, 29), 255))
    (v2 / "data/chunk-000/._episode_000001.parquet").write_bytes(b"\0\5")
    for file in (v2 / "meta").iterdir():
        text = file.read_text().replace("\n", "\r\n\r\n").replace('"length": 9', '"length": 90')
        file.write_bytes(text.encode("utf-8-sig"))
    demos = select(v2)
    np.testing.assert_array_equal(demos.states, clean.states)
    assert numbers_of(frames_of(demos)) == ALL
    assert demos.spec.inputs[0].names == ("a", "b", "c")
    notes = "\n".join(p.text for p in lissom.inspect(v2).problems if p.kind == "metadata")
    for claim in (
        "ghost",
        f"{10**15} episodes",
        "7 frames",
        "(3, 480, 640)",
        "90 frames for episode 2",
    ):
        assert claim in notes


def cut_streamed_video(root):
    """Its index comes first, so it opens and claims every frame."""
    write_video(root / V2_VIDEO, numbered_frames(*range(17)), movflags="faststart")
    os.truncate(root / V2_VIDEO, (root / V2_VIDEO).stat().st_size - 150)


def scramble_video(root):
    content = bytearray((root / V2_VIDEO).read_bytes())
    end = content.index(b"moov") - 4
    content[end - 200 : end] = bytes(200)
    (root / V2_VIDEO).write_bytes(content)


def set_cell(value):
    return lambda root: edit_table(root / V2_DATA, lambda rows: rows[4].update(action=value))


@pytest.mark.parametrize(
    ("harm", "file", "message"),
    [
        (lambda root: halve(root / V2_DATA), V2_DATA, "damaged"),
        (lambda root: (root / V2_DATA).unlink(), V2_DATA, "missing"),
        (
            lambda root: edit_table(root / V2_DATA, lambda rows: rows.pop(5)),
            V2_DATA,
            "after frame 4",
        ),
        (set_cell([0, np.nan, 0]), V2_DATA, "nan at frame 4"),
        (set_cell([0, None, 0]), V2_DATA, "nan at frame 4"),
        (set_cell([0.0, 0.0]), V2_DATA, "different sizes"),
        (set_cell(None), V2_DATA, "different sizes"),
        (lambda root: halve(root / V2_VIDEO), V2_VIDEO, "damaged"),
        (lambda root: (root / V2_VIDEO).unlink(), V2_VIDEO, "missing"),
        (lambda root: (root / V2_VIDEO).write_text("version https://git-lfs"), V2_VIDEO, "LFS"),
        (
            lambda root: write_video(root / V2_VIDEO, numbered_frames(*range(16))),
            V2_VIDEO,
            "16 frames",
        ),
        (
            lambda root: write_video(root / V2_VIDEO, numbered_frames(*range(34))),
            V2_VIDEO,
            "34 frames",
        ),
        (
            lambda root: write_video(root / V2_VIDEO, np.zeros((17, 48, 48, 3), "u1")),
            V2_VIDEO,
            "unlike",
        ),
        (cut_streamed_video, V2_VIDEO, "for its 17 rows"),
        (scramble_video, V2_VIDEO, "damaged|decoded"),
    ],
)
def test_damage_is_named_and_can_be_skipped(v2, harm, file, message):
    harm(v2)
    with pytest.raises(DatasetError, match=rf"episode 1 of.*({message}).*--skip-damaged") as raised:
        select(v2)
    assert str(v2 / file) in str(raised.value)
    assert numbers_of(frames_of(select(v2, skip_damaged=True))) == ALL[:12] + ALL[29:]
    problems = lissom.inspect(v2, decode=True, quiet=True).problems
    assert [problem.episode for problem in problems if problem.kind == "damaged"] == [1]


@pytest.mark.parametrize("cell", [{STATE: None}, {CAMERA: {"bytes": b"?", "path": ""}}])
def test_damage_in_the_very_first_row_does_not_drop_an_input(tmp_path, cell):
    root = write_lerobot(tmp_path, episodes_of(), "v2.1", embedded=True)
    edit_table(root / V2_DATA.replace("1.", "0."), lambda rows: rows[0].update(cell))
    with pytest.raises(DatasetError, match=r"1 of 4 .* episode 0 "):
        select(root)
    assert list(select(root, skip_damaged=True).spec.shapes) == [STATE, CAMERA]


def test_frames_that_were_cut_out_on_purpose_are_not_damage(v2):
    edit_table(
        v2 / V2_DATA, lambda rows: [r.update(frame_index=2 * r["frame_index"]) for r in rows]
    )
    assert len(select(v2).ends) == 4


def test_stored_statistics_are_not_used(v2):
    (v2 / "meta/stats.json").write_text('{"observation.state": {"mean": [NaN], "std": [0]}}')
    demos = select(v2)
    mean = measure_statistics(demos, TrainConfig()).state_mean
    np.testing.assert_allclose(mean, demos.states[demos.training.now].mean(0), rtol=1e-5)


def test_joints_in_another_order_are_refused(v2, v3):
    for root, names in [(v2, ["a", "b", "c"]), (v3, ["b", "a", "c"])]:
        edit_info(root, lambda info, names=names: info["features"]["action"].update(names=names))
    with pytest.raises(DatasetError, match="another order: b, a, c"):
        select([v2, v3])
    with pytest.raises(DatasetError, match="another order: b, a, c"):
        Demonstrations.select(open_datasets(v3), TrainConfig(), select(v2).spec)


def test_a_crashed_v3_recorder_leaves_the_other_files_usable(v3):
    halve(v3 / "data/chunk-000/file-000.parquet")
    with pytest.raises(DatasetError, match=r"2 of 4 .* episode 0 .*file-000.parquet.* episode 1 "):
        select(v3)
    assert numbers_of(frames_of(select(v3, skip_damaged=True))) == ALL[29:]


def test_a_short_joined_video_costs_only_its_last_episode(v3):
    write_video(v3 / V3_VIDEO, numbered_frames(*range(33)))
    with pytest.raises(DatasetError, match=r"1 of 4 .* episode 2 .* 4 frames for its 9 rows"):
        select(v3)
    assert numbers_of(frames_of(select(v3, skip_damaged=True))) == ALL[:29] + ALL[38:]


def test_a_lost_list_of_episodes_costs_only_their_video(v3):
    halve(v3 / V3_LIST)
    assert len(select(v3, inputs=STATE).ends) == 4
    with pytest.raises(DatasetError, match=r"3 of 4 .* does not say which file"):
        select(v3)


def test_a_camera_without_files_gives_the_option_that_works(v2, tmp_path):
    shutil.rmtree(v2 / "videos")
    with pytest.raises(DatasetError, match=rf"declares {CAMERA}.* --inputs {STATE}$"):
        lissom.train(v2, tmp_path / "out", skip_damaged=True)
    assert not (tmp_path / "out").exists()
    assert select(v2, inputs=STATE).spec.shapes == {STATE: (3,)}


@pytest.mark.parametrize("key", ["data_path", "video_path"])
@pytest.mark.parametrize("prefix", ["../twin/", "data/../../twin/", "..\\twin\\", "{twin}/", "C:/"])
def test_paths_cannot_leave_the_folder(v2, key, prefix):
    twin = shutil.copytree(v2, v2.parent / "twin")
    edit_info(v2, lambda info: info.update({key: prefix.format(twin=twin) + info[key]}))
    with pytest.raises(DatasetError, match="outside the dataset"):
        select(v2, skip_damaged=True)


def test_a_cameras_name_cannot_leave_the_folder(v2):
    edit_info(v2, lambda info: info["features"].update({"../../..": info["features"][CAMERA]}))
    with pytest.raises(DatasetError, match="outside the dataset"):
        select(v2)


def test_a_playlist_in_place_of_a_video_is_not_followed(v2):
    shutil.copy(v2 / V2_VIDEO, (v2 / V2_VIDEO).with_name("other.mp4"))
    (v2 / V2_VIDEO).write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(DatasetError, match="is damaged"):
        select(v2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codebase_version": "v1.6"}, "not that of LeRobot v2 or v3"),
        ({"fps": 0}, "not a rate"),
        ({"chunks_size": 0}, "chunks_size"),
        ({"features": None}, "features"),
        ({"data_path": "data/{episode_index:999999999999d}"}, "No episode can be read"),
        ({"data_path": "data/{episode_index.real}"}, "No episode can be read"),
        ({"data_path": ""}, "data_path"),
        ({"data_path": "."}, "info.json is damaged|No episode can be read"),
        ({"data_path": "data/{episode_chunk}{episode_index}.parquet"}, "No episode can be read"),
        ({"video_path": "{video_key:03d}.mp4"}, "info.json is damaged|no video files"),
    ],
)
def test_impossible_metadata_is_refused(v2, change, message):
    edit_info(v2, lambda info: info.update(change))
    with pytest.raises(DatasetError, match=message):
        select(v2)


def test_a_split_action_lists_its_parts(tmp_path):
    episodes = episodes_of()
    for episode in episodes:
        episode["action.arm"], episode["action.hand"] = np.split(episode.pop("action"), [2], axis=1)
        episode["action"] = episode["action.hand"]
    root = write_lerobot(tmp_path, episodes)
    with pytest.raises(ConfigError, match=r"--action action\.arm action\.hand"):
        select(root)
    demos = select(root, action=["action.arm", "action.hand"])
    assert (demos.spec.action_dim, list(demos.spec.shapes)) == (3, [STATE, CAMERA])


def test_openpi_names_need_no_options(tmp_path):
    root = write_lerobot(tmp_path, episodes_of(), "v2.1", embedded=True)
    names = {STATE: "state", CAMERA: "image", "action": "actions"}

    def rename(rows):
        rows[:] = [{names.get(key, key): value for key, value in row.items()} for row in rows]

    for file in root.glob("data/*/*"):
        edit_table(file, rename)
    edit_info(
        root, lambda info: info.update(features={names[k]: v for k, v in info["features"].items()})
    )
    assert select(root).spec.shapes == {"state": (3,), "image": (32, 48, 3)}


def test_a_hub_id_is_found_where_lerobot_recorded_it(v3, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(v3.parents[1]))
    assert numbers_of(frames_of(select(f"{v3.parent.name}/set"))) == ALL


def test_a_hub_id_is_read_from_the_hubs_cache(v3, tmp_path):
    repository, commit = tmp_path / "hub/datasets--someone--arm", "0" * 40
    shutil.copytree(v3, repository / "snapshots" / commit, copy_function=os.symlink)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub")}
    assert "4, with 52 frames" in run_lissom("inspect", "someone/arm", env=environment).stdout
    absent = run_lissom("inspect", "someone/leg", env=environment)
    assert absent.stderr.startswith("error: There is no dataset at someone/leg, and the Hub")
