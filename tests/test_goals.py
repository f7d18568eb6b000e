"""A place that every demonstration brings things to: finding it, learning it, and stalls."""

import numpy as np
import pytest
import torch
from kinds import planned
from samples import pushing

import lissom
from lissom.config import TrainConfig
from lissom.control.restlessness import Restlessness
from lissom.data.readers.formats import open_datasets
from lissom.folder.files import WEIGHTS
from lissom.nets.nearness import Nearness
from lissom.training.augment import Slide, slides
from lissom.training.planning import plan_run

T = np.linspace(0, 1, 40)


def manifest_of(more=lambda seed: {}, parent=None, options=None, **how):
    data = lissom.Episodes.from_arrays([pushing(s, **how) | more(s) for s in range(40)], fps=10)
    return plan_run(data, TrainConfig(**options or {}), parent, quiet=True)[0]


def places(manifest):
    return {goal.column: goal.place for goal in manifest.statistics.goals}


def test_push_t_has_the_goal_that_its_simulator_draws(pusht_zarr):
    manifest = plan_run(open_datasets(pusht_zarr), TrainConfig(inputs=["state"]), None, True)[0]
    assert places(manifest) == pytest.approx({2: 256, 3: 256, 4: np.pi / 4}, rel=0.02)
    assert [(thing.column, thing.carrier) for thing in manifest.statistics.pushed] == [
        (2, 0),
        (3, 1),
    ]
    assert slides(manifest)
    assert manifest.restless


def test_flags_and_still_things_are_no_part_of_a_goal_but_stop_a_slide():
    manifest = manifest_of(
        lambda seed: {"lamp": 1.0 * (T > 0.8), "post": np.full(40, np.sin(seed))}
    )
    assert places(manifest) == pytest.approx({2: 0, 3: 0, 4: 0.8}, abs=0.02)
    assert not slides(manifest)


@pytest.mark.parametrize(
    "how",
    [
        {"told": True},
        {"more": lambda seed: {"other": T * np.sin(seed)}},
        {"more": lambda seed: {"task": np.full(40, "ab"[seed % 2])}},
        {"more": lambda seed: {"camera": np.zeros((40, 32, 32, 3), np.uint8)}},
        {"options": {"episodes": 8}},
        {"options": {"hindsight": False}},
        {"options": {"preset": "amf"}},
    ],
    ids=["told", "partial", "tasks", "camera", "few", "off", "preset"],
)
def test_there_is_no_goal_where_it_might_differ(how):
    manifest = manifest_of(**how)
    assert not places(manifest)
    assert not manifest.restless
    assert manifest.config.warm_start < 0.6


def test_a_policy_with_a_gripper_may_pause():
    def gripping(seed):
        return {"action": np.column_stack([pushing(seed)["action"], T > 0.5])}

    manifest = manifest_of(gripping)
    assert places(manifest)
    assert not manifest.restless


def test_fine_tuning_moves_a_goal_or_gives_it_up():
    parent = planned("goals")[0].model_copy(update={"files": {WEIGHTS: ""}})
    moved = manifest_of(parent=parent, place=(0.3, -0.2))
    assert places(moved) == pytest.approx({2: 0.3, 3: -0.2, 4: 0.8}, abs=0.02)
    assert moved.restless
    scattered = manifest_of(lambda seed: pushing(seed, (np.sin(seed), 0)), parent)
    assert places(scattered) == places(parent)
    assert not scattered.restless
    assert not slides(scattered)
    nearness, states = Nearness(parent.spec, scattered.statistics), torch.randn(2, 3, 5)
    assert torch.equal(nearness(*states), nearness(states[0], None))


def test_an_episode_s_own_end_looks_in_training_as_the_goal_does_in_acting():
    manifest = planned("goals")[0]
    nearness, final = Nearness(manifest.spec, manifest.statistics), torch.randn(1, 5)
    goal = torch.tensor([[0, 0, *places(manifest).values()]])
    taught, seen = (nearness(*pair).view(2, -1) for pair in [(final, final), (goal, None)])
    torch.testing.assert_close(taught[:, 2:5], seen[:, 2:5])
    torch.testing.assert_close(seen[0, 2:5], torch.zeros(3))


def test_the_gap_to_a_pushed_thing_is_turned_into_its_frame():
    manifest, state = planned("goals")[0], torch.randn(9, 5)
    found = Nearness(manifest.spec, manifest.statistics).bearing(state)[:, :4]
    gap = torch.view_as_complex(state[:, 2:4] - state[:, :2]) / manifest.statistics.state_scale[0]
    turned = torch.stack([gap * torch.exp(way * state[:, 4]) for way in (-1j, 1j)], dim=1)
    torch.testing.assert_close(found, 2 * torch.view_as_real(turned).flatten(1), atol=1e-4, rtol=0)


def test_a_slide_moves_all_as_one_and_never_at_the_goal():
    state, previous, actions = torch.randn(50, 5), torch.randn(50, 5), torch.randn(50, 12, 2)
    final = torch.cat([state[:10], state[10:] + 5])
    (now, before), targets = Slide(planned("goals")[0])(state, previous, final, actions)
    shift = (now - state)[:, :2]
    assert not shift[:10].any()
    assert shift[10:].all()
    for moved in now - state, before - previous:
        torch.testing.assert_close(moved, torch.cat([shift, shift, torch.zeros(50, 1)], dim=1))
    torch.testing.assert_close(targets, actions + shift[:, None])


@pytest.mark.parametrize("ticks", [1, 3])
def test_noise_rises_only_after_seconds_of_stalling_short_of_the_goal(ticks):
    manifest = planned("goals")[0]
    goal, rise = torch.tensor([0, 0, *places(manifest).values()]), Restlessness(manifest)

    def factors(state, motion):
        lag, found = torch.zeros(1, 5), {}
        for tick in range(0, 61, ticks):
            now, elapsed = (state + tick * motion)[None], torch.tensor([min(tick, ticks)])
            found[tick], lag = rise(now, now - motion, lag, elapsed)
        return [found[tick].item() for tick in (0, 9, 60)]

    assert factors(goal + 1, 0) == pytest.approx([1, 1, 5], abs=0.01)
    assert factors(goal, 0) == pytest.approx([1, 1, 1])
    assert factors(goal + 1, torch.tensor([0.03, 0, 0, 0, 0])) == pytest.approx([1, 1, 1], abs=0.01)
