"""The way in for an application that owns its capture."""

import functools
import threading
import time as clock
from collections.abc import Callable
from numbers import Real
from typing import Any, Protocol

import numpy as np

from edgebayes.errors import InputError
from edgebayes.features.sequence import Samples
from edgebayes.live.capture import Link, Source
from edgebayes.live.clock import FrameClock, SampleClock
from edgebayes.media import Frame, Sound
from edgebayes.media.arrays import as_mono, as_pixels, check_rate
from edgebayes.sequence.batch import as_frames

_OLDEST, _NEWEST = 600.0, 1.0  # seconds around now; further off, a time is from another clock


class Stamper(Protocol):
    """Checks one modality's values and makes timed items of them. None is an item dropped."""

    def __call__(self, value: Any, time: float | None, sample_rate: int | None) -> Any: ...


class _Frames:
    def __init__(self) -> None:
        self._clock = FrameClock()

    def __call__(self, value: Any, time: float | None, sample_rate: int | None) -> Frame:
        pixels = as_pixels(value, ("height", "width"))
        time = clock.monotonic() if time is None else time
        copy = functools.cache(lambda: np.array(pixels, order="C"))  # callers reuse their buffers
        return Frame(time, self._clock.end_of(time), copy)


class _Sounds:
    def __init__(self) -> None:
        self._clock = SampleClock(0)

    def __call__(self, value: Any, time: float | None, sample_rate: int | None) -> Sound | None:
        samples = as_mono(value)
        rate = round(check_rate("sample_rate", sample_rate, 1_000, 768_000))
        if rate != self._clock.sample_rate:
            self._clock = SampleClock(rate)
        time = self._clock.stamp(len(samples), clock.monotonic()) if time is None else time
        return None if time is None else Sound(time, samples, rate)


class _Samples:
    def __init__(self) -> None:
        self._clock = FrameClock()

    def __call__(self, value: Any, time: float | None, sample_rate: int | None) -> Samples:
        values = as_frames(value, None, "a frame").reshape(1, -1).copy()
        time = clock.monotonic() if time is None else time
        return Samples(time, self._clock.end_of(time) - time, values)


_STAMPERS: dict[str, Callable[[], Stamper]] = {
    "video": _Frames,
    "audio": _Sounds,
    "sequence": _Samples,
}


class Feed(Source):
    """Takes frames and sound as they happen, from any thread, for `model.stream(feed)`.

    What is pushed while no stream is open is discarded.
    """

    kinds = None

    def __init__(self, name: str = "feed") -> None:
        self.name = name
        self._link: Link | None = None
        self._stampers: dict[str, Stamper] = {}
        self._lock = threading.Lock()
        self._closed = False

    def push(
        self, *, time: float | None = None, sample_rate: int | None = None, **values: Any
    ) -> None:
        """Add the newest value of one or more modalities, named as in `Model.predict`.

        `video=` is one frame, RGB uint8 (height, width, 3). `audio=` is the next block, (samples,)
        or (samples, channels), with `sample_rate=`. A sequence modality takes one frame. `time` is
        when the frame or the block's first sample was captured, by `time.monotonic()`; by default
        it has only just arrived.
        """
        now = clock.monotonic()
        if time is not None and not (isinstance(time, Real) and -_NEWEST < now - time < _OLDEST):
            raise InputError(f"Expected time= by time.monotonic(), now {now:.1f}, got {time!r}.")
        with self._lock:
            if not (link := self._link):
                return
            # As in a file, a spare track is no error.
            unknown = values.keys() - link.inlets.keys() - {"video", "audio"}
            if unknown or not values:
                wanted = " or ".join(f"{name}=" for name in link.inlets)
                got = ", ".join(f"{name}=" for name in sorted(unknown)) or "nothing"
                raise InputError(f"This feed takes {wanted}, got {got}.")
            items = {
                inlet: self._stampers[name](values[name], time, sample_rate)
                for name, inlet in link.inlets.items()
                if values.get(name) is not None
            }
            for inlet, item in items.items():
                if item is None:
                    inlet.counters.dropped += 1
                else:
                    link.deliver(inlet, item)

    def close(self) -> None:
        """Say that nothing more will come. A stream with no other source then ends."""
        with self._lock:
            self._closed = True
            if self._link:
                self._link.interrupt()

    def run(self, link: Link) -> None:
        done = threading.Event()
        with self._lock:
            if self._link:
                raise InputError("This feed is already being streamed. Close that stream first.")
            self._stampers = {name: _STAMPERS[it.kind]() for name, it in link.inlets.items()}
            self._link, link.interrupt = link, done.set
        link.opened.set_result(None)
        if not (self._closed or link.stopping.is_set()):
            done.wait()
        with self._lock:
            self._link = None
