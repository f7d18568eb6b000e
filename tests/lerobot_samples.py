"""LeRobot datasets made as a home-made exporter would, apart from Lissom's own writer."""

import io
import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

CAMERA, STATE = "observation.images.top", "observation.state"
LENGTHS = (12, 17, 9, 14)


def numbered(number, size=(32, 48)):
    """A frame that spells its number in black and white bars, which survive any codec."""
    bits = (number >> np.arange(8) & 1).astype(np.uint8)
    return np.tile(255 * bits.repeat(size[1] // 8)[:, None], (size[0], 1, 3))


def numbers_of(frames):
    bars = frames[..., 1].reshape(len(frames), frames.shape[1], 8, -1).mean((1, 3))
    return ((bars > 127) @ (1 << np.arange(8))).tolist()


def episodes_of(lengths=LENGTHS, size=(32, 48)):
    rng, episodes = np.random.default_rng(0), []
    for start, length in zip(np.cumsum([0, *lengths]), lengths, strict=False):
        path = rng.normal(size=(length + 1, 3)).cumsum(0).astype(np.float32)
        frames = np.array([numbered(start + i, size) for i in range(length)])
        episodes.append({STATE: path[:-1], CAMERA: frames, "action": path[1:]})
    return episodes


def write_video(path, frames, codec="libx264", **container):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=container) as file:
        stream = file.add_stream(codec, 30, {"g": "5"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        file.mux(stream.encode())


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=10)


def edit_table(path, edit):
    rows = pq.read_table(path).to_pylist()
    edit(rows)
    write_table(path, rows)


def edit_info(root, edit):
    info = json.loads((root / "meta/info.json").read_text())
    edit(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def _png(frame):
    content = io.BytesIO()
    Image.fromarray(frame).save(content, "png")
    return {"bytes": content.getvalue(), "path": "frame.png"}


def write_lerobot(root, episodes, version="v3.0", embedded=False, tasks=None, codec="libx264"):
    """In v3.0, a data file holds two episodes and a video file three."""
    joined, tasks = version == "v3.0", tasks or ["reach"] * len(episodes)
    texts, tables, videos, listed = list(dict.fromkeys(tasks)), {}, {}, []
    if joined:
        data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    else:
        data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    for number, episode in enumerate(episodes):
        place = {"chunk_index": 0, "episode_chunk": number // 3, "episode_index": number}
        rows = tables.setdefault(data_path.format(file_index=number // 2, **place), [])
        path = video_path.format(file_index=number // 3, video_key=CAMERA, **place)
        video, length = videos.setdefault(path, []), len(episode["action"])
        for i in range(length):
            row = {key: values[i].tolist() for key, values in episode.items() if key != CAMERA}
            row |= {"frame_index": i, "episode_index": number, "next.reward": 1.0}
            row["task_index"] = texts.index(tasks[number])
            rows.append(row | ({CAMERA: _png(episode[CAMERA][i])} if embedded else {}))
        entry = {"episode_index": number, "tasks": [tasks[number]], "length": length}
        if joined:
            entry |= {"data/chunk_index": 0, "data/file_index": number // 2}
            span = {"from_timestamp": len(video) / 30, "to_timestamp": (len(video) + length) / 30}
            span |= {"chunk_index": 0, "file_index": number // 3}
            entry |= {f"videos/{CAMERA}/{key}": value for key, value in span.items()}
        video += list(episode[CAMERA])
        listed.append(entry)
    for path, rows in tables.items():
        write_table(root / path, rows)
    for path, frames in videos.items() if not embedded else ():
        write_video(root / path, np.array(frames), codec)
    (root / "meta").mkdir()
    if joined:
        write_table(root / "meta/episodes/chunk-000/file-000.parquet", listed[:1])
        write_table(root / "meta/episodes/chunk-000/file-001.parquet", listed[1:])
        rows = [{"task_index": i, "__index_level_0__": text} for i, text in enumerate(texts)]
        write_table(root / "meta/tasks.parquet", rows)
    else:
        rows = [{"task_index": i, "task": text} for i, text in enumerate(texts)]
        (root / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, listed)))
        (root / "meta/tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    features = {k: {"dtype": "float32", "shape": v.shape[1:]} for k, v in episodes[0].items()}
    features[CAMERA]["dtype"] = "image" if embedded else "video"
    info = {"codebase_version": version, "fps": 30, "chunks_size": 3, "features": features}
    info |= {"total_episodes": len(episodes), "data_path": data_path, "video_path": video_path}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root
