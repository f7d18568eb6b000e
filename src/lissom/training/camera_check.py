"""The last stage of training: check that the policy uses its cameras."""

import warnings

from lissom.config import TEST_SEED
from lissom.data.demonstrations import Demonstrations
from lissom.evaluation.camera_swap import IGNORED_MESSAGE, choose_donor
from lissom.evaluation.replay import ReplayCase, replay_cases
from lissom.folder.files import PolicyFiles
from lissom.progress import say

_MAX_EPISODES = 8


def check_camera_use(files: PolicyFiles, demos: Demonstrations, quiet: bool) -> None:
    """Replay held-out episodes, or else training episodes, with other episodes' frames.

    With `quiet`, only a policy that ignores its cameras is reported, as a Python warning.
    """
    recordings = demos.recordings
    if len(recordings) < 2:
        say("camera    not checked, since that takes two episodes", quiet)
        return
    indices = (demos.held_out or range(len(recordings)))[:_MAX_EPISODES]
    cases = [
        ReplayCase(recordings[i], int(demos.idle[i]), choose_donor(recordings[i], recordings))
        for i in indices
    ]
    camera_use = replay_cases(files, cases, recordings, TEST_SEED, quiet=True)[0].cameras
    assert camera_use is not None
    kind = "held-out" if demos.held_out else "training"
    say(f"checked   {len(cases)} {kind} episodes\n{camera_use}", quiet)
    if camera_use.ignored and quiet:
        warnings.warn(IGNORED_MESSAGE, stacklevel=2)
