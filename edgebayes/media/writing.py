"""Writes video with sound."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import soxr
from av.container import OutputContainer

from edgebayes.bundle import Floats
from edgebayes.errors import MediaError
from edgebayes.files import StrPath, check_writable, replacing
from edgebayes.media.timed import Pixels, Sound

BACKDROP = np.full((360, 640, 3), 18, np.uint8)  # stands in for the picture where there is none

_SUFFIXES = (".mp4", ".mkv", ".mov", ".m4a", ".ts")
_COMPACT = {"preset": "veryfast", "bf": "0"}
_REAL_TIME = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23", "g": "120"}
_TICKS_PER_SECOND = 1000
_SOUND_SLIP = 0.02  # seconds that sound may be out of place before it is cut or padded
_AAC_RATES = {8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000}


class ClipWriter:
    """Takes frames at their own times, and sound without gaps from time zero."""

    def __init__(
        self,
        container: OutputContainer,
        size: tuple[int, int] | None,
        sample_rate: int | None,
        real_time: bool,
    ) -> None:
        self._container = container
        self._last_tick = -1
        self._samples_written = 0
        if size:
            self._video = container.add_stream("libx264", 30, _REAL_TIME if real_time else _COMPACT)
            encoder = self._video.codec_context
            encoder.thread_count = 1 if real_time else 0
            encoder.width, encoder.height = (length + length % 2 for length in size)
            self._video.time_base = encoder.time_base = Fraction(1, _TICKS_PER_SECOND)
        if sample_rate:
            self._sample_rate = sample_rate
            stored_rate = sample_rate if sample_rate in _AAC_RATES else 48_000
            self._audio = container.add_stream("aac", stored_rate, layout="mono")

    def add_frame(self, time: float, pixels: Pixels) -> None:
        """Add RGB (height, width, 3), shown from `time` seconds."""
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = self._last_tick = max(round(time * _TICKS_PER_SECOND), self._last_tick + 1)
        frame.time_base = Fraction(1, _TICKS_PER_SECOND)
        self._container.mux(self._video.encode(frame))

    def add_sound(self, samples: Floats) -> None:
        """Append mono samples in -1..1."""
        planes = np.ascontiguousarray(samples, np.float32)[None]
        frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout="mono")
        frame.sample_rate = self._sample_rate
        frame.pts, frame.time_base = self._samples_written, Fraction(1, frame.sample_rate)
        self._samples_written += len(samples)
        self._container.mux(self._audio.encode(frame))

    def place_sound(self, sound: Sound) -> None:
        """Add sound at its own time: a gap before it becomes silence, and an overlap is cut."""
        rate, samples = self._sample_rate, sound.samples
        if sound.sample_rate != rate:
            samples = soxr.resample(samples, sound.sample_rate, rate)
        gap = round(sound.time * rate) - self._samples_written
        if abs(gap) > _SOUND_SLIP * rate:
            for done in range(0, gap, rate):
                self.add_sound(np.zeros(min(rate, gap - done), np.float32))
            samples = samples[max(0, -gap) :]
        if len(samples):
            self.add_sound(samples)

    def _flush(self) -> None:
        for video in self._container.streams.video:
            self._container.mux(video.encode(None))
        for audio in self._container.streams.audio:
            self._container.mux(audio.encode(None))


def check_destination(path: StrPath) -> None:
    """Refuse now a name that a recording could not be saved under later."""
    check_writable(path)
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise MediaError(f"Cannot write {path}: its name must end in {', '.join(_SUFFIXES)}.")


@contextmanager
def write_clip(
    path: StrPath,
    *,
    size: tuple[int, int] | None = None,
    sample_rate: int | None = None,
    real_time: bool = False,
) -> Iterator[ClipWriter]:
    """Write H.264 of `size` (width, height), AAC at `sample_rate`, or both.

    `real_time` makes a larger file with a fraction of the work and the memory.
    """
    try:
        with replacing(path) as partial, av.open(f"file:{partial}", "w") as container:
            writer = ClipWriter(container, size, sample_rate, real_time)
            yield writer
            writer._flush()
    except av.FFmpegError as error:
        raise MediaError(f"Cannot write {path}: {error.strerror}.") from error
