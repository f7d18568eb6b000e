"""The check that a policy uses its cameras, in `train` and in `eval --data`."""

import numpy as np
import pytest

import lissom

OPTIONS = {"width": 32, "batch_size": 128, "horizon": 4}


def make_episode(seed, informative):
    """`top` shows the goal if `informative`. `side` always shows an unrelated position."""
    goal, *unrelated = np.random.default_rng(seed).random(3)
    frames = np.full((2, 8, 16, 32, 3), 40, np.uint8)
    for camera, position in zip(
        frames, [goal if informative else unrelated[1], unrelated[0]], strict=True
    ):
        column = round(3 + 22 * position)
        camera[:, 6:10, column : column + 4] = 220
    action = np.linspace(0, 0.1, 8) + (goal if informative else 0)
    return {"top": frames[0], "side": frames[1], "action": action[:, None]}


def make_dataset(informative, count=80):
    return lissom.Episodes.from_arrays([make_episode(seed, informative) for seed in range(count)])


def test_only_the_informative_camera_raises_the_error(tmp_path, capsys):
    dataset = make_dataset(informative=True)
    lissom.train(dataset, tmp_path, steps=400, holdout=0.1, **OPTIONS)
    printed = capsys.readouterr().err
    assert "checked   8 held-out episodes" in printed
    assert "ignores its cameras" not in printed
    result = lissom.replay(tmp_path, dataset, quiet=True)
    cameras = result.cameras
    assert not cameras.ignored
    assert cameras.original_error == result.error
    assert cameras.errors["top"] > 2 * cameras.errors["side"]
    assert cameras.all_cameras_error == pytest.approx(cameras.errors["top"], rel=0.3)
    assert f"camera    top: error {cameras.errors['top']:.3g}" in str(result)

    # The reference: a dataset in which the frames really are those of the other episode.
    first, second = (make_episode(seed, True) for seed in (100, 101))
    swapped, original = (
        lissom.replay(tmp_path, lissom.Episodes.from_arrays(episodes), episodes=1, quiet=True)
        for episodes in ([first | {"top": second["top"]}, second], [first, second])
    )
    assert original.cameras.errors["top"] == pytest.approx(swapped.error, rel=1e-4)
    assert lissom.replay(tmp_path, lissom.Episodes.from_arrays([first]), quiet=True).cameras is None


def test_a_policy_that_ignores_its_cameras_is_reported_even_when_quiet(tmp_path):
    dataset = make_dataset(informative=False, count=10)
    with pytest.warns(UserWarning, match="ignores its cameras"):
        lissom.train(dataset, tmp_path, steps=2, quiet=True, **OPTIONS)
    result = lissom.replay(tmp_path, dataset, include_trained=True, quiet=True)
    assert result.cameras.ignored
    assert "warning   The policy ignores its cameras" in str(result)
