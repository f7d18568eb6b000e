import base64
import io
import json
import re
import subprocess
import sys

import av
import numpy as np
import pytest
from cyclopts import CycloptsError
from samples import flags, run_lissom

import lissom
from lissom.cli import app
from lissom.cli.flags import values
from lissom.evaluation.latency import Latency
from lissom.evaluation.rollout import Rollout
from lissom.report.page import render_page
from lissom.report.video import side_by_side
from lissom.tasks.catalog import TASKS


def test_help_does_not_import_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "lissom", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--minutes" in result.stdout
    assert not re.search(r"\| +(torch|onnxruntime|numpy)$", result.stderr, re.MULTILINE)


def test_eval_prints_one_json_object(push_policy):
    options = {"task": "drift-push", "episodes": 3, "seed": 5, "chunk": 4, "delay": 1}
    printed = json.loads(run_lissom("eval", push_policy, *flags(options), "--json").stdout)
    result = lissom.evaluate(push_policy, **options)
    for key in ("score", "success", "episodes", "jerk_mean"):
        assert printed[key] == getattr(result, key)
    assert [record["seed"] for record in printed["records"]] == [5, 6, 7]


def test_bench_prints_one_json_object(reach_policy):
    printed = json.loads(run_lissom("bench", reach_policy, "--steps", 200, "--json").stdout)
    assert printed["calls"] == 200
    assert 0 < printed["p50_ms"] <= printed["p99_ms"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval {policy} --task pusht-2", "Unknown task 'pusht-2'"),
        ("eval {policy} --task pusht --json", "does not fit"),
        ("eval {policy} --task pusht --chunk 0", "chunk is"),
        ("eval {policy}", "either --task or --data"),
        ("eval {policy} --data {data} --chunk 2", "go with --task"),
        ("eval {policy} --data {data}", "has no 'agent'"),
        ("export {policy} --ranges a=0,1 --ranges a=0,2", "'a' is given more than once"),
        ("inspect .", "not in a known format"),
        ("collect pusht --out out", "no scripted expert"),
        ("train --out out", "at least one dataset"),
        ("train {data} --out out --from nowhere", "no policy at nowhere"),
        ("train {data} --out out --pretrained", "--encoder resnet18"),
        ("bench [red]nowhere", "no policy at [red]nowhere"),
        ("bench {policy} --steps 0", "must be 1 to"),
        ("train nowhere --out out", "no dataset at nowhere"),
        ("train {data} --out out --inputs state[:9]", "'state[:9]' is not a slice"),
        ("train {data} --out out --steps -1", "steps is"),
        ("train {data} --out out --steps 1 --minutes 1", "not both"),
        ("demo --out {policy}", "already holds a policy"),
    ],
)
def test_bad_input_gives_one_line(push_policy, reach_zarr, tmp_path, command, message):
    words = [word.format(policy=push_policy, data=reach_zarr) for word in command.split()]
    result = run_lissom(*words, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("separator", [" ", " {flag} "], ids=["one flag", "repeated flag"])
@pytest.mark.parametrize(
    ("flag", "get_pairs"),
    [
        ("--camera", lambda arguments: arguments["config"].camera),
        ("--bind", lambda arguments: arguments["config"].bind),
        ("--keys", lambda arguments: arguments["guard"].keys),
        ("--ranges", lambda arguments: arguments["limits"].ranges),
        ("--set", lambda arguments: values(arguments["settings"])),
    ],
)
def test_every_name_value_pair_is_parsed(flag, get_pairs, separator):
    def parse_pairs(*pairs):
        command = f"run policy --robot so101 {flag} {separator.format(flag=flag).join(pairs)}"
        return get_pairs(app.parse_args(command.split(), exit_on_error=False)[1].arguments)

    parsed = parse_pairs("a.b=0,1", "c[0]=2,3", "d=4,5")
    assert list(parsed) == ["a.b", "c[0]", "d"]
    assert parsed["d"] in ("4,5", (4, 5), [4, 5])
    with pytest.raises((lissom.ConfigError, CycloptsError), match="'d' is given more than once"):
        parse_pairs("d=0,1", "d=2,3")


def test_demo_writes_a_policy_and_a_self_contained_report(tmp_path):
    arguments = ["demo", "--demonstrations", "10", "--steps", "20", "--episodes", "1", "--json"]
    result = run_lissom(*arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    printed = json.loads(result.stdout)
    assert lissom.load(tmp_path / printed["policy"]).spec.anchors == (0, 1)
    page = (tmp_path / printed["report"]).read_text(encoding="utf-8")
    for name, evaluation in printed["evaluations"].items():
        assert re.search(rf"{name}</th>\s*<td>{evaluation['score']:.3f}", page)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))

    video = base64.b64decode(re.search(r"video/webm;base64,([^\"]*)", page)[1])
    frames = [frame.to_ndarray(format="rgb24") for frame in av.open(io.BytesIO(video)).decode()]
    assert len(frames) > 200
    blue = frames[0][..., 2].astype(int) - frames[0][..., 0] > 100
    assert blue[:, :512].any()
    assert blue[:, 512:].any()


def test_each_frame_shows_its_own_plan_in_its_own_panel():
    plans = [np.float32([[100 + 20 * t, 480], [100 + 20 * t, 90]]) for t in range(6)]
    rollouts = {"a": Rollout(0, [], plans, [0] * 6), "b": Rollout(0, [], plans[3:], [0] * 3)}
    frames = list(side_by_side(TASKS["drift-push"], rollouts))
    for t, frame in enumerate(frames[:6]):
        blue = [x for x in range(0, 1024, 4) if frame.getpixel((x, 90)) == (37, 99, 235)]
        assert blue == [100 + 20 * t] + [512 + 160 + 20 * t] * (t < 3)


def test_report_keeps_text_as_text(push_policy):
    result = lissom.evaluate(push_policy, "drift-push", episodes=1, quiet=True)
    manifest = lissom.load(push_policy).manifest
    page = render_page(manifest, {'"><script>': result}, Latency(1, 1, 1, 1, 1), b"")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
