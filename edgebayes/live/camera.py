"""Cameras, local and on the network, through OpenCV."""

import operator
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from edgebayes.errors import DeviceError, InputError
from edgebayes.live.addresses import without_secrets
from edgebayes.live.capture import Link
from edgebayes.live.clock import FrameClock
from edgebayes.live.sensor import Sensor
from edgebayes.media import Frame, Pixels
from edgebayes.media.arrays import check_rate

_SCHEMES = re.compile(r"(https?|rtsps?)://", re.IGNORECASE)
_OPTIONS_VARIABLE = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
_NETWORK_SETTINGS = [
    *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 6_000),  # RTSP opens only once a key frame has come
    *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, 2_500),
    *(cv2.CAP_PROP_N_THREADS, 1),  # each further decoding thread holds back a frame
]


class Camera(Sensor):
    """A camera by index, device path, or RTSP or HTTP URL.

    Frames are timed as they arrive. `delay` is how many seconds late that is, for a camera that
    takes long enough over encoding to put its picture behind the sound.
    """

    kinds = ("video",)
    longest_pause = 0.5  # the wait for a key frame comes on top

    def __init__(self, source: int | str | os.PathLike[str] = 0, *, delay: float = 0.0) -> None:
        self._address = _parse(source)
        self._delay = check_rate("delay", delay, 0, 0.4)
        self._is_url = isinstance(self._address, str) and bool(_SCHEMES.match(self._address))
        self.name = without_secrets(str(self._address))

    @contextmanager
    def connect(self, link: Link) -> Iterator[Iterator[Frame]]:
        # Both libraries would print the URL, password and all, at every failed attempt.
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # OpenCV 4.10 has it at the top
        if self._is_url:
            with _without_probing():
                device = cv2.VideoCapture(self._address, cv2.CAP_FFMPEG, _NETWORK_SETTINGS)
        else:
            backend = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
            device = cv2.VideoCapture(self._address, backend)
        try:
            if not device.isOpened():
                raise DeviceError(f"Cannot open the camera {self.name}.")
            yield self._frames(device)
        finally:
            device.release()

    def remedy(self) -> str:
        if self._is_url:
            return "Check its address, path and password, and that it is switched on."
        if isinstance(self._address, str) and Path(self._address).is_file():
            return "It is a file: play it with Replay, or with --file on the command line."
        return f"Cameras here: {', '.join(list_cameras()) or 'none'}."

    def _frames(self, device: cv2.VideoCapture) -> Iterator[Frame]:
        clock, latest = FrameClock(), _LatestPicture(device)
        while device.grab():
            now = time.monotonic() - self._delay
            latest.forget()
            yield Frame(now, clock.end_of(now), latest.pixels)


@contextmanager
def _without_probing() -> Iterator[None]:
    """FFmpeg would hold back a second of frames to guess their rate. A user's options win."""
    if _OPTIONS_VARIABLE in os.environ:
        yield
        return
    os.environ[_OPTIONS_VARIABLE] = "rtsp_flags;prefer_tcp|fpsprobesize;0"
    try:
        yield
    finally:
        os.environ.pop(_OPTIONS_VARIABLE, None)


class _LatestPicture:
    """Converts the frame grabbed last, once, and only if it is asked for on the camera's thread."""

    def __init__(self, device: cv2.VideoCapture) -> None:
        self._device = device
        self._pixels: Pixels | None = None

    def forget(self) -> None:
        self._pixels = None

    def pixels(self) -> Pixels:
        if self._pixels is None:
            decoded, picture = self._device.retrieve()
            if not decoded:
                raise DeviceError("The camera sent a frame that cannot be decoded.")
            self._pixels = np.asarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB, picture), np.uint8)
        return self._pixels


def list_cameras(dev: Path = Path("/dev")) -> list[str]:
    """The video devices that Linux knows, each with its name and what keeps it from opening."""
    return [_describe(path) for path in sorted(dev.glob("video[0-9]*"))]


def _describe(device: Path) -> str:
    title = Path("/sys/class/video4linux", device.name, "name")
    notes = [title.read_text(errors="replace").strip()] if title.exists() else []
    if not os.access(device, os.R_OK | os.W_OK):
        notes.append("no permission: run `sudo usermod -aG video $USER` and log in again")
    return f"{device} ({'; '.join(notes)})" if notes else str(device)


def _parse(source: object) -> int | str:
    if isinstance(source, str | os.PathLike):
        text = str(os.fspath(source)).strip()
        if "://" in text and not _SCHEMES.match(text):
            raise InputError("A camera's URL must start with rtsp, rtsps, http or https.")
        if not text.isdecimal():
            return _SCHEMES.sub(lambda scheme: scheme[0].lower(), text, count=1)
        source = int(text)
    if hasattr(source, "__index__") and 0 <= (index := operator.index(source)) < 100:
        return index
    raise InputError(f"Expected a camera's index (0 to 99), device path or URL, got {source!r}.")
