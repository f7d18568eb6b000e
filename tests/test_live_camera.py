"""`LiveCamera`'s options and read failures."""

import time
from contextlib import closing

import cv2
import numpy as np
import pytest

import lissom
from lissom.robots.cameras import CameraConfig, LiveCamera

BGR_FRAME = np.arange(2 * 4 * 3, dtype=np.uint8).reshape(2, 4, 3)
MJPG = cv2.VideoWriter.fourcc(*"MJPG")


class CaptureStandIn:
    """Offers only MJPG at 30 fps, and like a V4L2 device accepts any request without an error."""

    def __init__(self, failures=()):
        self.failures, self.requests, self.read_count = dict(failures), {}, 0

    def set(self, key, value):
        self.requests[key] = value
        return True

    def get(self, key):
        return {cv2.CAP_PROP_FOURCC: float(MJPG), cv2.CAP_PROP_FPS: 29.97}[key]

    def read(self):
        time.sleep(0.002)
        self.read_count += 1
        return self.failures.get(self.read_count, (True, BGR_FRAME))

    def release(self):
        pass


def open_camera(monkeypatch, capture, source):
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: capture)
    return closing(LiveCamera("top", source, (4, 2, 3)))


def test_failed_and_corrupt_reads_are_retried(monkeypatch):
    failures = dict.fromkeys([1, *range(3, 13)], (False, None)) | {14: (True, None)}
    capture, deadline = CaptureStandIn(failures), time.monotonic() + 10
    with open_camera(monkeypatch, capture, "0") as camera:
        while capture.read_count < 15:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        recovery_time = time.monotonic()
        while camera.newest[1] < recovery_time:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.mark.parametrize(
    ("rotation", "code"), [(90, cv2.ROTATE_90_CLOCKWISE), (-90, cv2.ROTATE_90_COUNTERCLOCKWISE)]
)
def test_options_configure_the_device_and_rotate_frames(monkeypatch, rotation, code):
    capture = CaptureStandIn()
    with open_camera(monkeypatch, capture, f"0,fps=30,fourcc=MJPG,rotation={rotation}") as camera:
        np.testing.assert_array_equal(camera.newest[0], cv2.rotate(BGR_FRAME, code)[..., ::-1])
    assert list(capture.requests.items()) == [
        (cv2.CAP_PROP_FOURCC, MJPG),
        (cv2.CAP_PROP_FRAME_WIDTH, 4),
        (cv2.CAP_PROP_FRAME_HEIGHT, 2),
        (cv2.CAP_PROP_FPS, 30),
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("0,fps=60", r"does not support fps=60 \(it reports 29.97\)"),
        ("0,fourcc=YUYV", "does not support fourcc=YUYV"),
        ("0,rotation=45", "rotation is 45"),
        ("0,fsp=30", "fsp is not a known setting"),
        ("0,fps=30,fps=15", "more than once"),
    ],
)
def test_an_invalid_or_unsupported_option_is_an_error(monkeypatch, source, message):
    with pytest.raises(lissom.LissomError, match=f"camera 'top'.*{message}"):
        open_camera(monkeypatch, CaptureStandIn(), source)


def test_commas_in_a_url_belong_to_the_source():
    config = CameraConfig.parse_text("rtsp://camera/live?a=1,b=2,rotation=180")
    assert (config.source, config.rotation) == ("rtsp://camera/live?a=1,b=2", 180)
