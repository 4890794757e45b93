"""One modality's track, fed by a live source, and what can go wrong between the two."""

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edgebayes.bundle import Windowing
from edgebayes.features import MISSING, Observation, Track
from edgebayes.live.capture import Inlet
from edgebayes.media import Frame, Pixels, Sound

_STALL = 0.5  # seconds for which an item is overdue before its sensor has stalled
_GAP = 1.0  # seconds without items after which the track starts afresh
_FROZEN_SHARE = 0.7  # of a window without change, which is taken to last from 1 to 3 seconds
_SPARE = 1.0  # seconds kept beyond what the next window needs
_MOST_WAITING = 256  # frames count for `_FRAME_COST` of these, as they are far larger than sounds
_FRAME_COST = 16


class Channel:
    """Takes items on the source's thread and describes windows on the consumer's.

    A sensor never waits for a backbone: what comes while one runs is set aside, up to a limit.
    """

    def __init__(self, inlet: Inlet, new_track: Callable[[], Track], windowing: Windowing) -> None:
        self.inlet = inlet
        self._new_track = new_track
        self._windowing = windowing
        self._track = new_track()
        self._busy = threading.Lock()
        self._waiting: deque[Any] = deque()
        self._stillness = Stillness()
        self._newest: Frame
        self._since = 0.0  # when the track's unbroken run of items began
        self._forgotten = 0.0
        self._latest = -math.inf
        self._due = 0.0  # when the next item should have come
        self.end = 0.0
        inlet.listeners.append(self.push)

    def push(self, item: Any) -> None:
        # A sound's time may step back a little, when its clock is corrected.
        back = self._latest - item.time
        if back == 0 or back > (_STALL if isinstance(item, Sound) else 0):
            self.inlet.counters.dropped += 1
            return
        self._latest = item.time
        if self._busy.acquire(blocking=not self.inlet.source.punctual):
            try:
                self._catch_up()
                self._add(item)
            finally:
                self._busy.release()
        else:
            self._set_aside(item)

    def is_expected(self, end: float) -> bool:
        """Whether a window that ends at `end` should wait for more of this modality."""
        if self.inlet.finished or self.end >= end - 1e-6 or (self._waiting and self._latest >= end):
            return False
        if not self.inlet.source.punctual:
            return True
        return self.inlet.connected and self.inlet.counters.received > 0 and not self._stalled(end)

    def observe(self, start: float, end: float) -> Observation:
        with self._busy:
            self._catch_up()
            if fault := self._fault(start, end):
                # A sensor that is being reopened for its silence has not stalled.
                return Observation(fault=(fault == "stalled" and self.inlet.suspect) or fault)
            observation = self._track.observe(start, end)
            frozen = self._is_frozen()
        if frozen and observation.fault is None:
            observation = Observation(fault="frozen")
        is_suspect = frozen or observation.fault in ("frozen", "silent")
        self.inlet.suspect = observation.fault if is_suspect else None
        return observation

    def prepare(self, start: float, end: float) -> None:
        """Have the track compute what it will keep for later windows. Nothing is judged."""
        with self._busy:
            self._catch_up()
            self._track.observe(start, end)

    def _fault(self, start: float, end: float) -> str | None:
        if not self.inlet.source.punctual:
            return None
        if not self.inlet.connected:
            return "disconnected"
        if not self.inlet.counters.received and self.inlet.source.kinds is None:
            return MISSING.fault
        if self._stalled(end):
            return "stalled"
        return "starting" if self._since > (start + end) / 2 else None

    def _stalled(self, end: float) -> bool:
        return end > self._due + _STALL

    def _is_frozen(self) -> bool:
        return self._stillness.seconds >= _FROZEN_SHARE * min(max(self._windowing.length, 1), 3)

    def _set_aside(self, item: Any) -> None:
        is_frame = isinstance(item, Frame)
        if len(self._waiting) * (_FRAME_COST if is_frame else 1) >= _MOST_WAITING:
            self.inlet.counters.dropped += 1
            return
        self._waiting.append(_converted(item) if is_frame else item)

    def _catch_up(self) -> None:
        while self._waiting:
            self._add(self._waiting.popleft())

    def _add(self, item: Any) -> None:
        if self.inlet.source.punctual and item.time > self._due + _GAP:
            self._start_afresh(item.time)
        if self.inlet.source.punctual and isinstance(item, Frame):
            # A track may ask late for a frame, whose buffer is gone by then. It gets the newest.
            self._newest = self._stillness.watch(item)
            item = replace(item, pixels=lambda: self._newest.pixels())
        was_frozen = self._is_frozen()
        self._track.push(item)
        if was_frozen and not self._is_frozen():  # the frames before the thaw are stale
            self._start_afresh(item.time)
            self._track.push(item)
        self.end, self._due = item.end, item.end + (item.end - item.time)
        # A track forgets only when it is observed, and the consumer may be away for hours.
        stale = item.time - self._windowing.length - self._windowing.hop - _SPARE
        if stale > self._forgotten + _SPARE:
            self._forgotten = stale
            self._track.observe(stale, stale)

    def _start_afresh(self, time: float) -> None:
        self._track, self._since = self._new_track(), time


def _converted(frame: Frame) -> Frame:
    pixels = frame.pixels()
    return replace(frame, pixels=lambda: pixels)


class Stillness:
    """For how long the frames that a track took have been identical. A working sensor has noise.

    It outlives the track, so a frozen camera gains no fresh credit by being reopened.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._changed = 0.0
        self._previous: Pixels | None = None

    def watch(self, frame: Frame) -> Frame:
        def pixels() -> Pixels:
            picture = frame.pixels()
            if self._previous is None or not np.array_equal(picture[::4], self._previous):
                self._changed, self._previous = frame.time, picture[::4]
            self.seconds = frame.time - self._changed
            return picture

        return replace(frame, pixels=pixels)
