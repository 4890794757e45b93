"""Puts frames and samples on the monotonic clock, whatever their device's own clock says."""

import math
from collections import deque

_MEMORY = 1.0  # seconds of arrivals among which the promptest is sought
_BREAK = 0.5  # seconds; a block this late follows a gap
_OVERLAP = 0.25  # seconds by which blocks may outrun the clock before they are dropped
_FASTEST = 1.01  # no working crystal is 1% off
_LONGEST_FRAME = 1.25  # seconds; a longer interval was a gap, and says nothing of the rate


class SampleClock:
    """Times blocks of samples by counting them.

    A block can arrive late but never early, so the promptest recent arrival shows where the count
    stands on the clock. That ignores jitter and follows a device whose crystal drifts.
    """

    def __init__(self, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self._counted = 0
        self._covered = -math.inf
        self._promptest: deque[tuple[float, float]] = deque()  # (arrival, offset), both rising

    def stamp(self, samples: int, arrival: float) -> float | None:
        """When a block began, or None for a backlog: more sound than there was time for."""
        duration = samples / self.sample_rate
        self._counted += samples
        offset = arrival - self._counted / self.sample_rate
        recent = self._promptest
        while recent and (recent[0][0] < arrival - _MEMORY or recent[0][1] < offset - _BREAK):
            recent.popleft()
        while recent and recent[-1][1] >= offset:
            recent.pop()
        recent.append((arrival, offset))
        time = arrival - (offset - recent[0][1]) - duration
        if time + duration / 2 < self._covered - _OVERLAP:
            return None
        self._covered = max(self._covered, time) + duration / _FASTEST
        return time


class FrameClock:
    """Expects a frame to last as long as the one before it. A stream's stated rate is a guess."""

    def __init__(self) -> None:
        self._previous = math.inf

    def end_of(self, time: float) -> float:
        interval, self._previous = time - self._previous, time
        return time + (interval if 0 < interval <= _LONGEST_FRAME else 1 / 30)
