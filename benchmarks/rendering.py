"""Time one collected episode of `pour`, with Lissom's renderer and with MuJoCo's default one.

uv run benchmarks/rendering.py
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from peer import verdict

os.environ.setdefault("MUJOCO_GL", "egl")


def steps_a_second(default: bool) -> float:
    """Simulating, drawing three cameras and encoding them, once the shaders are compiled."""
    import mujoco

    from lissom.data.encoding import EncodedEpisode
    from lissom.tasks import rendering
    from lissom.tasks.catalog import TASKS
    from lissom.tasks.demonstrate import demonstrate
    from lissom.tasks.lerobot_names import CAMERAS, ROBOT

    class Default(mujoco.Renderer):
        def __init__(self, model: mujoco.MjModel, size: tuple[int, int], *_: object) -> None:
            super().__init__(model, *size)

        def draw(self, data: mujoco.MjData, camera: str, depth: bool) -> tuple:
            self.update_scene(data, camera)
            return self.render(), None

    if default:
        rendering.Renderer = Default
    task = TASKS["pour"]
    with task.make(cameras=True) as env:
        env.reset(seed=0)
        began = time.perf_counter()
        run = demonstrate(env, task.expert_for(0), 0)
        kept = {key: run[key] for key in run if key.startswith((ROBOT, CAMERAS, "action"))}
        EncodedEpisode.encode(kept, task.instruction, task.fps, {})
        return len(run["action"]) / (time.perf_counter() - began)


def main() -> int:
    # Mesa reads its thread count once, so each renderer gets a new process.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        default, ours = pool.map(steps_a_second, (True, False))
    print(f"MuJoCo's defaults {default:.1f} steps a second\nLissom            {ours:.1f}")
    return verdict({f"{ours / default:.1f} times faster, of 10": ours >= 10 * default})


if __name__ == "__main__":
    sys.exit(main())
