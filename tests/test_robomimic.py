"""The robomimic tasks, against unmodified robosuite and robomimic's published files."""

import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from samples import select

import lissom
from lissom.tasks.demonstrate import replay_demonstration

SEED, STEP_COUNT = 3, 8
ENV_KWARGS = {"robots": ["Panda"], "control_freq": 10, "lite_physics": False}


@pytest.fixture(scope="module")
def recorded_file(tmp_path_factory):
    """Two Lift episodes of unmodified robosuite, with seeds from SEED, in robomimic's layout."""
    import lissom.tasks.third_party.robomimic  # noqa: F401, I001
    import robosuite

    controller = robosuite.load_composite_controller_config(robot="Panda")
    env_kwargs = ENV_KWARGS | {"controller_configs": controller}
    path = tmp_path_factory.mktemp("robomimic") / "lift.hdf5"
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_name": "Lift", "env_kwargs": env_kwargs})
        file["mask/second"] = [b"demo_1"]
        env = robosuite.make(
            "Lift", has_offscreen_renderer=False, use_camera_obs=False, **env_kwargs
        )
        for index in range(2):
            np.random.seed(SEED + index)  # noqa: NPY002
            env.reset()
            demo, frames = data.create_group(f"demo_{index}"), []
            demo.attrs["model_file"] = env.model.get_xml()
            for action in np.random.default_rng(index).uniform(-1, 1, (STEP_COUNT, 7)):
                env.sim.forward()
                values = env._get_observations(force_update=True)
                frame = {f"obs/{k}": v for k, v in values.items() if k.startswith("robot0_")}
                del frame["obs/robot0_proprio-state"]
                frame |= {"obs/object": values["object-state"], "actions": action}
                frames.append(frame | {"states": env.sim.get_state().flatten()})
                env.step(action)
            for key in frames[0]:
                demo[key] = [frame[key] for frame in frames]
    return path


def test_file_task_matches_robosuite(recorded_file):
    task = lissom.find_task(str(recorded_file))
    assert (task.fps, task.env.max_episode_steps) == (10, 400)
    with task.make() as env, h5py.File(recorded_file) as file:
        for index, demo in enumerate(file["data"].values()):
            observations = [env.reset(seed=SEED + index)[0]]
            observations += [env.step(action)[0] for action in demo["actions"][:-1]]
            for key, expected in demo["obs"].items():
                np.testing.assert_allclose([o[key] for o in observations], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["lift", "square"])
def test_seed_repeats_start_and_idle_policy_fails(name):
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    with lissom.find_task(f"robomimic/{name}").make() as env:
        first, other, repeated = (env.reset(seed=seed)[0]["object"] for seed in (1, 2, 1))
        assert not any(env.step(np.zeros(7))[2] for _ in range(20))
    np.testing.assert_array_equal(first, repeated)
    assert abs(first - other).max() > 0.01
    np.testing.assert_array_equal(np.random.get_state()[1], global_state)  # noqa: NPY002


def test_file_trains_and_evaluates_without_options(recorded_file, tmp_path):
    lissom.train(recorded_file, tmp_path, steps=2, width=8, quiet=True)
    assert lissom.load(tmp_path).spec.fps == 10
    result = lissom.evaluate(tmp_path, str(recorded_file), episodes=1, max_steps=3, quiet=True)
    assert (result.records[0].steps, result.success) == (3, 0)
    with pytest.raises(lissom.TaskError, match="20 Hz"):
        lissom.evaluate(tmp_path, "robomimic/lift")


@pytest.mark.skipif(sys.platform != "linux", reason="the reference renders through EGL")
def test_frames_match_robosuite():
    cameras = ["agentview", "robot0_eye_in_hand"]
    keys = [f"{camera}{suffix}" for suffix in ("_image", "") for camera in cameras]
    with lissom.find_task("robomimic/lift").make(cameras=dict.fromkeys(keys)) as env:
        observation = env.reset(seed=SEED)[0]
    script = (
        f"import sys, numpy, robosuite; cameras = {cameras}; env = robosuite.make('Lift', 'Panda', "
        "camera_names=cameras, camera_heights=84, camera_widths=84); "
        f"numpy.random.seed({SEED}); values = env.reset(); "
        "numpy.save(sys.stdout.buffer, [values[camera + '_image'] for camera in cameras])"
    )
    environment = os.environ | {"MUJOCO_GL": "egl"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    expected = np.load(io.BytesIO(output))[:, ::-1].astype(int)  # robomimic flips the rows.
    frames = np.array([observation[key] for key in keys])
    assert abs(frames[:2] - expected).mean() < 0.05
    assert abs(frames[2:] - expected).mean() < 3


def test_render_takes_the_task_from_the_file(recorded_file, tmp_path):
    result = lissom.render(recorded_file, tmp_path, mask="second", workers=1, quiet=True)
    assert (result.episodes, result.frames) == (1, STEP_COUNT)
    info = json.loads((tmp_path / "meta/info.json").read_text())
    assert info["fps"] == 10
    assert {k: v["shape"] for k, v in info["features"].items() if "observation" in k} == {
        "observation.state": [9],
        "observation.images.agentview": [84, 84, 3],
        "observation.images.robot0_eye_in_hand": [84, 84, 3],
    }
    means = json.loads((tmp_path / "meta/stats.json").read_text())["observation.state"]["mean"]
    with h5py.File(recorded_file) as file:
        keys = "eef_pos", "eef_quat", "gripper_qpos"
        expected = np.hstack([file[f"data/demo_1/obs/robot0_{key}"] for key in keys]).mean(0)
    np.testing.assert_allclose(means, expected, atol=1e-6)
    for data, inputs in ((recorded_file, ()), (tmp_path, "observation.state")):
        groups = select(data, inputs=inputs).spec.action_schema.groups
        assert [(g.quantity, g.mode, g.scale, len(g.measured or ())) for g in groups[:2]] == [
            ("cartesian", "delta", (0.05,) * 3, 3),
            ("rotation", "delta", (0.5,) * 3, 4),
        ]


def set_env_args(file, **env_args):
    file["data"].attrs["env_args"] = json.dumps(env_args)


@pytest.mark.parametrize(
    ("corrupt", "options", "message"),
    [
        (lambda file: None, {"task": "robomimic/square"}, "env_name is Lift; expected NutAssembly"),
        (lambda file: None, {"task": "robomimic/lift"}, "control_freq is 10; expected 20"),
        (lambda file: None, {"mask": "first"}, "no mask 'first'. It has: second"),
        (lambda file: None, {"env_options": {"gravity": 0}}, "cannot create Lift .*'gravity'"),
        (lambda file: file.pop("data/demo_1/states"), {}, r"demo_1 has states .* \(8, 32\)"),
        (set_env_args, {}, "names no robosuite environment"),
        (
            lambda file: set_env_args(file, env_name="Coffee", env_kwargs=ENV_KWARGS),
            {},
            "no environment 'Coffee'. It has .*Lift",
        ),
    ],
)
def test_unfit_file_is_refused_before_writing(recorded_file, tmp_path, corrupt, options, message):
    path = shutil.copy(recorded_file, tmp_path)
    with h5py.File(path, "r+") as file:
        corrupt(file)
    with pytest.raises(lissom.LissomError, match=message):
        lissom.render(path, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["lift", "square"])
def test_published_demonstration_replays(public_data, name):
    path = public_data / f"robomimic/{name}_ph_low_dim_v15.hdf5"
    task = lissom.find_task(f"robomimic/{name}")
    demonstration = task.read_demonstrations(path)[0]
    with task.make() as env, h5py.File(path) as file:
        restored = replay_demonstration(env, demonstration)
        # The file's first relative poses are stale values from before the episode.
        for key, expected in file["data/demo_0/obs"].items():
            np.testing.assert_allclose(restored[key][1:], expected[1:], atol=1e-5)
        open_loop = replace(demonstration, states=demonstration.states[:1])
        assert replay_demonstration(env, open_loop)["next.success"].any()
