"""The real-time loop, on an arm that keeps every command. No test asserts a speed."""

import json
import os
import pty
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from arms import FPS, HOME, NAMES, STATE, SWING, TOP, MockArm, pictures, replaying, scripted, sweeps
from PIL import Image
from samples import LISSOM, frames_of, run_lissom, select, snapshot

import lissom
from lissom.cache import cache_folder
from lissom.running import servo
from lissom.running.clock import Clock
from lissom.running.link import Link

DATA = sweeps()
PLAYED = DATA.episodes[0].tracks["action"].read()


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(servo, "_SETTLING_TIME_S", 0.05)


def run(policy, arm, **options):
    return lissom.run(policy, arm, **{"seconds": 0.4, "timeout": 2, "quiet": True} | options)


def test_an_arm_follows_the_plan_smoothly_and_no_faster_than_it_was_taught():
    arm, began = MockArm(), time.monotonic()
    result = run(replaying(DATA), arm, seconds=1)
    assert time.monotonic() - began > 1
    arm.assert_safe()
    assert (result.episodes[0].ticks, result.policy.target_hz, result.servo.target_hz) == (
        50,
        50,
        200,
    )
    assert result.policy.rate_hz < 50.1
    assert arm.commands[:, 0].max() == pytest.approx(PLAYED[:, 0].max(), abs=1)
    assert set(arm.commands[:, 5]) == {30, 2}  # The gripper is not smoothed.
    assert len(np.unique(arm.commands[:, 0])) > 100


def test_the_arm_goes_slowly_and_straight_to_its_start_before_each_episode():
    arm, asked = MockArm(np.add(HOME, [4, 2, 0, 0, 0, -28])), []

    class Asker(lissom.Operator):
        def confirm(self, what):
            asked.append((what.split()[0], len(arm.movements)))

    run(replaying(DATA), arm, episodes=2, seconds=0.2, start=HOME, operator=Asker())
    arm.assert_safe()
    assert asked == [("move", 0), ("begin", 1), ("move", 2), ("begin", 3)]
    (slow, way), (fast, _), (_, back), _ = arm.movements
    np.testing.assert_allclose(slow.speed, 0.2 * fast.speed)
    np.testing.assert_allclose([way[-1], back[-1]], [HOME] * 2, atol=1e-6)
    way = np.array(way) - HOME
    np.testing.assert_allclose(way[:, 0], 2 * way[:, 1], atol=1e-6)
    assert (way[way[:, 0] > 1e-6, 5] == -28).all()  # It opens only on arrival.


def test_a_wild_policy_is_held_inside_the_robots_own_limits():
    rng = np.random.default_rng(0)
    policy = scripted(DATA, lambda n, _: HOME + 1e4 * rng.normal(1, 1, (10, 6)))
    arm = MockArm(high=[38, 0, 90, 90, 90, 30], speed=120, acceleration=900, jerk=4e4)
    result = run(policy, arm, seconds=1)
    arm.assert_safe()
    motion = arm.movements[-1][0]
    assert (motion.speed[0], motion.acceleration[0], motion.jerk[0]) == (120, 900, 4e4)
    assert 30 < arm.commands[:, 0].max() <= 38
    assert result.episodes[0].limited > 40


def test_a_cartesian_arm_keeps_to_its_workspace_and_off_the_table():
    from lissom.robots.tool import Tool

    home, tool = np.array([0.4, 0, 0.3]), Tool("fixed")
    data = sweeps(home, np.array([0.2, 0.2, -0.2]), tool.names, grip=None)
    arm = MockArm(home, tool.names, tool=tool)
    run(scripted(data, lambda *_: [9, 9, -9]), arm, seconds=1, workspace=[0, -1, 0, 0.5, 1, 1])
    arm.assert_safe()
    lowest = min(e.tracks["action"].read()[:, 2].min() for e in data.episodes)
    np.testing.assert_allclose(arm.pose[[0, 2]], [0.5, lowest - 0.01], atol=2e-3)


def fail(error):
    raise error


FAULTS = {
    "stale": (lambda arm: lissom.Reading(arm.pose, time=time.monotonic() - 9), "stale"),
    "hung": (
        lambda arm: time.sleep(1) or lissom.Reading(arm.pose),
        r"observe\(\) did not return within 0.5 s",
    ),
    "nan": (lambda arm: lissom.Reading(arm.pose * np.nan), "pose is"),
    "error": (lambda _: fail(OSError("unplugged")), "unplugged"),
    "ctrl-c": (lambda _: os.kill(os.getpid(), signal.SIGINT) or time.sleep(5), None),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_in_mid_motion_brings_the_arm_to_a_controlled_stop(kind, tmp_path):
    fault, message = FAULTS[kind]

    class Failing(MockArm):
        def observe(self):
            return fault(self) if self.pose[0] > 12 else super().observe()

    arm = Failing()
    with pytest.raises((lissom.RobotError, OSError, KeyboardInterrupt), match=message):
        run(replaying(DATA), arm, seconds=5, timeout=0.5, record=tmp_path)
    arm.assert_safe()
    assert 12 < arm.pose[0] < 32
    assert lissom.inspect(tmp_path).frames > 5  # What was recorded so far is kept.


@pytest.mark.parametrize("late", [True, False])
def test_a_late_or_a_broken_plan_brings_the_arm_to_a_controlled_stop(late):
    def script(n, _):
        if n == 15:
            return time.sleep(1.5) or HOME if late else np.nan
        return PLAYED[n : n + 10]

    arm = MockArm()
    with pytest.raises(lissom.LissomError, match="has not come" if late else "no finite plan"):
        run(scripted(DATA, script), arm, seconds=5, timeout=0.5)
    arm.assert_safe()
    assert arm.pose[0] > 10


def test_stale_sensors_stop_the_move_to_the_start_too():
    class Failing(MockArm):
        def observe(self):
            return FAULTS["stale"][0](self) if self.pose[0] < 28 else super().observe()

    arm = Failing(np.add(HOME, [30, 0, 0, 0, 0, 0]))
    with pytest.raises(lissom.RobotError, match="stale"):
        run(replaying(DATA), arm)
    arm.assert_safe()
    assert arm.pose[0] > 5


def test_a_recording_never_touches_another_dataset(tmp_path):
    other = shutil.copytree(Path(__file__).parent / "fixtures/lerobot-0.7.1", tmp_path / "other")
    before, arm = snapshot(other), MockArm()
    with pytest.raises(lissom.FolderError, match="not a recording"):
        run(replaying(DATA), arm, record=other)
    assert (snapshot(other), arm.movements) == (before, [])


def test_a_second_ctrl_c_does_not_cut_the_stop_short():
    class Impatient(MockArm):
        def send(self, command):
            super().send(command)
            self.past = getattr(self, "past", 0) + (command[0] > 12)
            if self.past in (1, 5):
                os.kill(os.getpid(), signal.SIGINT)

    arm = Impatient()
    with pytest.raises(KeyboardInterrupt):
        run(replaying(DATA), arm, seconds=5)
    arm.assert_safe()


def test_a_command_that_fails_ends_the_run_and_still_stops_the_robot():
    class Refusing(MockArm):
        def send(self, command):
            super().send(command if command[0] < 5 else fail(OSError("reflex")))

    arm = Refusing()
    with pytest.raises(OSError, match="reflex"):
        run(replaying(DATA), arm)
    assert arm.stops == 2


def test_a_velocity_is_zero_whenever_the_robot_stops():
    names = (*NAMES[:5], "x.vel")
    data = sweeps(np.append(HOME[:5], 0), np.append(SWING[:5], 1), names, grip=None)
    arm = MockArm(np.append(HOME[:5], 0), names, velocities=[5])
    run(replaying(data), arm)
    assert arm.commands[:, 5].max() > 0.5
    assert not np.array(arm.movements[0][1])[:, 5].any()
    assert arm.pose[5] == 0


def test_slow_first_plans_are_spent_before_moving_and_skip_nothing(tmp_path):
    def script(n, _):
        time.sleep(0.3 * (n == 0))
        return PLAYED[n : n + 10]

    result = run(scripted(DATA, script), MockArm(), record=tmp_path, start=PLAYED[0], rate=10)
    assert result.delay == 0
    np.testing.assert_allclose(select(tmp_path).actions, PLAYED[:4], atol=1e-4)


def test_a_policy_too_slow_for_its_plan_is_refused_before_moving():
    arm = MockArm()
    with pytest.raises(lissom.RobotError, match=r"used up.*Lower --rate"):
        run(scripted(DATA, lambda *_: time.sleep(0.15) or HOME), arm)
    assert not arm.movements


class Simulated:
    """Stands in for the clock, and for a source whose plans name their ticks."""

    def __init__(self, network, work):
        self.now, self.network, self.work, self.free = 0.0, network, work, 0.0
        self.reset()

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def reset(self, seed=None):
        self.tick, self.replies, self.requests = -1, [], []

    def send(self, observation, steps, delay, last):
        self.tick, self.free = self.tick + steps, max(self.free, self.now) + self.work
        self.requests.append((steps, delay))
        self.replies.append((self.free + self.network, self.tick + np.arange(10)[:, None]))

    def receive(self, seconds):
        arrives = self.replies[0][0]
        self.now = min(max(arrives, self.now), self.now + seconds)
        return (self.replies.pop(0)[1], self.work) if arrives <= self.now else None


@pytest.mark.parametrize(
    ("network", "work", "request_"),
    [(0, 0.1, (1, 0)), (0.9, 0.1, (1, 1)), (3, 0.1, (1, 3)), (0, 2.2, (3, 2)), (2, 1.3, (2, 3))],
)
def test_requests_overlap_on_a_slow_network_but_never_queue(monkeypatch, network, work, request_):
    world = Simulated(network, work)
    monkeypatch.setattr("lissom.running.link.time", world)
    link = Link(world, period=1, horizon=10, timeout=3)
    link.warm_up({})
    link.begin({}, 0)
    began = world.now
    for tick in range(1, 40):
        link.collect(began + tick)
        world.now = began + tick
        link.ask({}, tick, None)
        link.collect(began + tick + 0.5, through=tick - link.delay)
        assert link.due(tick)[0] == tick
    assert set(world.requests[1:]) == {request_}


def test_the_clock_counts_lost_time_and_never_hurries(monkeypatch):
    world = Simulated(0, 0)
    monkeypatch.setattr("lissom.running.clock.time", world)
    clock, times = Clock(10), []
    for work in [0.01, 0.12, 0.01, 0.35, 0.01]:
        world.sleep(work)
        clock.wait()
        times.append(world.now)
    np.testing.assert_allclose(times, [0.1, 0.22, 0.3, 0.65, 0.75])
    timing = clock.timing()
    assert (timing.ticks, timing.late, timing.missed) == (5, 0.2, 2)
    assert (timing.rate_hz, timing.lateness_max_ms) == pytest.approx((5 / 0.75, 250))


def test_a_dry_run_plans_and_commands_nothing():
    arm = MockArm()
    result = run(replaying(DATA), arm, dry_run=True)
    assert (result.episodes[0].ticks, arm.movements, arm.stops) == (20, [], 0)
    assert "dry run" in str(result)


def test_joints_are_bound_by_name():
    order, seen = [2, 0, 1, 5, 4, 3], []

    def script(n, state):
        seen.append(state.copy())
        return PLAYED[n : n + 10]

    arm = MockArm(HOME[order], [NAMES[i] for i in order])
    run(scripted(DATA, script), arm, start=HOME)
    np.testing.assert_array_equal(seen[0], HOME)
    np.testing.assert_allclose(arm.pose, PLAYED[20, order], atol=6)


@pytest.mark.parametrize(
    ("arm", "options", "message"),
    [
        ({"pose": np.radians(HOME)}, {}, "shoulder_lift.pos is at -1.047, far outside.*units"),
        ({"low": -3, "high": 3}, {}, "move shoulder_pan.pos from .* in the robot's units"),
        ({"pose": HOME[:5], "names": NAMES[:5]}, {}, "commands .* and the robot takes"),
        ({"names": ["a", *NAMES[:5]]}, {}, "commands .* and the robot takes"),
        ({"grippers": ()}, {}, "gripper.pos has quantity=gripper.*'gripper.pos quantity=joint'"),
        ({"frames": {"front": 0}}, {}, r"no \['observation.images.top.*received.*'front'"),
        ({"frames": {"top": pictures()["wrist"], "wrist": pictures()["top"]}}, {}, "look swapped"),
        (
            {"frames": pictures() | {"far": HOME * 9}, "names": "abcdef"},
            {"bind": {STATE: "far"}},
            "is -540",
        ),
        ({}, {"bind": {"state": "joints"}}, "--bind names"),
        ({}, {"rate": FPS + 1}, "not play faster"),
        ({}, {"start": [1, 2]}, "--start needs"),
        ({}, {"workspace": [0, 0, 0, 1, 1, 1]}, "needs a Cartesian arm"),
        ({"high": 90}, {"limits": lissom.Limits(ranges={NAMES[0]: (95, 99)})}, "wholly outside"),
        ({}, {"dry_run": True, "record": "unused"}, "nothing to record"),
    ],
)
def test_a_misfit_is_refused_before_anything_moves(arm_policy, arm, options, message):
    arm = MockArm(**{"frames": pictures()} | arm)
    with pytest.raises(lissom.LissomError, match=message):
        run(arm_policy, arm, **options)
    assert not arm.movements


def test_a_training_frame_is_shown_beside_the_live_one(arm_policy):
    red = np.full((50, 70, 3), (255, 0, 0), np.uint8)
    red[:5, :5] = 0
    with pytest.raises(lissom.RobotError, match=r"camera 'observation.images.top'.*live.png"):
        run(arm_policy, MockArm(frames=pictures() | {"top": red}), dry_run=True, seconds=0.1)
    sheet = np.asarray(Image.open(cache_folder("views") / "live.png"))
    taught = lissom.load(arm_policy).views[0]
    np.testing.assert_array_equal(sheet[20:66:2, 4:68:2], taught)
    np.testing.assert_allclose(taught[0, :, 0], np.linspace(2, 252, 32), atol=3)
    assert (sheet[28:66, 76:140] == (255, 0, 0)).all()


def test_episodes_are_recorded_with_their_marks_and_can_be_added_to(arm_policy, tmp_path):
    marks = iter([True, False, None])

    class Marker(lissom.Operator):
        def mark(self):
            return next(marks)

    options = {"record": tmp_path, "seconds": 0.1, "operator": Marker(), "task": "Wave."}
    arm = MockArm(frames=pictures())
    run(arm_policy, arm, episodes=2, **options)
    run(arm_policy, arm, **options)
    arm.assert_safe()
    assert [r.episode.number for r in select(tmp_path).recordings] == [0, 2]
    demos = select(tmp_path, image_size=70, keep_failed=True)
    assert demos.ends.tolist() == [5, 10, 15]
    assert (demos.spec.fps, demos.spec.action_names) == (FPS, list(NAMES))
    assert (demos.spec.inputs[0].names, demos.spec.cameras[0].name) == (NAMES, TOP)
    np.testing.assert_allclose(frames_of(demos)[7], pictures()["top"], atol=3)
    rows = pq.read_table(tmp_path / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
    assert [row["outcome"] for row in rows] == ["success", "failure", "unmarked"]
    successes = pq.read_table(tmp_path / "data/chunk-000")["next.success"].to_numpy()
    assert np.flatnonzero(successes).tolist() == [4]
    with pytest.raises(lissom.FolderError, match="not a recording with these"):
        run(arm_policy, arm, rate=25, **options)


def test_a_task_is_a_robot_and_gets_the_actions_of_act(push_policy, tmp_path):
    command = "run", push_policy, "--robot", "drift-push", "--seconds", 0.5, "--seed", 3
    result = run_lissom(*command, "--timeout", 5, "--record", tmp_path, "--json")
    report, recorded = json.loads(result.stdout), select(tmp_path, keep_failed=True)
    assert (report["episodes"][0]["ticks"], report["servo"]) == (5, None)
    policy, env = lissom.load(push_policy, seed=3), lissom.find_task("drift-push").make()
    np.testing.assert_allclose(policy.act(env.reset(seed=3)[0]), recorded.actions[0], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--robot", "kuka"], "A robot is so101"),
        (["--robot", "franka"], "needs the arm's --address"),
        (["--robot", "drift-push", "--bind", "agent"], "NAME=VALUE"),
        (["--robot", "drift-push", "--ranges", "action[0]=5,1"], "lowest value first"),
    ],
)
@pytest.mark.filterwarnings("ignore:Cyclopts application invoked")
def test_the_command_explains_bad_options(push_policy, arguments, message, monkeypatch, capsys):
    from lissom.cli import main

    monkeypatch.setattr("sys.argv", ["lissom", "run", str(push_policy), *arguments])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit):
        main()
    assert message in capsys.readouterr().err


def test_kill_stops_a_run_in_order(push_policy, tmp_path):
    command = [*LISSOM, "run", push_policy, "--robot", "drift-push", "--episodes", "9"]
    command += ["--seconds", "0.5", "--timeout", "5", "--record", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("episode"))
        process.terminate()
        assert "stopped" in process.stderr.read()
    assert process.returncode == 130
    assert lissom.inspect(tmp_path).episodes >= 1


def test_the_keyboard_starts_ends_and_marks_episodes(monkeypatch):
    from lissom.running import operator

    keys, terminal = pty.openpty()
    prompts, read = [], os.read
    monkeypatch.setattr(operator, "os", type("Os", (), {"read": lambda _, n: read(terminal, n)}))
    answers = iter([b"\n", b"\n", b"oops\n", b"S\n"])

    def prompted(text):
        prompts.append(text.split()[0])
        threading.Timer(0.1, os.write, [keys, next(answers)]).start()
        if "begin" in text:
            threading.Timer(0.5, os.write, [keys, b"\n"]).start()

    monkeypatch.setattr(operator, "say", prompted)
    result = run(replaying(DATA), MockArm(), seconds=60, operator=operator.Keyboard())
    os.write(keys, b"\x04")
    assert prompts == ["Press", "Press", "Type", "Type"]
    assert result.episodes[0].success is True
    assert result.episodes[0].ticks < 1000
