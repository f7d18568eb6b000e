"""FloraFlow's set-up, temporal ensembling, and the defaults that follow the data."""

import numpy as np
import pytest
import torch
from arms import STATE, TOP, WRIST, pictures, sweeps
from hypothesis import given
from hypothesis import strategies as st

import lissom
from lissom.config import TrainConfig
from lissom.control.ensemble import Ensemble
from lissom.nets.mlp_head import MlpHead
from lissom.nets.model import FlowModel
from lissom.training.planning import plan_run


@pytest.fixture(scope="module")
def floraflow(tmp_path_factory):
    options = {"steps": 5, "width": 32, "batch_size": 8, "image_size": 32, "quiet": True}
    folder = tmp_path_factory.mktemp("floraflow")
    return lissom.train(sweeps(cameras=True), folder, preset="floraflow", **options)


def observe(tick):
    return {STATE: [tick, -60, 60, 50, 0, 30], TOP: pictures()["top"], WRIST: pictures()["wrist"]}


def test_the_preset_takes_ten_calls_for_a_plan_of_sixteen(floraflow):
    policy, calls = lissom.load(floraflow, backend="torch"), []
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: calls.append(inputs[2:]) if isinstance(module, MlpHead) else None
    ):
        plan = policy.replan(observe(0))
    assert plan.shape == (16, 6)
    assert set(plan[:, 5]) <= {2, 30}
    times = [[time.unique().item() for time in call] for call in calls]
    np.testing.assert_allclose(times, np.arange(10).repeat(2).reshape(10, 2) / 10, atol=1e-6)


def test_the_preset_acts_alike_on_both_back_ends(floraflow):
    onnx, reference = (lissom.load(floraflow, backend=name) for name in ("onnx", "torch"))
    for tick in range(6):
        np.testing.assert_allclose(onnx.act(observe(tick)), reference.act(observe(tick)), atol=1e-3)


def test_three_cameras_meet_in_a_bottleneck_of_192():
    frames = {name: np.zeros((9, 128, 128, 3), np.uint8) for name in "abc"}
    data = lissom.Episodes.from_arrays([{"state": np.eye(9), "action": np.eye(9)} | frames])
    manifest, _ = plan_run(data, TrainConfig(preset="floraflow"), None, quiet=True)
    cameras = FlowModel(manifest.spec, manifest.config, manifest.statistics).cameras
    assert (cameras.project.in_features, cameras.margins) == (192, [4, 4, 4])


@given(st.lists(st.integers(1, 5), min_size=1, max_size=12), st.floats(0, 2))
def test_the_ensemble_is_the_weighted_mean_of_all_plans_for_a_tick(gaps, decay):
    horizon, ticks = 6, np.cumsum([0, *gaps])
    ensemble = Ensemble(TrainConfig(past=0, horizon=horizon), decay)
    plans = torch.randn(len(ticks), horizon, 1, generator=torch.Generator().manual_seed(0))
    means = totals = torch.zeros(1, horizon, 1)
    for plan, gap in zip(plans, [0, *gaps], strict=True):
        rows = (torch.arange(horizon) + gap).clamp(max=horizon - 1)
        means, totals = ensemble(plan[None], means[:, rows], totals[:, rows], torch.tensor([gap]))
    for step in range(horizon):
        ages = ticks[-1] - ticks
        reaching = np.flatnonzero(ages + step < horizon)
        planned = plans[reaching, ages[reaching] + step, 0]
        expected = np.average(planned, weights=np.exp(-decay * ages[reaching]))
        assert means[0, step, 0].item() == pytest.approx(expected, abs=1e-5)


def settled(tremor, episodes=10, **options):
    wave = np.sin(np.linspace(0, 9, 1001))[:, None]
    paths = wave + tremor * np.random.default_rng(0).normal(size=(episodes, *wave.shape))
    data = lissom.Episodes.from_arrays([{"state": p[:-1], "action": p[1:]} for p in paths])
    return plan_run(data, TrainConfig(holdout=0, **options), None, quiet=True)[0].config


def test_smooth_demonstrations_give_a_smoother_policy():
    assert (settled(0.01).noise_scale, settled(0.01).ensemble) == (0.4, None)
    assert (settled(0).noise_scale, settled(0).ensemble) == (0.04, 0.3)


def test_much_data_puts_cold_starts_and_near_actions_first():
    few, many = (settled(0.01, episodes) for episodes in (10, 121))
    assert (few.cold_starts, few.discount, many.cold_starts, many.discount) == (0.15, 1, 0.5, 0.8)
    assert settled(0.01, 121, planner="cold").discount == 1


def test_more_data_is_regularised_less():
    assert (settled(0.01).dropout, settled(0.01).weight_decay) == (0.2, 0.2)
    assert settled(0.01, episodes=121).dropout == 0.05


def test_given_settings_and_presets_are_kept():
    given = {"noise_scale": 0.4, "ensemble": None, "dropout": 0.2}
    assert settled(0, episodes=121, **given).model_dump(include=set(given)) == given
    config = settled(0, preset="floraflow", horizon=8)
    assert (config.noise_scale, config.ensemble, config.horizon) == (1, 0.05, 8)
