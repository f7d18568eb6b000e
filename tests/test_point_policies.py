"""Policies that see point clouds, from training to each way of running them."""

import numpy as np
import pytest
import torch
from samples import flags, frames_of, run_lissom, select, write_zarr
from scenes import BALL, HAND, STEP, Ball, ball_data, ball_episodes
from test_export import Exported

import lissom
from lissom.config import TrainConfig
from lissom.data.readers.formats import open_datasets
from lissom.data.statistics import Scene
from lissom.evaluation.latency import measure_latency
from lissom.nets.point_encoder import Pooling
from lissom.tasks.rendering import Renderer
from lissom.training.batches import Batches
from lissom.training.planning import plan_run
from lissom.training.warp import Warp

SMALL = {"points": 64, "point_width": 32, "width": 32, "batch_size": 128}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return lissom.train(
        ball_data(60), tmp_path_factory.mktemp("ball"), steps=1400, quiet=True, **SMALL
    )


def observations(count=6, seed=100):
    env = Ball()
    return [env.reset(seed=seed)[0]] + [env.step([0.2, 1, -1])[0] for _ in range(count - 1)]


def planned(data, **options):
    return plan_run(data, TrainConfig(**options), None, quiet=True)


def test_it_reaches_a_ball_that_only_the_cloud_shows(folder):
    assert lissom.evaluate(folder, "Ball-v0", episodes=20, workers=1, quiet=True).success >= 0.9
    cut = lissom.evaluate(folder, "Ball-v0", episodes=2, max_steps=5, workers=1, quiet=True)
    assert [record.steps for record in cut.records] == [5, 5]


def test_act_sees_the_points_that_training_saw_however_they_come(folder):
    episode, rng = ball_episodes(1)[0], np.random.default_rng(0)
    learned = frames_of(select([episode], **SMALL))
    policies = [lissom.load(folder), lissom.load(folder), lissom.load(folder, backend="torch")]
    for tick, points in enumerate(episode["point_cloud"][:6]):
        dirty = rng.permutation(np.vstack([points, np.zeros((40, 3)), np.full((40, 3), np.nan)]))
        first, *others = (
            policy.act({"state": episode["state"][tick], "point_cloud": cloud})
            for policy, cloud in zip(policies, (learned[tick], dirty, points), strict=True)
        )
        np.testing.assert_allclose(others, [first, first], atol=1e-3)
    for cloud in (points[:5], points.repeat(1000, axis=0)):
        assert np.isfinite(
            policies[0].act({"state": episode["state"][0], "point_cloud": cloud})
        ).all()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda points: points[:0], "is empty"),
        (lambda points: points * np.nan, "is empty"),
        (lambda points: points * 1000, "its frame and its units"),
        (lambda points: points / 1000, "its frame and its units"),
        (lambda points: points[:, :2], "expected one cloud"),
    ],
)
def test_a_bad_cloud_is_refused_and_leaves_the_episode_as_it_was(folder, spoil, cause):
    (first, second), (policy, reference) = observations(2), map(lissom.load, [folder] * 2)
    np.testing.assert_array_equal(policy.act(first), reference.act(first))
    with pytest.raises(lissom.ObservationError, match=f"'point_cloud' .*{cause}"):
        policy.act(second | {"point_cloud": spoil(second["point_cloud"])})
    np.testing.assert_array_equal(policy.act(second), reference.act(second))


def test_served_and_exported_it_acts_as_it_does_locally(folder, tmp_path):
    local, exported = lissom.load(folder), Exported(lissom.export(folder, tmp_path / "p.onnx").path)
    with lissom.serve(folder, port=0) as server, lissom.connect(server.url, deadline=20) as remote:
        for seen in observations():
            seen["point_cloud"] = seen["point_cloud"][::4][:64]
            seen["point_cloud"][[0, 9]] = [[np.nan], [0]]
            np.testing.assert_allclose(remote.act(seen), local.act(seen), atol=1e-5)
            np.testing.assert_allclose(exported.plan(seen), local.plan, atol=1e-3)
        np.testing.assert_array_equal(
            *(p.replan(observations()[5], delay=2) for p in (remote, local))
        )
    for factor in (0, np.nan, 1000):
        with pytest.raises(Exception, match="out of data bounds"):
            exported.plan(seen | {"point_cloud": seen["point_cloud"] * factor})


def test_it_replays_is_fine_tuned_and_guards(folder, tmp_path):
    data = ball_data(60)
    assert (replayed := lissom.replay(folder, data, quiet=True)).error < replayed.hold_still_error
    lissom.train(data, tmp_path, start_from=folder, steps=2, quiet=True)
    lissom.calibrate(tmp_path, data, quiet=True)
    guard, episode = lissom.Guard.load(tmp_path), ball_episodes(62)[-1]
    seen, chunk = {name: values[5] for name, values in episode.items()}, episode["action"][5:15]
    assert guard(seen, -chunk).score > guard(seen, chunk).score


def test_depth_alone_trains_the_preset_from_the_command_line(tmp_path):
    rng = np.random.default_rng(0)
    episodes = [
        episode | {"depth": rng.integers(0, 1500, (12, 30, 40), np.uint16)}
        for episode in ball_episodes(3, 12)
    ]
    options = {"preset": "kan-we-flow", "inputs": "depth", "intrinsics": [40, 40, 20, 15]}
    options |= {"crop": [-1, -1, 0.3, 1, 1, 1], "camera_pose": np.eye(4).ravel(), "points": 32}
    options |= {"width": 16, "steps": 20, "learning_rate": 0.03}
    data, out = write_zarr(tmp_path / "a.zarr", episodes), tmp_path / "policy"
    result = run_lissom("train", data, "--out", out, *flags(options))
    assert result.returncode == 0, result.stderr
    onnx, reference = (lissom.load(out, backend=name) for name in ("onnx", "torch"))
    for depth in episodes[0]["depth"]:
        plans = onnx.replan({"depth": depth}), reference.replan({"depth": depth / 1000})
        np.testing.assert_allclose(*plans, atol=2e-3)
    assert measure_latency(onnx, 3).calls == 3


@pytest.mark.parametrize("encoder", ["near", "dp3"])
def test_training_on_the_winning_points_has_the_gradient_of_plain_max_pooling(encoder):
    config = TrainConfig(point_encoder=encoder, point_width=16)
    pooling, points = Pooling(config, Scene(centre=(0, 0, 0), spread=1)), torch.randn(3, 50, 3)
    outputs = pooling(points, points[:, 0]), pooling.net.finish(pooling.net(points.mT).amax(2))
    torch.testing.assert_close(*outputs)
    weights = list(pooling.parameters())
    gradients = (torch.autograd.grad(output.pow(3).sum(), weights) for output in outputs)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_the_hand_is_found_only_in_the_clouds_own_frame():
    episodes = ball_episodes(5)
    manifest = planned(lissom.Episodes.from_arrays(episodes))[0]
    assert (manifest.statistics.scenes[0].hand, manifest.config.dropout) == (1, 0)
    for change in (lambda points: points + 0.5, lambda points: points[..., ::-1], np.zeros_like):
        moved = [e | {"point_cloud": change(e["point_cloud"]) + 1e-3} for e in episodes]
        manifest = planned(lissom.Episodes.from_arrays(moved))[0]
        assert (manifest.statistics.scenes[0].hand, manifest.steers_hand) == (None, False)
        assert manifest.config.dropout > 0


@pytest.mark.parametrize("targets", [False, True])
def test_a_warp_keeps_the_hand_rigid_and_the_actions_leading_to_the_ball(targets):
    episodes = ball_episodes(5)
    for episode in episodes if targets else ():
        episode["action"] = episode["state"][:, 1:] + STEP * episode["action"]
    manifest, demos = planned(lissom.Episodes.from_arrays(episodes), points=260, horizon=40)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        batch = Batches(demos, manifest).take(demos.training, np.full(64, 12), 64, shift=False)
        seen, states, actions = Warp(manifest)(batch, (batch.state, batch.previous), batch.actions)
    moves, shift = seen.clouds[0] - batch.clouds[0], (states[0] - batch.state)[:, 1:]
    assert moves[:, -len(BALL) :].std() > 0.005
    assert (moves[:, : len(HAND)] - shift[:, None]).abs().mean() < 0.002
    assert not (states[0] - batch.state)[:, 0].any()
    change = (actions - batch.actions)[:, manifest.config.past :]
    assert targets or not change[batch.actions[:, manifest.config.past :] == 1].any()
    end = change[:, -1] if targets else shift + STEP * change.sum(1)
    ball = moves[:, -len(BALL) :].mean(1)
    assert np.corrcoef(end.flatten(), ball.flatten())[0, 1] > 0.6


def test_only_solved_episodes_within_the_steps_are_collected_with_their_clouds(tmp_path):
    options = {"observe": "points", "only_solved": True, "max_steps": 44, "quiet": True}
    first = lissom.collect("metaworld/reach", tmp_path, episodes=1, **options)
    made = lissom.collect("metaworld/reach", tmp_path, episodes=3, resume=True, **options)
    assert (first.episodes, made.episodes, made.solved) == (1, 3, 3)
    manifest, demos = planned(open_datasets(tmp_path))
    assert manifest.spec.shapes == {"observation.state": (4,), "observation.points": (512, 3)}
    assert np.diff(demos.ends, prepend=0).max() <= 44
    assert manifest.steers_hand
    with pytest.raises(lissom.TaskError, match="has no point cloud"):
        lissom.collect("drift-push", tmp_path / "none", observe="points")


@pytest.mark.parametrize(("name", "thing"), [("metaworld/reach", "goal"), ("stack", "red")])
def test_a_tasks_cloud_lies_where_the_simulator_has_things(name, thing):
    with lissom.find_task(name).make(points=True) as env:
        for seed in range(2):
            seen = env.reset(seed=seed)[0]
            for place, reach in ((seen[thing], 0.035), (seen["robot"], 0.06)):
                assert np.linalg.norm(seen["points"] - place[:3], axis=1).min() < reach


def test_it_drives_a_task_is_recorded_and_is_viewed(folder, tmp_path):
    lissom.run(folder, "Ball-v0", record=tmp_path / "set", seconds=0.3, timeout=5, quiet=True)
    recorded = frames_of(select(tmp_path / "set", points=64, keep_failed=True))
    assert recorded.shape[1:] == (64, 3)
    assert recorded.mean((1, 2)) == pytest.approx(0.25, abs=0.1)
    for source in ({"task": "Ball-v0"}, {"data": ball_data(60)}):
        assert lissom.view(folder, out=tmp_path / "hud", quiet=True, **source).page.exists()


def test_leaving_out_meshes_beyond_the_frame_changes_no_pixel(monkeypatch):
    with lissom.find_task("stack").make(cameras=True, points=True) as env:
        culled = env.reset(seed=0)[0]
        monkeypatch.setattr(Renderer, "_out_of_view", lambda *_: [])
        np.testing.assert_equal(culled, env.reset(seed=0)[0])
