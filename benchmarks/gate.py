"""The gate on Push-T's human demonstrations, and on 50 demonstrations of each hidden-goal task."""

from dataclasses import replace
from pathlib import Path

import cyclopts
from guard import TASKS

import lissom
from lissom.data.readers.formats import open_datasets

AGAIN = {"steps": 8000, "resume": True, "quiet": True}


def main(pusht: Path, *, out: Path) -> None:
    """Print each gate's figures.

    Args:
        pusht: Diffusion Policy's demonstrations.
        out: A folder for the datasets and policies. Finished ones are used again.
    """
    data, folder = open_datasets(pusht, None), out / "pusht/expert"
    lissom.train(data, folder, inputs=["keypoint", "state"], holdout=0.3, **AGAIN)
    tested = lissom.load(folder).manifest.data.held_out[1::2]
    others = [episode for i, episode in enumerate(data.episodes) if i not in tested]
    lissom.calibrate(folder, replace(data, episodes=tuple(others)), quiet=True)
    print("pusht:", lissom.evaluate_guard(folder, data=data, quiet=True), flush=True)
    for task in TASKS:
        demos = lissom.collect(task, out / task / "fifty", episodes=50, resume=True, quiet=True)
        folder = lissom.train(demos.dataset, out / task / "small", **AGAIN)
        print(f"\n{task}:", lissom.calibrate(folder, demos.dataset, quiet=True).chunks, "calibrate")
        print(lissom.evaluate_guard(folder, task=task, quiet=True), flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
