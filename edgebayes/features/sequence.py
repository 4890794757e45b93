"""From a sequence of frames to features: what its HMMs make of it.

The features are the mean and the deviation of each class's logit, so a dense layer draws the
logits on any engine, followed by the misfit that familiarity is measured on.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edgebayes.bundle import Floats, SequenceInput, Windowing
from edgebayes.bundle.sequence import Doubles
from edgebayes.errors import InputError
from edgebayes.features.observation import MISSING, Observation
from edgebayes.sequence import Readings, SequenceScorer, SequenceStream
from edgebayes.sequence.batch import as_frames

_MOST_PASSES = 8
_ROUNDING = 1e-6  # seconds
_JITTER = 0.1  # seconds by which a frame may be early or late and still be the next one
_LONGEST_BRIDGE = 0.3  # seconds; a longer gap between frames is missing rather than interpolated

# Familiarity takes the logarithm of a length, then that of a distance. The misfit undoes both,
# which leaves a constant plus this many times the novelty.
MISFIT_SPREAD = 0.2
_NOVELTIES = (-10.0, 25.0)


@dataclass(frozen=True, slots=True)
class Samples:
    """One or more frames of `values` that last for `duration` seconds from `time`."""

    time: float
    duration: float
    values: Doubles

    @property
    def end(self) -> float:
        return self.time + self.duration


def misfit(novelty: Doubles) -> Doubles:
    return np.exp(np.exp(MISFIT_SPREAD * novelty.clip(*_NOVELTIES) - 4))


def to_features(readings: Readings) -> Floats:
    """Features (N, 2 * classes + 1)."""
    columns = readings.logits, readings.deviations, misfit(readings.novelty)[:, None]
    return np.concatenate(columns, axis=1, dtype=np.float32)


class SequenceEncoder:
    """Scores one modality's sequences, whole or through a track."""

    def __init__(self, name: str, spec: SequenceInput, windowing: Windowing) -> None:
        self.name = name
        self.spec = spec
        self.windowing = windowing
        self.scorer = SequenceScorer(spec.model, spec.skeleton)

    def observe(self, sequence: ArrayLike) -> Observation:
        return _observation(self.scorer.score([as_frames(sequence, self.spec.channels, self.name)]))

    def timed(self, sequence: ArrayLike) -> Iterator[Samples]:
        """A sequence as items for a track, a hop or so at a time."""
        frames, rate = as_frames(sequence, self.spec.channels, self.name), self.spec.rate
        step = math.ceil(self.windowing.hop * rate)
        blocks = ((first, frames[first : first + step]) for first in range(0, len(frames), step))
        return (Samples(first / rate, len(block) / rate, block) for first, block in blocks)

    def track(self) -> "OrderedTrack | ResampledTrack":
        return OrderedTrack(self) if self.spec.nominal else ResampledTrack(self)

    def stream(self) -> SequenceStream:
        length, hop = self.windowing.length, self.windowing.hop
        passes = min(round(length / hop), _MOST_PASSES)
        return self.scorer.stream(math.ceil(length * self.spec.rate), passes)

    def check(self, item: Samples) -> None:
        if item.values.shape[1] != self.spec.channels:
            raise InputError(
                f"Expected {self.name}= to be one frame of {self.spec.channels} values, "
                f"got {item.values.shape[1]}."
            )


class OrderedTrack:
    """Takes frames one after another, at whatever rate they come.

    Tracks score frames when a window is observed, so that the thread that pushes never waits.
    """

    def __init__(self, encoder: SequenceEncoder) -> None:
        self.end = 0.0
        self._check = encoder.check
        self._stream = encoder.stream()
        self._waiting: deque[tuple[float, Doubles]] = deque()  # each frame, by its time
        self._latest = -math.inf  # the time of the last frame that was scored

    def push(self, item: Samples) -> None:
        self._check(item)
        self.end = max(self.end, item.end)
        step = item.duration / len(item.values)
        self._waiting.extend((item.time + i * step, row) for i, row in enumerate(item.values))

    def observe(self, start: float, end: float) -> Observation:
        skipped = False
        while self._waiting and self._waiting[0][0] < start - _ROUNDING:
            self._waiting.popleft()
            skipped = True
        if skipped:
            self._stream.reset()
        frames = []
        while self._waiting and self._waiting[0][0] < end - _ROUNDING:
            self._latest, frame = self._waiting.popleft()
            frames.append(frame)
        self._stream.push(frames)
        if self._latest < start - _ROUNDING or end <= start:
            return MISSING
        return _observation(self._stream.read())


class ResampledTrack:
    """Puts frames in slots at the model's own rate. An empty slot is a missing frame."""

    def __init__(self, encoder: SequenceEncoder) -> None:
        self.end = 0.0
        self._check = encoder.check
        self._stream = encoder.stream()
        self._rate, self._channels = encoder.spec.rate, encoder.spec.channels
        self._slack = max(1, round(_JITTER * self._rate))
        self._waiting: deque[tuple[int, Doubles]] = deque()  # by the slot of their first frame
        self._last: tuple[int, Doubles] | None = None
        self._scored = 0  # the first slot that the stream has not seen

    def push(self, item: Samples) -> None:
        self._check(item)
        self.end = max(self.end, item.end)
        frames = item.values
        slot = round(item.time * self._rate)
        if self._last is not None:
            last, previous = self._last
            if last + 1 > slot + self._slack:
                return  # the source is faster than the model
            if slot - last <= max(_LONGEST_BRIDGE * self._rate, 2 * self._slack):
                slot = max(last + 1, slot - self._slack)
                self._waiting.append((last + 1, _between(previous, frames[0], slot - last - 1)))
        self._waiting.append((slot, frames))
        self._last = slot + len(frames) - 1, frames[-1]

    def observe(self, start: float, end: float) -> Observation:
        first, stop = round(start * self._rate), round(end * self._rate)
        if self._last is not None and stop > first and 0 < stop - self._last[0] <= self._slack + 2:
            stop = self._last[0] + 1  # the next frames are only a little late
        if first > self._scored:
            self._stream.reset()
            self._scored = first
        frames = np.full((max(stop - self._scored, 0), self._channels), np.nan)
        while self._waiting and self._waiting[0][0] < stop:
            slot, block = self._waiting.popleft()
            if slot + len(block) > stop:
                self._waiting.appendleft((stop, block[stop - slot :]))
            block = block[max(self._scored - slot, 0) : stop - slot]
            at = max(slot - self._scored, 0)
            frames[at : at + len(block)] = block
        if stop <= first:
            return MISSING
        self._stream.push(frames)
        self._scored += len(frames)
        return _observation(self._stream.read())


def _between(before: Doubles, after: Doubles, count: int) -> Doubles:
    """Interpolated frames. An exact zero is not blended: it is how many sensors mark a gap."""
    shares = np.arange(1, count + 1)[:, None] / (count + 1)
    return np.where(before * after == 0, after, before + shares * (after - before))


def _observation(readings: Readings) -> Observation:
    fault = readings.faults[0]
    return Observation(fault=fault) if fault else Observation(to_features(readings)[0])
