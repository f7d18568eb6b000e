"""Objects in the state that follow the end effector."""

import numpy as np
import pytest
import torch

import lissom
from lissom.config import TrainConfig
from lissom.training.augment import StateAugmenter
from lissom.training.planning import plan_run


def carrying(seed):
    """The hand takes `box` along from tick 20, 0.3 away. `mark` only stands near the hand."""
    steps = np.random.default_rng(seed).normal(size=61)
    hand = np.convolve(steps, np.hanning(15), "same").cumsum()[:, None] / 100 + seed
    box = hand[np.arange(60).clip(min=20)] + 0.3
    return {"hand": hand[:-1], "box": box, "mark": hand[[0] * 60], "action": hand[1:]}


@pytest.fixture(scope="module")
def carried():
    data = lissom.Episodes.from_arrays([carrying(seed) for seed in range(20)])
    return plan_run(data, TrainConfig(state_noise=0, relative="hand"), None, quiet=True)


def test_what_is_carried_is_found(carried):
    (found,) = carried[0].statistics.carried
    assert (found.column, found.carrier, found.offset) == (1, 0, pytest.approx(0.3, abs=1e-5))


def test_a_displaced_hand_takes_along_only_what_it_holds_and_is_led_back(carried):
    state = torch.tensor([[1.0, 1.3, 0]]).repeat(2000, 1)
    previous = state - torch.tensor([[0.1, 0.1, 0], [0.1, 0, 0]]).repeat(1000, 1)
    torch.manual_seed(0)
    (moved, _), _, targets, astray = StateAugmenter(carried[0])(
        state, previous, None, torch.zeros(2000, 12, 1)
    )
    hand, box, mark = (moved - state).T
    torch.testing.assert_close(box[::2], hand[::2])
    assert not box[1::2].any()
    assert not mark.any()
    torch.testing.assert_close(targets[:, -1], 0.03 * targets[:, 0])
    assert targets[astray, 0].abs().min() > targets[~astray, 0].abs().max()
