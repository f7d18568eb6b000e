"""The baselines' mathematics, against their own papers' notation and closed forms."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_flow import MEAN, SPREAD, gaussian_field, gaussian_spread, gaussian_velocity

from lissom.config import TrainConfig
from lissom.control.planners import PLANNERS
from lissom.control.smoothing import Smoothing
from lissom.flow.consistency import heun_step, karras_times, trajectory_errors
from lissom.flow.diffusion import cosine_times, draw_levels, sample_ddim
from lissom.flow.inpainting import soft_mask, steered
from lissom.flow.schedules import draw_intervals, draw_shared_intervals


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def alpha_bar(level):
    """Nichol and Dhariwal's, for 100 levels."""
    return (
        math.cos((level / 100 + 0.008) / 1.008 * math.pi / 2) / math.cos(0.004 * math.pi / 1.008)
    ) ** 2


def test_sampling_is_ddim_in_its_usual_notation():
    x = noise = torch.randn(5, 1, 1)
    for level in range(100, 0, -10):
        now, then = alpha_bar(level), alpha_bar(level - 10)
        variance = now * SPREAD**2 + 1 - now
        data = MEAN + now**0.5 * SPREAD**2 / variance * (x - now**0.5 * MEAN)
        x = then**0.5 * data + (1 - then) ** 0.5 * (x - now**0.5 * data) / (1 - now) ** 0.5
    sampled = sample_ddim(gaussian_velocity, noise, torch.zeros(5, 1, 1), 10)
    torch.testing.assert_close(sampled, x, atol=2e-3, rtol=0)


def test_four_in_five_streaming_samples_are_staircases():
    times = draw_levels(4000, past=2, horizon=10, stairs=0.8)[..., 0]
    stairs = (times[:, 2:].diff() < 0).all(1)
    assert stairs.float().mean() == pytest.approx(0.8, abs=0.02)
    assert (times[~stairs].diff() == 0).all()
    assert (times[:, :2] == times[:, 2:3]).all()


def test_a_streamed_action_is_denoised_along_one_path_over_a_whole_horizon():
    config = TrainConfig(objective="diffusion", planner="streaming", horizon=5, flow_steps=4)
    planner, noise = PLANNERS["streaming"](config), torch.randn(12, 3, config.tokens, 1)
    plan = left = torch.zeros_like(noise[0])
    for tick, fresh in enumerate(noise):
        inputs = {"elapsed": torch.tensor([min(tick, 1)]), "left": left.roll(-1, 1)}
        plan, left = planner(gaussian_velocity, plan.roll(-1, 1), fresh, inputs)
    entered = noise[-config.horizon, :, -1:]
    whole = sample_ddim(gaussian_velocity, entered, torch.zeros_like(entered), steps=20)
    torch.testing.assert_close(plan[:, config.past], whole[:, 0], atol=2e-3, rtol=0)


def test_cosine_times_run_from_noise_to_data():
    assert cosine_times(torch.tensor([0.0, 1.0])).tolist() == pytest.approx([0, 1], abs=1e-3)


def test_heun_steps_follow_the_exact_flow_over_edms_levels():
    times = karras_times().double()
    assert (0.5 / times - 0.5)[[0, -2, -1]].tolist() == pytest.approx([80, 0.02, 0], abs=1e-4)
    noisy = start = torch.randn(9).double()
    for now, then in pairwise(times[:-1]):
        noisy = heun_step(gaussian_velocity, noisy, now, then)
    exact = start + (times[-2] - times[0]) * gaussian_field(start, times[0], times[-2])
    torch.testing.assert_close(noisy, exact, atol=3e-3, rtol=0)


def test_only_exact_jumps_satisfy_the_teacher():
    def exact(z, starts, ends):
        return gaussian_field(z, starts, ends).nan_to_num(0, 0, 0)

    data, noise = MEAN + SPREAD * torch.randn(500, 1, 1), torch.randn(500, 1, 1)
    assert trajectory_errors(exact, exact, gaussian_velocity, data, noise).abs().max() < 1e-3
    wrong = trajectory_errors(gaussian_velocity, exact, gaussian_velocity, data, noise)
    assert wrong.abs().mean() > 0.02


@given(st.integers(1, 6), st.integers(0, 4))
def test_the_soft_mask_is_the_papers(executed, delay):
    end, expected = 10 - executed, []
    for i in range(-2, 10):
        c = (end - i) / (end - delay + 1)
        expected.append(1 if i < delay else c * math.expm1(c) / (math.e - 1) if i < end else 0)
    mask = soft_mask(2, 10, torch.tensor([executed]), torch.tensor([delay]))
    np.testing.assert_allclose(mask[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize(("time", "strength"), [(0.0, 5), (0.1, 5), (0.5, 2), (0.75, 10 / 3)])
def test_steering_adds_the_pull_through_the_estimate(time, strength):
    z, target, times = torch.randn(6), torch.randn(6), torch.full((6,), time)
    plain = gaussian_velocity(z, times)
    slope = time * SPREAD**2 / gaussian_spread(times) ** 2
    expected = plain + strength * slope * 0.7 * (target - z - (1 - time) * plain)
    with torch.inference_mode():
        found = steered(gaussian_velocity, target, torch.tensor(0.7))(z, times, times)
    torch.testing.assert_close(found, expected)


def test_real_time_chunking_keeps_the_delayed_actions_and_frees_the_last():
    config = TrainConfig(objective="flow-matching", planner="rtc", flow_steps=10)
    prior, noise = torch.full((200, 12, 1), MEAN + SPREAD), torch.randn(200, 12, 1)
    inputs = {"elapsed": torch.tensor([2]), "delay": torch.tensor([2])}
    plan, _ = PLANNERS["rtc"](config)(gaussian_velocity, prior, noise, inputs)
    free, _ = PLANNERS["rtc"](config)(
        gaussian_velocity, prior, noise, inputs | {"elapsed": torch.tensor([0])}
    )
    assert (plan - prior)[:, :4].abs().mean() < 0.4 * (free - prior).abs().mean()
    torch.testing.assert_close(plan[:, 10:], free[:, 10:])


@pytest.mark.parametrize(
    ("planner", "expected"),
    [("cold", [0] * 4), ("uniform", [0.5, 0.5, 0.5, 0]), ("adaptive", [0.5, 0.4286, 0.2708, 0])],
)
def test_each_start_keeps_its_share_of_the_last_plan(planner, expected):
    config = TrainConfig(planner=planner, warm_start=0.5, past=1, horizon=3)
    ones, inputs = torch.ones(1, 4, 1), {"elapsed": torch.tensor([1])}
    plan, _ = PLANNERS[planner](config)(lambda z, *_: 0 * z, ones, 0 * ones, inputs)
    assert plan.flatten().tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_p_m_is_the_share_of_monotone_samples(share):
    starts, _ = draw_intervals(4000, 2, 10, share, cold=0.15)
    steps = starts.diff(dim=1)
    monotone = (steps <= 1e-6).all(1) | (steps >= -1e-6).all(1)
    assert monotone.float().mean() == pytest.approx(share, abs=0.03)


def test_shared_intervals_are_flat():
    starts, ends = draw_shared_intervals(500, 6)
    assert (starts <= ends).all()
    assert not starts.diff(dim=1).any()
    assert not ends.diff(dim=1).any()


def test_smoothing_removes_chatter_and_keeps_a_steady_speed():
    scale, ticks = torch.rand(12, 2) + 0.5, torch.arange(12.0)[:, None]
    ramp, chatter = 3 * ticks + 1, (-1) ** ticks
    smoothed = Smoothing(scale, 1.0)(torch.stack([ramp / scale, chatter / scale])) * scale
    torch.testing.assert_close(smoothed[0], ramp.expand(-1, 2))
    assert smoothed[1, 2:-2].abs().max() < 0.03
