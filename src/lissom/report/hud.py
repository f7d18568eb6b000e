"""Draw the HUD: cameras with their keypoints and the planned path, then each action's plot."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from lissom.control.names import short_name
from lissom.progress import Report
from lissom.report.shown import ShownEpisode, Sight, Tick

TILE = 384
"""The longest side of a camera's view."""
PLAN, KEYPOINT, ATTENTION, INK = "#38bdf8", "#ff4fd8", "#fbbf24", "#e8eaf0"

_PAPER, _PANEL, _FAINT = "#14161c", "#22252e", "#9aa1b2"
_ACROSS, _STRIPS_ACROSS = 3, 4
_WIDTH, _HEADER, _CAPTION, _STRIP, _PAD = _ACROSS * TILE, 64, 36, 72, 8
_WINDOW = 40  # Ticks that a plot shows on either side of the present, at least.


class Hud:
    def __init__(self, episode: ShownEpisode) -> None:
        self._episode, self._dims, self._actions = episode, episode.dims, episode.actions
        sights = episode.ticks[0].sights.values()
        self._sizes = [_enlarged(sight.frame) for sight in sights]
        self._row = max((height for _, height in self._sizes), default=0) + _CAPTION
        self._strips_top = _HEADER + self._row * math.ceil(len(sights) / _ACROSS)
        height = self._strips_top + _STRIP * math.ceil(len(self._dims) / _STRIPS_ACROSS) + _PAD
        self._blank = Image.new("RGB", (_WIDTH, height + height % 2), _PAPER)
        self._window = max(_WINDOW, len(episode.ticks[0].plan))
        everything = [tick.plan for tick in episode.ticks]
        values = np.vstack(
            everything if episode.recorded is None else [*everything, episode.recorded]
        )
        self._low, self._span = values.min(0), np.ptp(values, axis=0).clip(min=1e-9)

    def frames(self, report: Report) -> Iterator[Image.Image]:
        for number in range(len(self._episode.ticks)):
            yield self.frame(number)
            report(number + 1, len(self._episode.ticks), "")

    def frame(self, number: int) -> Image.Image:
        image, tick = self._blank.copy(), self._episode.ticks[number]
        draw = ImageDraw.Draw(image)
        self._header(draw, number, tick)
        indent = TILE * max(_ACROSS - len(tick.sights), 0) // 2
        for i, (name, sight) in enumerate(tick.sights.items()):
            left, top = indent + TILE * (i % _ACROSS), _HEADER + self._row * (i // _ACROSS)
            image.paste(
                _annotated(sight, self._sizes[i]), (left + (TILE - self._sizes[i][0]) // 2, top)
            )
            _caption(draw, left, top + self._row - _CAPTION, short_name(name), sight.attention)
        for i, dim in enumerate(self._dims):
            row, column = divmod(i, _STRIPS_ACROSS)
            corner = column * _WIDTH // _STRIPS_ACROSS + _PAD // 2, self._strips_top + row * _STRIP
            image.paste(self._strip(number, dim), corner)
        return image

    def _header(self, draw: ImageDraw.ImageDraw, number: int, tick: Tick) -> None:
        _write(draw, _PAD, 8, self._episode.title[:70], INK, 20)
        status = [
            f"step {number + 1} of {len(self._episode.ticks)}",
            f"latency {tick.latency_ms:.2f} ms",
        ]
        status += [
            f"{name.replace('_', ' ')} {figure(value)}" for name, value in tick.gauges.items()
        ]
        for i, text in enumerate(status[:6]):
            _write(draw, _PAD + i * _WIDTH // 6, 38, text[:26], INK)
        history = "executed" if self._episode.recorded is None else "recorded"
        key = {"keypoints": KEYPOINT, "attention": ATTENTION, "plan": PLAN, history: INK}
        for i, (name, colour) in enumerate(key.items()):
            _write(draw, _WIDTH - 84 * (len(key) - i), 12, name, colour)

    def _strip(self, number: int, dim: int) -> Image.Image:
        """The present is in the middle."""
        episode, window = self._episode, self._window
        width, height = _WIDTH // _STRIPS_ACROSS - _PAD, _STRIP - _PAD
        strip = Image.new("RGB", (width, height), _PANEL)
        draw, first = ImageDraw.Draw(strip), max(number - window, 0)

        def plot(actions: NDArray[Any], start: int, colour: str, thickness: int) -> None:
            x = (np.arange(len(actions)) + start - number + window) * width / (2 * window)
            y = height - 4 - (actions[:, dim] - self._low[dim]) / self._span[dim] * (height - 8)
            draw.line(np.column_stack([x, y]).ravel().tolist(), colour, thickness)

        draw.line([width // 2, 0, width // 2, height], "#3a3f4d")
        if episode.recorded is not None:
            plot(episode.recorded[first : number + window + 1], first, INK, 2)
        plot(self._actions[first : number + 1], first, INK if episode.recorded is None else PLAN, 1)
        plot(episode.ticks[number].plan, number, PLAN, 3)
        _write(draw, 4, 2, episode.spec.action_names[dim][-34:], _FAINT, 13)
        return strip


def figure(value: float | bool | None) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{round(value, 2) + 0:g}"


def _enlarged(frame: NDArray[np.uint8]) -> tuple[int, int]:
    scale = TILE / max(frame.shape[:2])
    return round(scale * frame.shape[1]), round(scale * frame.shape[0])


def _annotated(sight: Sight, size: tuple[int, int]) -> Image.Image:
    """The policy's own pixels, with no smoothing."""
    image = Image.fromarray(sight.frame).resize(size, Image.Resampling.NEAREST)
    draw = ImageDraw.Draw(image)
    if sight.path is not None:
        points = (sight.path[:, ::-1].clip(-10, 10) * size).tolist()
        for start, end in pairwise(points):
            if not math.isnan(start[0] + end[0]):
                draw.line([*start, *end], PLAN, 3)
        for step, point in enumerate(points):
            if not math.isnan(point[0]):
                draw.circle(point, 3 if step else 5, PLAN, _PAPER)
    if sight.keypoints is not None and sight.focus is not None:
        for (x, y), focus in zip(
            (sight.keypoints[:, ::-1] * size).tolist(), sight.focus, strict=True
        ):
            arm, thickness = 2 + 7 * focus, 1 + int(focus > 0.4)
            draw.line([x - arm, y, x + arm, y], KEYPOINT, thickness)
            draw.line([x, y - arm, x, y + arm], KEYPOINT, thickness)
    return image


def _caption(
    draw: ImageDraw.ImageDraw, left: int, top: int, name: str, attention: float | None
) -> None:
    _write(draw, left + _PAD, top + 8, name[-18:], INK)
    if attention is not None:
        start, end = left + 150, left + TILE - 56
        draw.rectangle((start, top + 10, end, top + 24), _PANEL)
        draw.rectangle((start, top + 10, start + attention * (end - start), top + 24), ATTENTION)
        _write(draw, end + _PAD, top + 8, f"{attention:.0%}", ATTENTION)


def _write(
    draw: ImageDraw.ImageDraw, left: int, top: int, text: str, colour: str, size: int = 15
) -> None:
    draw.bitmap((left, top), _lettering(text, size), colour)


@lru_cache(256)
def _lettering(text: str, size: int) -> Image.Image:
    """Most text is the same in every frame, and setting it is the slowest part of one."""
    text, font = " ".join(text.split()), _font(size)
    mask = Image.new("L", (math.ceil(font.getlength(text)) + 1, 2 * size))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask


_font = lru_cache(ImageFont.load_default)
