"""Robot calls that fail or block, and cameras that are dead or show the wrong scene."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arms import HOME, NAMES, STATE, SWING, MockArm, replaying, scripted, sweeps
from drawn_robots import run_in_virtual_time
from PIL import Image

import lissom
from lissom.running import servo
from lissom.running.recorder import Recorder

BASE_NAMES, BASE_HOME = (*NAMES[:5], "x.vel"), np.append(HOME[:5], 0)


@pytest.fixture(scope="module")
def base_policy():
    return replaying(sweeps(BASE_HOME, np.append(SWING[:5], 1), BASE_NAMES, grip=None))


class FaultyBase(MockArm):
    """A mobile manipulator whose `method` calls `fault` once its base rolls."""

    def __init__(self, method, fault, rate=200):
        super().__init__(
            BASE_HOME, BASE_NAMES, rate=rate, velocities=[5], start_timeout=1, stop_timeout=0.3
        )
        self.method, self.fault, self.fault_count = method, fault, 0
        self.movements = [(None, [])] * (rate is None)

    def inject_fault(self, method, is_due):
        if method == self.method and is_due:
            self.fault_count += 1
            self.fault(self.fault_count)

    def observe(self):
        self.inject_fault("observe", self.pose[5] > 0.1)
        return super().observe()

    def start(self, motion):
        super().start(motion)
        self.inject_fault("start", True)

    def send(self, command):
        self.inject_fault("send", self.pose[5] > 0.1)
        super().send(command)

    def stop(self):
        super().stop()
        self.inject_fault("stop", True)


@pytest.mark.parametrize(
    ("method", "rate", "is_main_thread"),
    [
        ("send", 200, True),
        ("send", None, True),
        ("observe", 200, False),
        ("start", 200, True),
        ("stop", 200, True),
    ],
)
def test_a_blocked_call_ends_the_run_and_stops_the_robot(
    base_policy, method, rate, is_main_thread, monkeypatch
):
    monkeypatch.setattr(servo, "_SETTLING_TIME_S", 0)
    released = threading.Event()
    robot = FaultyBase(method, lambda count: count > 1 or released.wait(60), rate)

    def run():
        return lissom.run(base_policy, robot, timeout=0.6, seconds=5, quiet=True)

    try:
        with pytest.raises(lissom.RobotError, match=rf"{method}\(\) did not return within"):
            run() if is_main_thread else ThreadPoolExecutor(1).submit(run).result()
        assert robot.pose[5] == 0
        assert robot.stops == (2 if method in ("send", "observe") and rate else 1)
    finally:
        released.set()


@pytest.mark.parametrize("rate", [200, None])
@pytest.mark.parametrize("failure_count", [1, 8])
def test_a_base_is_stopped_after_send_errors(base_policy, failure_count, rate):
    def raise_timeout(count):
        if count <= failure_count:
            raise TimeoutError("no status packet")

    robot = FaultyBase("send", raise_timeout, rate)
    with pytest.raises(TimeoutError, match="no status packet"):
        run_in_virtual_time(base_policy, robot, timeout=2)
    assert robot.pose[5] == 0
    assert robot.stops == (2 if rate else 1)


def test_observe_is_called_on_the_callers_thread(base_policy):
    """A simulator's OpenGL context is bound to it."""
    threads = set()
    robot = FaultyBase("observe", lambda _: threads.add(threading.current_thread()))
    run_in_virtual_time(base_policy, robot, seconds=0.3)
    assert threads == {threading.current_thread()}


def test_an_interrupt_while_saving_loses_no_episode(base_policy, tmp_path, monkeypatch):
    save = Recorder.save

    def interrupt_and_save(*arguments, **notes):
        os.kill(os.getpid(), signal.SIGINT)
        save(*arguments, **notes)

    monkeypatch.setattr(Recorder, "save", interrupt_and_save)
    with pytest.raises(KeyboardInterrupt):
        run_in_virtual_time(base_policy, FaultyBase(None, None), episodes=2, record=tmp_path)
    assert lissom.inspect(tmp_path).episodes == 1


def draw_scene(seed):
    cells = np.random.default_rng(seed).integers(30, 220, (3, 4, 3), np.uint8)
    return np.asarray(Image.fromarray(cells).resize((32, 24), Image.Resampling.BILINEAR))


SCENES = {"top": draw_scene(0), "wrist": draw_scene(1)}
NOISE = np.random.default_rng(0)


def add_noise(frame):
    return (frame + NOISE.integers(-4, 5, frame.shape)).clip(0, 255).astype(np.uint8)


def build_camera_policy(process_frame):
    episodes = [
        {key: episode.tracks[key].read() for key in (STATE, "action")}
        | {name: np.stack([process_frame(v) for _ in range(60)]) for name, v in SCENES.items()}
        for episode in sweeps().episodes[:4]
    ]
    return replaying(lissom.Episodes.from_arrays(episodes, 50))


@pytest.fixture(scope="module")
def noisy_policy():
    return build_camera_policy(add_noise)


class CameraArm(MockArm):
    """Its wrist camera gives `get_wrist_frame(arm)`."""

    def __init__(self, get_wrist_frame, top=SCENES["top"]):
        super().__init__()
        self.get_wrist_frame, self.top = get_wrist_frame, top

    def observe(self):
        frames = {"top": add_noise(self.top), "wrist": self.get_wrist_frame(self)}
        return lissom.Reading(self.pose, frames)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (SCENES["wrist"], "is frozen"),
        (np.zeros((24, 32, 3), np.uint8), "gives blank frames"),
        (np.full((24, 32, 3), (0, 135, 0), np.uint8), "gives blank frames"),
    ],
)
def test_a_camera_that_dies_in_motion_stops_the_arm(noisy_policy, frame, message):
    arm = CameraArm(lambda arm: frame if arm.pose[0] > 4 else add_noise(SCENES["wrist"]))
    with pytest.raises(lissom.RobotError, match=f"camera 'wrist' {message}"):
        run_in_virtual_time(noisy_policy, arm, timeout=0.1)
    arm.assert_safe()
    assert 4 < arm.pose[0] < 32


def test_identical_frames_of_a_still_scene_are_no_fault(noisy_policy):
    """Either the robot is still, or its motion changed no training frame either."""
    still_policy = scripted(sweeps(), lambda _, state: state)
    still_policy.manifest = noisy_policy.manifest
    for policy in (still_policy, build_camera_policy(np.copy)):
        arm = CameraArm(lambda _: SCENES["wrist"])
        assert run_in_virtual_time(policy, arm, seconds=0.8).episodes[0].ticks == 40


def test_readings_that_start_made_stale_are_waited_for(noisy_policy):
    class StallingArm(CameraArm):
        stale_count = 0

        def start(self, motion):
            super().start(motion)
            self.stale_count = 3

        def observe(self):
            self.stale_count -= 1
            return (
                lissom.Reading(self.pose, time=-9) if self.stale_count >= 0 else super().observe()
            )

    arm = StallingArm(lambda _: add_noise(SCENES["wrist"]))
    assert run_in_virtual_time(noisy_policy, arm, seconds=0.2).episodes[0].ticks == 10


@pytest.mark.parametrize(
    ("top", "wrist", "message"),
    [
        (SCENES["top"], draw_scene(2), "camera 'wrist' does not show the training scene"),
        (SCENES["top"], SCENES["top"], "camera 'wrist' does not show the training scene"),
        (SCENES["top"][..., ::-1], SCENES["wrist"], "camera 'top' seems to give BGR"),
        (SCENES["wrist"], SCENES["top"], "cameras 'top' and 'wrist' look swapped"),
        (SCENES["top"], SCENES["wrist"] // 255, "camera 'wrist' gives blank frames"),
    ],
)
def test_a_wrong_camera_is_refused_before_moving(noisy_policy, top, wrist, message):
    arm = CameraArm(lambda _: add_noise(wrist), top)
    with pytest.raises(lissom.RobotError, match=message):
        run_in_virtual_time(noisy_policy, arm)
    assert not arm.movements


def test_a_dry_run_ends_with_a_checklist_and_tolerates_other_lighting(noisy_policy, capsys):
    dimmed = np.roll(SCENES["wrist"] * [0.7, 0.68, 0.65], 1, 1)
    result = run_in_virtual_time(noisy_policy, CameraArm(lambda _: add_noise(dimmed)), dry_run=True)
    topics = [check.topic for check in result.checklist if check.passed]
    assert topics == ["schema"] * 6 + ["pose"] * 5 + ["camera"] * 2 + ["scene"] * 2
    assert "'wrist' resembles the training data" in str(result).splitlines()[-1]
    with pytest.raises(lissom.RobotError, match="--unchecked"):
        run_in_virtual_time(
            noisy_policy, CameraArm(lambda _: draw_scene(2)), dry_run=True, quiet=False
        )
    assert "FAILED  scene   The camera 'wrist'" in capsys.readouterr().err
