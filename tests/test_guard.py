"""The gate and the editors, on policies that the tests train and calibrate."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from arms import HOME, STATE, TOP, WRIST, pictures, sweeps
from hypothesis import given
from hypothesis import strategies as st
from samples import LISSOM, reaching_episodes
from scipy import stats

import lissom
from lissom.config import TrainConfig
from lissom.guard import editors
from lissom.guard.flaws import Flaw, Flawed
from lissom.guard.gate import check_enough, p_value
from lissom.guard.rates import Rates
from lissom.rotations import Rotations
from lissom.tasks.catalog import TASKS
from lissom.tasks.demonstrate import demonstrate
from lissom.training.planning import plan_run


def slalom_chunk(seed=1, frame=12, steps=10):
    task = TASKS["slalom"]
    run = demonstrate(task.make(), task.expert_for(seed), seed)
    return {key: values[frame] for key, values in run.items()}, run["action"][frame:][:steps]


def noised(chunk):
    return chunk + np.random.default_rng(0).normal(0, 0.1, chunk.shape)


def noise_left(guard, steps=10):
    """The error of the first five edited actions, as a share of the noise's."""
    pairs = [slalom_chunk(7000 + i, 2 * i, steps) for i in range(15)]
    errors = [(guard(seen, noised(c)).actions - c, noised(c) - c) for seen, c in pairs]
    left, added = abs(np.array(errors))[:, :, :5].mean((0, 2, 3))
    return left / added


@pytest.fixture(scope="module")
def guard(slalom_guard):
    return lissom.Guard.load(slalom_guard)


@pytest.fixture(scope="module")
def arm_guard(arm_policy, tmp_path_factory):
    """Two cameras, position targets, a still joint and a gripper."""
    folder = shutil.copytree(arm_policy, tmp_path_factory.mktemp("guard") / "arm")
    lissom.calibrate(folder, sweeps(cameras=True), alpha=0.05, quiet=True)
    return lissom.Guard.load(folder, alpha=0.05)


def arm_chunk(steps=10):
    episode = sweeps().episodes[0].tracks
    seen = {STATE: episode[STATE].read()[5], TOP: pictures()["top"], WRIST: pictures()["wrist"]}
    return seen, episode["action"].read()[5 : 5 + steps]


@given(st.lists(st.integers(0, 20), min_size=1), st.integers(-1, 21))
def test_a_p_value_counts_the_scores_at_or_above(scores, score):
    expected = (1 + sum(s >= score for s in scores)) / (len(scores) + 1)
    assert p_value(np.sort(scores), score) == expected


def test_too_little_data_says_how_much_is_needed():
    check_enough(199, 5, 0.005)
    with pytest.raises(lissom.ConfigError, match=r"needs 199 chunks.*about 5 such.*to 0.0063"):
        check_enough(160, 4, 0.005)


def test_fifty_demonstrations_calibrate_with_the_defaults(slalom_guard, slalom_demos):
    manifest = lissom.load(slalom_guard).manifest
    assert (manifest.data.episodes, len(manifest.data.held_out)) == (50, 6)
    with pytest.raises(lissom.ConfigError, match="needs 999 chunks"):
        lissom.calibrate(slalom_guard, slalom_demos, alpha=0.001, quiet=True)
    with pytest.raises(lissom.ConfigError, match="needs 999 chunks"):
        lissom.Guard.load(slalom_guard, alpha=0.001)
    with pytest.raises(lissom.ConfigError, match="trained the policy or calibrated its gate"):
        lissom.evaluate_guard(slalom_guard, data=slalom_demos, quiet=True)


@pytest.mark.parametrize(("episodes", "held_out"), [(10, 1), (50, 6), (200, 10)])
def test_a_small_dataset_holds_out_a_larger_share(episodes, held_out):
    data = lissom.Episodes.from_arrays(reaching_episodes(episodes))
    assert len(plan_run(data, TrainConfig(), None, True)[1].held_out) == held_out
    assert not plan_run(data, TrainConfig(holdout=0), None, True)[1].held_out


def test_the_gate_parts_fresh_expert_chunks_from_perturbed_ones(slalom_guard, tmp_path):
    """Calibrated on other episodes alone, as when the training data is not at hand."""
    folder = shutil.copytree(slalom_guard, tmp_path / "copy")
    more = lissom.collect("slalom", tmp_path / "more", episodes=80, seed=500, quiet=True)
    assert lissom.calibrate(folder, more.dataset, quiet=True).episodes == 40
    found = lissom.evaluate_guard(
        folder, task="slalom", episodes=40, alpha=0.1, quiet=True
    ).detection
    assert 0.05 < found.false_positives < 0.17
    for name in ("noised", "laggy"):
        assert found.flaws[name].auroc > 0.97
        assert found.flaws[name].recall > 0.9
    assert found.flaws["slow"].auroc > 0.8  # A policy of 50 demonstrations blurs the pace.


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("steps", [1, 4, 10, 30])
def test_a_chunk_that_passes_comes_back_bit_for_bit(guard, dtype, steps):
    seen, chunk = slalom_chunk(steps=steps)
    verdict = guard(seen, chunk.astype(dtype))
    assert not verdict.edited
    assert verdict.p_value > 0.005
    assert verdict.actions.tobytes() == chunk.astype(dtype).tobytes()


def test_one_action_comes_back_as_one_action(guard):
    seen, chunk = slalom_chunk()
    np.testing.assert_array_equal(guard(seen, chunk[0]).actions, chunk[0])
    assert guard(seen, -chunk[0]).actions.shape == (2,)


@pytest.mark.parametrize("editor", ["warm-start", "grip"])
@pytest.mark.parametrize("steps", [5, 10])
def test_an_edit_leads_back_towards_the_clean_chunk(slalom_guard, editor, steps):
    guard, (seen, chunk) = lissom.Guard.load(slalom_guard, editor=editor), slalom_chunk(steps=steps)
    verdict = guard(seen, noised(chunk))
    assert (verdict.edited, verdict.reason) == (True, "unfamiliar")
    assert verdict.p_value <= 0.005
    assert noise_left(guard, steps) < 0.8
    guard.reset()
    np.testing.assert_array_equal(guard(seen, noised(chunk)).actions, verdict.actions)


def test_a_fork_cannot_change_the_editor(guard):
    with pytest.raises(lissom.ConfigError, match="keeps its editor"):
        guard.fork(editor="grip")


def test_a_verdict_owes_nothing_to_earlier_calls(guard):
    seen, chunk = slalom_chunk()
    first = guard(seen, noised(chunk))
    guard(*slalom_chunk(seed=7001, frame=30))
    np.testing.assert_array_equal(guard(seen, noised(chunk)).actions, first.actions)


def test_grip_follows_the_gradient_of_its_energy(guard):
    seen, chunk = slalom_chunk()
    guard.observe(seen)
    guard.model.expert.open("pull.onnx")
    sight = guard.model.expert.see(guard._buffers, chunk.astype(np.float32))
    rng, times = np.random.default_rng(0), sight.starts(0.5)
    noisy, way = rng.standard_normal((2, *sight.plan.shape), np.float32)

    def energy(z):
        return 0.5 * np.square(z + (1 - times) * sight.field(z, times, times) - sight.plan).sum()

    slope = (energy(noisy + 0.01 * way) - energy(noisy - 0.01 * way)) / 0.02
    assert -(sight.pull(noisy, times)[1] * way).sum() == pytest.approx(slope, rel=0.03, abs=0.01)


def gaussian(mean, spread, plan):
    """The exact flow of independent normal values."""
    ones = np.ones((1, plan.shape[1], 1))

    def field(z, t, _):
        gain = (t * spread**2 - (1 - t)) / ((t * spread) ** 2 + (1 - t) ** 2)
        return mean + gain * (z - t * mean)

    network = SimpleNamespace(known=[ones], noise_scale=1.0)
    return SimpleNamespace(plan=plan, field=field, network=network, starts=lambda t: t * ones)


def test_ddpm_keeps_the_data_s_distribution_and_lift_moves_only_between_unlike_flows():
    rng = np.random.default_rng(0)
    plan = rng.normal(1, 0.5, (1, 4000, 1))
    expert, agent = gaussian(1, 0.5, plan), gaussian(2, 0.5, plan + 1)

    def noise():
        return rng.standard_normal(plan.shape)

    edited = editors.ddpm(expert, expert, 0.6, noise)
    assert (edited.mean(), edited.std()) == pytest.approx((1, 0.5), abs=0.06)
    assert 0.2 < stats.pearsonr(edited.ravel(), plan.ravel()).statistic < 0.8
    np.testing.assert_allclose(editors.lift(expert, expert, 0.3, noise), plan, atol=1e-9)
    moved = editors.lift(gaussian(1, 0.5, agent.plan), agent, 0.3, noise)
    assert abs(moved.mean() - 1) < 0.5


def test_trained_editors_load_only_beside_their_expert(
    slalom_guard, slalom_demos, arm_guard, tmp_path
):
    out = lissom.train_editor(
        slalom_guard, "residual", slalom_demos, tmp_path, steps=400, quiet=True
    )
    assert noise_left(lissom.Guard.load(slalom_guard, editor=out)) < 0.8
    with pytest.raises(lissom.FolderError, match="not empty"):
        lissom.train_editor(slalom_guard, "lift", slalom_demos, tmp_path)
    with pytest.raises(lissom.FolderError, match="other weights"):
        lissom.guard.files.GuardFiles.read(out, arm_guard.manifest, "")
    for editor in ("lift", slalom_guard / "guard"):
        with pytest.raises(lissom.ConfigError, match="Choose warm-start, grip, low-pass, or a"):
            lissom.Guard.load(slalom_guard, editor=editor)


@pytest.mark.parametrize("editor", ["lift", "ddpm", "csa"])
def test_each_trained_editor_edits(slalom_guard, slalom_demos, tmp_path, editor):
    out = lissom.train_editor(slalom_guard, editor, slalom_demos, tmp_path, steps=30, quiet=True)
    guard, (seen, chunk) = lissom.Guard.load(slalom_guard, editor=out), slalom_chunk()
    verdict = guard(seen, noised(chunk))
    assert (guard.model.editor, verdict.reason) == (editor, "unfamiliar")
    assert 0 < abs(verdict.actions - noised(chunk)).max() < 1.5


BAD = [
    (lambda c: np.where(np.arange(10)[:, None] == 7, np.nan, c), r"action\[0\] is nan at step 7"),
    (lambda c: np.vstack([c, c, [[0, np.inf]]]), "at step 20; actions must be finite"),
    (lambda c: 100 * c, "far outside the demonstrations'"),
    (lambda c: c.T, r"shape \(2, 10\); expected \(steps, 2\)"),
    (lambda c: c[None], r"shape \(1, 10, 2\)"),
    (lambda c: c[:0], r"shape \(0, 2\)"),
    (lambda c: np.zeros((5000, 2)), "1 to 4096 steps"),
    (lambda c: [[0, 0], [0]], "not an array"),
    (lambda c: None, "must hold numbers"),
    (lambda c: 0.5, r"shape \(\)"),
]


@pytest.mark.parametrize(("spoil", "message"), BAD)
def test_a_bad_chunk_is_refused_with_its_cause(guard, spoil, message):
    seen, chunk = slalom_chunk()
    with pytest.raises(lissom.ProposalError, match=message):
        guard(seen, spoil(chunk))


@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([0.01, 0.1, 1]))
def test_whatever_comes_out_is_within_the_limits(guard, seed, steps, spread):
    seen, chunk = slalom_chunk(frame=3, steps=steps)
    chunk = chunk + spread * np.random.default_rng(seed).uniform(-0.5, 0.5, chunk.shape)
    actions, shown = guard(seen, chunk).actions, guard.manifest.statistics
    low, high = np.array([shown.action_low, shown.action_high])
    assert actions.shape == chunk.shape
    assert (abs(actions - (low + high) / 2) <= 0.7501 * (high - low)).all()
    assert (abs(np.diff(actions, axis=0)) <= 1.501 * np.array(shown.action_step)).all()


def test_an_arm_s_gripper_stays_the_agent_s_and_a_long_chunk_rejoins_it(arm_guard):
    seen, chunk = arm_chunk(40)
    shaken = chunk.copy()
    shaken[:10:2, :4] += 2
    verdict = arm_guard(seen, shaken)
    assert verdict.reason == "unfamiliar"
    assert np.diff(verdict.actions[:10, 0], 2).std() < 0.5 * np.diff(shaken[:10, 0], 2).std()
    np.testing.assert_array_equal(verdict.actions[:, 5], chunk[:, 5])
    np.testing.assert_allclose(verdict.actions[25:], chunk[25:], atol=1e-4)


def test_moves_in_place_of_positions_are_refused(arm_guard):
    seen, chunk = arm_chunk()
    with pytest.raises(lissom.ProposalError, match="far outside the demonstrations'"):
        arm_guard(seen, chunk - HOME)
    with pytest.raises(lissom.ProposalError, match="far from the robot's"):
        arm_guard(seen, chunk - 40 * np.eye(6)[0])


def test_keys_and_rates_may_differ(arm_guard):
    seen, chunk = arm_chunk(19)
    theirs = {
        "observation/state": seen[STATE],
        "image": seen[TOP],
        "observation/wrist": seen[WRIST],
    }
    expected = arm_guard(seen, chunk[:10]).score
    assert arm_guard.fork(keys={TOP: "image"})(theirs, chunk[:10]).score == expected
    doubled = np.array([np.interp(np.arange(37) / 2, range(19), joint) for joint in chunk.T]).T
    fast = arm_guard.fork(agent_fps=100)
    assert fast(seen, doubled).score == pytest.approx(expected, abs=1e-3)
    for guard, proposed in ((fast, doubled), (arm_guard.fork(agent_fps=25), chunk[::2])):
        edited = guard.fork(alpha=1)(seen, proposed).actions
        np.testing.assert_allclose(edited, proposed, atol=3)


def test_velocities_at_another_rate_need_to_be_told_from_moves(guard):
    seen, chunk = slalom_chunk()
    with pytest.raises(lissom.ConfigError, match="Pass --deltas"):
        guard.fork(agent_fps=20)
    doubled, score = chunk.repeat(2, axis=0), guard(seen, chunk).score
    assert guard.fork(agent_fps=20, deltas=False)(seen, doubled).score == score
    assert guard.fork(agent_fps=20, deltas=True)(seen, doubled / 2).score == score


def test_an_angle_is_resampled_the_short_way_round(guard):
    spec = guard.spec.model_copy(update={"action_rotations": Rotations(angles={0: 360})})
    resampled = Rates(guard.manifest.model_copy(update={"spec": spec}), 5, False).to_guard(
        np.array([[170, 0], [-170, 1]], np.float32)
    )
    np.testing.assert_allclose(resampled, [[170, 0], [180, 0.5], [190, 1]])


def test_the_perturbations_have_their_stated_sizes(guard):
    shown, rng = guard.manifest.statistics, np.random.default_rng(0)
    half = np.subtract(shown.action_high, shown.action_low) / 2
    chunks, poses = rng.normal(size=(2000, 10, 2)), np.ones((2000, 2))
    noisy, lagged, slowed, shifted = (
        Flawed(Flaw(kind=kind), guard.manifest, rng, 2000).chunks(chunks, poses, poses)
        for kind in ("noised", "laggy", "slow", "shift")
    )
    assert np.std((noisy - chunks) / half) == pytest.approx(0.1, rel=0.02)
    assert np.mean(lagged[:, 1:] == lagged[:, :-1]) == pytest.approx(0.6, abs=0.02)
    np.testing.assert_allclose(slowed - 1, 0.6 * (chunks - 1))
    np.testing.assert_allclose(np.linalg.norm((shifted - chunks) / half, axis=-1), 0.1)
    assert np.ptp(shifted - chunks, axis=1).max() < 1e-9


def test_a_policy_reports_unfamiliar_ground(slalom_guard, reach_policy):
    policy, (seen, _) = lissom.load(slalom_guard), slalom_chunk()
    assert policy.p_value is None
    policy.act(seen)
    assert policy.p_value > 0.02
    policy.act(seen | {STATE: np.array([0.28, 0.05])})
    assert policy.p_value < 0.005
    policy = lissom.load(reach_policy)
    policy.act({"state": [150, 120], "goal": [110, 190]})
    with pytest.raises(lissom.FolderError, match="has not been calibrated"):
        _ = policy.p_value


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("gate.safetensors", lambda b: b[:-9], "truncated or damaged"),
        ("guard.json", lambda b: b[:-9], "is damaged"),
        ("guard.json", lambda b: b.replace(b'"format": 1', b'"format": 99'), "Upgrade"),
        ("guard.json", lambda b: b.replace(b'"expert": "', b'"expert": "0'), "other weights"),
    ],
)
def test_a_damaged_or_outdated_calibration_is_named(slalom_guard, tmp_path, name, spoil, message):
    file = shutil.copytree(slalom_guard, tmp_path / "copy") / "guard" / name
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(lissom.FolderError, match=message):
        lissom.Guard.load(tmp_path / "copy")


def test_guarding_does_not_import_torch(slalom_guard):
    seen = {key: value.tolist() for key, value in slalom_chunk()[0].items()}
    script = (
        f"import lissom, sys; guard = lissom.Guard.load({str(slalom_guard)!r}, editor='grip')\n"
        f"assert guard({seen}, [[0.5, 0.5], [-0.5, 1]]).edited and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_command_compares_editors_and_writes_a_report(slalom_guard, tmp_path):
    flags = "--task slalom --agent program --flaws noised=4 --editors warm-start --episodes 12"
    command = [*LISSOM, "guard", "eval", slalom_guard, *flags.split(), "--json"]
    result = json.loads(subprocess.check_output([*command, "--report", tmp_path / "report.html"]))
    cells = {cell["method"]: cell for cell in result["cells"]}
    assert list(cells) == ["agent alone", "warm-start", "warm-start + gate", "expert alone"]
    assert cells["warm-start + gate"]["success"] > cells["agent alone"]["success"]
    assert cells["expert alone"]["wrong_goal"] > 0.3
    assert list(result["detection"]["flaws"]) == ["noised=4"]
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<img src"), page.count("<video src")) == (2, 1)
