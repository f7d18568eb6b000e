"""An OpenCV camera that a thread reads continuously, so that its newest frame never blocks."""

import re
import threading
import time
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PositiveFloat

from lissom.errors import ConfigError, RobotError
from lissom.records import Record
from lissom.robots.robot import needing

with needing("OpenCV", "pip install opencv-python-headless"):
    import cv2

_FIRST_FRAME_TIMEOUT_S = 5.0
_MAX_CONSECUTIVE_FAILURES = 50
_RETRY_DELAY_S = 0.02
_FPS_TOLERANCE = 0.01  # Relative. A camera at 30 fps may report 29.97.
_TRAILING_OPTION = re.compile(r"(.+),(\w+)=([^,]*)")


class CameraConfig(Record, frozen=True):
    """The settings of one camera.

    Attributes:
        source: An index, a device or a URL.
        fps: Frame rate to request from the device.
        fourcc: Pixel format to request from the device, such as `MJPG`.
        rotation: Clockwise rotation of each frame, in degrees.
    """

    source: str
    fps: PositiveFloat | None = None
    fourcc: Annotated[str, Field(pattern="^[ -~]{4}$")] | None = None
    rotation: Annotated[Literal[0, 90, 180, 270, -90], BeforeValidator(int)] = 0

    @classmethod
    def parse_text(cls, text: str) -> Self:
        """Parse `SOURCE[,OPTION=VALUE...]`. Other commas in a URL or pipeline belong to it."""
        options = {}
        while match := _TRAILING_OPTION.fullmatch(text):
            source, option, value = match.groups()
            if option not in cls.model_fields and ("://" in source or "!" in source):
                break
            if option in options or option == "source":
                raise ConfigError(f"{option} is given more than once.")
            text, options[option] = source, value
        return cls.parse({"source": text} | options)


class LiveCamera:
    """Reads `source` in the background until it is closed.

    Args:
        name: The camera's name, for error messages.
        source: `SOURCE[,OPTION=VALUE...]`, with the fields of `CameraConfig`.
        shape: The frame shape to request, after rotation.

    Attributes:
        newest: The last RGB frame and its `time.monotonic()`. Both stop changing if reads fail.
    """

    def __init__(self, name: str, source: str, shape: tuple[int, ...] | None) -> None:
        try:
            self._config = config = CameraConfig.parse_text(source)
        except ConfigError as error:
            raise ConfigError(f"The camera '{name}': {error}") from None
        self._capture = cv2.VideoCapture(
            int(config.source) if config.source.isdecimal() else config.source
        )
        rejected_options = self._configure_capture(shape)
        self.newest: tuple[NDArray[np.uint8], float] = np.empty(0, np.uint8), 0.0
        self._closed, self._started = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._read_frames, daemon=True)
        self._thread.start()
        self._started.wait(_FIRST_FRAME_TIMEOUT_S)
        if not self.newest[0].size:
            self.close()
            raise RobotError(f"The camera '{name}' gives no frames. Check its source.")
        if rejected_options:
            self.close()
            raise RobotError(
                f"The camera '{name}' does not support {' or '.join(rejected_options)}. "
                "Choose a mode that the device lists, or omit the option."
            )

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _configure_capture(self, shape: tuple[int, ...] | None) -> list[str]:
        """Request the format, size and rate, and return the options that the device rejects.

        The order matters: the format determines the sizes on offer, and the size the rates.
        """
        capture, config, rejected_options = self._capture, self._config, []
        if config.fourcc:
            code = int.from_bytes(config.fourcc.encode(), "little")
            capture.set(cv2.CAP_PROP_FOURCC, code)
            if capture.get(cv2.CAP_PROP_FOURCC) != code:
                rejected_options.append(f"fourcc={config.fourcc}")
        if shape:
            height, width = shape[1::-1] if config.rotation % 180 else shape[:2]
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        if config.fps:
            capture.set(cv2.CAP_PROP_FPS, config.fps)
            actual_fps = capture.get(cv2.CAP_PROP_FPS)
            if abs(actual_fps - config.fps) > _FPS_TOLERANCE * config.fps:
                rejected_options.append(f"fps={config.fps:g} (it reports {actual_fps:g})")
        return rejected_options

    def _read_frames(self) -> None:
        failure_count = 0
        while not self._closed.is_set() and failure_count < _MAX_CONSECUTIVE_FAILURES:
            if (frame := self._read_frame()) is None:
                failure_count += 1
                self._closed.wait(_RETRY_DELAY_S)
            else:
                self.newest, failure_count = (frame, time.monotonic()), 0
                self._started.set()
        self._capture.release()
        self._started.set()

    def _read_frame(self) -> NDArray[np.uint8] | None:
        """Return the next RGB frame, or None if the read fails or the frame is corrupt."""
        try:
            succeeded, bgr_frame = self._capture.read()
            if not succeeded:
                return None
            frame = cv2.cvtColor(bgr_frame, cv2.COLOR_BGR2RGB)
        except cv2.error:
            return None
        return np.ascontiguousarray(np.rot90(frame, -self._config.rotation // 90), np.uint8)
