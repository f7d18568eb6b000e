"""The whole pipeline on a built-in task: collect, train, evaluate, report."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from lissom.config import TEST_SEED, DemoConfig, Replanning, TrainOptions
from lissom.control.policy import load
from lissom.evaluation.evaluate import evaluate
from lissom.evaluation.latency import Latency, measure_latency
from lissom.evaluation.results import Evaluation
from lissom.evaluation.rollout import roll_out
from lissom.folder.atomic import write_atomically, writing
from lissom.folder.claim import check_output
from lissom.folder.files import PolicyFiles
from lissom.parallel import GROUP
from lissom.report.page import render_page
from lissom.report.video import encode_webm, side_by_side
from lissom.tasks.catalog import TASKS
from lissom.tasks.demonstrate import demonstrations
from lissom.training.train import train

TASK = TASKS["drift-push"]
PLANNING = {
    "Warm start at every step": Replanning(),
    "Open-loop chunks of 8": Replanning(chunk=8, cold=True),
    "Cold start at every step": Replanning(cold=True),
}
_FILMED = list(PLANNING)[:2]
_FILMED_EPISODES = 4
_VIDEO_FPS = 20


@dataclass(frozen=True)
class DemoResult:
    policy: Path
    report: Path
    evaluations: dict[str, Evaluation]
    latency: Latency

    def __str__(self) -> str:
        parts = [f"{name}\n{result}" for name, result in self.evaluations.items()]
        where = f"policy    {self.policy}\nreport    {self.report}"
        return "\n\n".join([*parts, f"{self.latency}\n{where}"])


def run_demo(
    out: Path, config: DemoConfig, *, resume: bool = False, overwrite: bool = False
) -> DemoResult:
    check_output(out, resume=resume, overwrite=overwrite)
    options: TrainOptions = {"steps": config.steps} if config.steps else {}
    data = demonstrations(TASK, config.demonstrations)
    train(data, out, resume=resume, overwrite=overwrite, **options)
    files, latency = PolicyFiles.read(out), measure_latency(load(out, device="cpu"))
    evaluations = {
        name: evaluate(out, TASK.name, episodes=config.episodes, **how.model_dump())
        for name, how in PLANNING.items()
    }
    video = encode_webm(_frames(files, config.episodes), _VIDEO_FPS)
    report = out / "report.html"
    with writing(report):
        write_atomically(report, render_page(files.manifest, evaluations, latency, video).encode())
    return DemoResult(out, report, evaluations, latency)


def _frames(files: PolicyFiles, episodes: int) -> Iterator[Image.Image]:
    # The evaluation's first batch, so that the video shows episodes from the table.
    seeds = range(TEST_SEED, TEST_SEED + min(episodes, GROUP))
    rollouts = {name: roll_out(files, TASK, seeds, PLANNING[name]) for name in _FILMED}
    for i in range(min(episodes, _FILMED_EPISODES)):
        yield from side_by_side(TASK, {name: rollouts[name][i] for name in _FILMED})
