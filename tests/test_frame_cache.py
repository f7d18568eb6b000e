import os
import tracemalloc

import numpy as np
import pytest
import zarr
from lerobot_samples import (
    CAMERA,
    STATE,
    episodes_of,
    numbered,
    numbers_of,
    write_lerobot,
    write_video,
)
from samples import frames_of, select, write_zarr

import lissom
from lissom.data import frame_cache


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LISSOM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/frames"


@pytest.fixture
def root(tmp_path):
    return write_lerobot(tmp_path / "set", episodes_of(size=(96, 192)), "v2.1")


@pytest.fixture
def decoded(monkeypatch):
    """The numbers of the episodes that get decoded. Adding "stop" interrupts episode 2."""
    numbers, read = [], frame_cache.read_frames

    def counted(episode, camera):
        numbers.append(episode.number)
        for count, frame in enumerate(read(episode, camera)):
            if (episode.number, count) == (2, 4) and "stop" in numbers:
                raise RuntimeError
            yield frame

    monkeypatch.setattr(frame_cache, "read_frames", counted)
    return numbers


def test_frames_are_decoded_once_and_resized_in_proportion(root, decoded):
    assert frames_of(select(root, episodes=2)).shape == (29, 64, 128, 3)
    assert numbers_of(frames_of(select(root))) == list(range(52))
    assert select(root).digest() == select(root).digest()
    assert sorted(decoded) == [0, 1, 2, 3]
    assert frames_of(select(root, image_size=32)).shape == (52, 16, 32, 3)


def test_an_interrupted_episode_is_decoded_again(root, decoded):
    decoded.append("stop")
    with pytest.raises(RuntimeError):
        select(root, episodes=3)
    decoded.clear()
    assert numbers_of(frames_of(select(root))) == list(range(52))
    assert 2 in decoded
    assert 0 not in decoded


def test_a_changed_video_is_noticed_even_at_its_old_date(root, cache):
    video = root / f"videos/chunk-000/{CAMERA}/episode_000000.mp4"
    before, stamp = select(root).digest(), video.stat()
    write_video(video, np.array([numbered(200, (96, 192))] * 12))
    os.utime(video, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    demos = select(root)
    assert numbers_of(frames_of(demos))[:13] == [200] * 12 + [12]
    assert demos.digest() != before
    assert len(list(cache.iterdir())) == 1


def test_a_changed_zarr_chunk_is_noticed(tmp_path):
    episodes = [{"state": e[STATE], "img": e[CAMERA], "action": e["action"]} for e in episodes_of()]
    path = write_zarr(tmp_path / "a.zarr", episodes)
    select(path)
    zarr.open_group(path)["data/img"][3] = numbered(99)
    assert numbers_of(frames_of(select(path)))[2:5] == [2, 99, 4]


def test_a_truncated_cache_is_rebuilt(root, cache):
    select(root)
    (file,) = cache.iterdir()
    os.truncate(file, 1000)
    assert numbers_of(frames_of(select(root))) == list(range(52))


def test_arrays_leave_nothing_in_the_cache(cache):
    demos = select(episodes_of())
    assert numbers_of(frames_of(demos)) == list(range(52))
    del demos
    assert not list(cache.iterdir())


def test_too_little_disk_is_explained(root, monkeypatch):
    usage = frame_cache.shutil.disk_usage(root)._replace(free=1000)
    monkeypatch.setattr(frame_cache.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(lissom.FolderError, match=r"GiB free.*LISSOM_CACHE"):
        select(root)


def test_memory_does_not_grow_with_the_frames(tmp_path):
    peaks = []
    for count in (2, 20):
        root = write_lerobot(tmp_path / str(count), episodes_of([40] * count, (128, 128)), "v2.1")
        tracemalloc.start()
        select(root)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    added_frames = 18 * 40 * 128 * 128 * 3
    assert peaks[1] - peaks[0] < 0.1 * added_frames
