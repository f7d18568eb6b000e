import numpy as np
import pytest
from samples import select

EPISODE_COUNT = 8


def create_episodes(draw_patch):
    """The robot waits, and then moves. `draw_patch` gives a patch's level from frames to motion."""
    episodes = []
    for wait in range(10, 10 + 2 * EPISODE_COUNT, 2):
        offsets = np.arange(wait + 31) - wait
        path = 0.02 * np.maximum(offsets, 0)[:, None] * [1, -1]
        frames = np.full((len(path) - 1, 16, 16, 3), 90, np.uint8)
        frames[:, 4:8, 4:8, 1] = draw_patch(offsets[:-1])[:, None, None]
        episodes.append({"state": path[:-1], "top": frames, "action": path[1:]})
    return episodes


def test_idle_frames_are_kept_before_a_cue():
    episodes = create_episodes(lambda offsets: 220 * (offsets >= -3))
    demos = select(episodes)
    assert (demos.cue_camera, demos.idle.any()) == ("top", False)
    assert select(episodes, wait_for_cue=False).idle.all()


@pytest.mark.parametrize(
    "draw_patch",
    [lambda offsets: 220 * (offsets > 0), lambda offsets: 220 * (offsets % 2)],
    ids=["change after the first motion", "flicker"],
)
def test_idle_frames_are_dropped_without_a_cue(draw_patch):
    demos = select(create_episodes(draw_patch))
    assert (demos.cue_camera, demos.idle.all()) == (None, True)
