"""Rollouts side by side, with the plan drawn on each frame."""

import io
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from lissom.evaluation.rollout import Rollout
from lissom.report.style import BLUE, INK
from lissom.tasks.catalog import Task

_CAPTION_FONT, _STATUS_FONT = ImageFont.load_default(22), ImageFont.load_default(16)
_HOLD = 8  # Frames for which an episode's end stays on show.


def side_by_side(
    task: Task, rollouts: Mapping[str, Rollout], plans: bool = True
) -> Iterator[Image.Image]:
    """A panel for each captioned rollout. `plans` draws those, which must be pixel positions."""
    films = [_film(task, rollout, caption, plans) for caption, rollout in rollouts.items()]
    panels = [next(film) for film in films]
    for _ in range(max(len(rollout.plans) for rollout in rollouts.values()) + _HOLD):
        frame = Image.new("RGB", (sum(p.width for p in panels), panels[0].height))
        for i, panel in enumerate(panels):
            frame.paste(panel, (i * panel.width, 0))
        yield frame
        panels = [next(film, panel) for film, panel in zip(films, panels, strict=True)]


def encode_webm(frames: Iterable[Image.Image], fps: float) -> bytes:
    options = {"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0"}
    content = io.BytesIO()
    with av.open(content, "w", format="webm") as container:
        stream = container.add_stream("libvpx-vp9", Fraction(fps).limit_denominator(1001), options)
        assert isinstance(stream, av.VideoStream)
        for number, frame in enumerate(frames):
            if number == 0:
                stream.width, stream.height = frame.size
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return content.getvalue()


def _film(task: Task, rollout: Rollout, caption: str, plans: bool) -> Iterator[Image.Image]:
    """Replay the rollout's actions, which repeats its episode exactly."""
    with task.make(render=True) as env:
        env.reset(seed=rollout.seed)
        for step, plan in enumerate(rollout.plans):
            score = task.score(rollout.rewards[:step] or [0.0])
            status = f"seed {rollout.seed}    step {step}    score {score:.2f}"
            yield _annotate(np.asarray(env.render()), plan if plans else plan[:0], caption, status)
            env.step(plan[0])
        outcome = "solved" if rollout.success else "not solved"
        score = task.score(rollout.rewards)
        status = f"{outcome} in {len(rollout.plans)} steps    score {score:.2f}"
        yield _annotate(np.asarray(env.render()), np.empty((0, 2), np.float32), caption, status)


def _annotate(
    pixels: NDArray[np.uint8], plan: NDArray[np.float32], caption: str, status: str
) -> Image.Image:
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    if len(plan):
        draw.line(plan.ravel().tolist(), BLUE, 2, "curve")
    for step, point in enumerate(plan.tolist()):
        draw.circle(point, 3 if step else 5, BLUE)
    draw.text((16, 12), caption, INK, _CAPTION_FONT)
    draw.text((16, 44), status, INK, _STATUS_FONT)
    draw.rectangle((0, 0, image.width - 1, image.height - 1), outline="#d8d6cf")
    return image
