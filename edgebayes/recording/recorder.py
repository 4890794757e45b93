"""Encodes live frames and sound on a thread of its own, so that no sensor waits for the disk."""

import itertools
import math
import queue
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self

from edgebayes.files import StrPath
from edgebayes.live.thinning import Thinner
from edgebayes.media import Frame, Pixels, Sound, write_clip
from edgebayes.media.writing import BACKDROP, ClipWriter, check_destination

_FRAMES_WAITING = 15
_SOUNDS_WAITING = 1000
_FIRST_ITEMS_SECONDS = 0.5  # how long the file's format waits for each sensor's first item
_IDLE_SECONDS = 0.25
_NO_PICTURE_SECONDS = 1.5


class Recorder:
    """Writes what is added between `start` and `end`, for the `kinds` "video" and "audio".

    With `draw`, each picture passes through it, and a backdrop stands in while there is none.
    What the encoder has no time for is counted as `dropped`.
    """

    def __init__(
        self,
        path: StrPath,
        kinds: Collection[str],
        longest_side: int,
        span: tuple[float, float] = (0.0, math.inf),
        draw: Callable[[Pixels], Pixels] | None = None,
    ) -> None:
        check_destination(path)
        self.dropped = 0
        self._path, self._kinds, self._draw = path, set(kinds), draw
        self._start, self._end = span
        self._thin = Thinner(60, longest_side)
        self._items: queue.SimpleQueue[Frame | Sound | float | None] = queue.SimpleQueue()
        self._room = {
            Frame: threading.Semaphore(_FRAMES_WAITING),
            Sound: threading.Semaphore(_SOUNDS_WAITING),
        }
        self._shown = -math.inf
        worker = ThreadPoolExecutor(1, "edgebayes recorder")
        self._written = worker.submit(self._write)
        worker.shutdown(wait=False)

    def add(self, item: Frame | Sound) -> None:
        if item.end <= self._start or item.time >= self._end:
            return
        if isinstance(item, Frame) and not self._thin.is_due(item):
            return
        if not self._room[type(item)].acquire(blocking=False):
            self.dropped += 1
            return
        if isinstance(item, Frame):
            item = self._thin.take(item)
        self._items.put(replace(item, time=item.time - self._start))

    def advance(self, time: float) -> None:
        """Say how far the clock has come, which silent sensors cannot, and raise any failure."""
        if self._written.done():
            self._written.result()
        self._items.put(time - self._start)

    def close(self) -> None:
        self._items.put(None)
        self._written.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write(self) -> None:
        items = self._take_items()
        first = self._first_items(items)
        frame = next((it for it in first if isinstance(it, Frame)), None)
        sound = next((it for it in first if isinstance(it, Sound)), None)
        if not first:
            return
        height, width = (frame.pixels() if frame else BACKDROP).shape[:2]
        size = (width, height) if self._draw or "video" in self._kinds else None
        rate = (sound.sample_rate if sound else 48_000) if "audio" in self._kinds else None
        with write_clip(self._path, size=size, sample_rate=rate, real_time=True) as writer:
            for item in itertools.chain(_drained(first), items):
                self._encode(writer, item)

    def _take_items(self) -> Iterator[Frame | Sound | float]:
        while (item := self._items.get()) is not None:
            if isinstance(item, Frame | Sound):
                self._room[type(item)].release()
            yield item

    def _first_items(self, items: Iterator[Frame | Sound | float]) -> list[Frame | Sound | float]:
        first, awaited = [], set(self._kinds)
        for item in items:
            first.append(item)
            awaited.discard({Frame: "video", Sound: "audio"}.get(type(item), ""))
            if not awaited or _time(item) > _time(first[0]) + _FIRST_ITEMS_SECONDS:
                break
        return first

    def _encode(self, writer: ClipWriter, item: Frame | Sound | float) -> None:
        if isinstance(item, Frame):
            pixels = item.pixels()
            writer.add_frame(max(0, item.time), self._draw(pixels) if self._draw else pixels)
            self._shown = item.time + _NO_PICTURE_SECONDS
            return
        if isinstance(item, Sound):
            writer.place_sound(item)
        awaits_first = "video" in self._kinds and _time(item) < _NO_PICTURE_SECONDS
        if self._draw and _time(item) > self._shown and not awaits_first:
            writer.add_frame(max(0, _time(item)), self._draw(BACKDROP))
            self._shown = _time(item) + _IDLE_SECONDS


def _time(item: Frame | Sound | float) -> float:
    return item.time if isinstance(item, Frame | Sound) else item


def _drained(items: list[Frame | Sound | float]) -> Iterator[Frame | Sound | float]:
    while items:
        yield items.pop(0)
