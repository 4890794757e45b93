"""From sound to the features of a window."""

import itertools
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
import soxr

from edgebayes.bundle import AudioInput, Floats, Graph
from edgebayes.compute import CompiledGraph
from edgebayes.features.observation import MISSING, BackboneTrack, Observation
from edgebayes.media import Sound

_SILENCE = 1e-4  # RMS, -80 dBFS: above 16-bit dither and below any live microphone's own noise
_SHORTEST_SECONDS = 0.1


class AudioEncoder:
    """The compiled graphs of an audio modality, shared by all of its tracks."""

    def __init__(
        self, spec: AudioInput, backbone: Graph, seconds: float, device: str, threads: int | None
    ) -> None:
        self.sample_rate = spec.sample_rate
        self._length = round(spec.sample_rate * seconds)
        self._front_end = spec.front_end and CompiledGraph(spec.front_end, "CPU", threads)
        self._backbone = CompiledGraph(backbone, device, threads)

    def track(self) -> "AudioTrack":
        return AudioTrack(self)

    def encode(self, samples: Floats) -> Observation:
        """Describe up to one window of mono sound at the model's rate."""
        if len(samples) < min(_SHORTEST_SECONDS * self.sample_rate, self._length / 2):
            return Observation(fault="too short")
        if samples.std() < _SILENCE:
            return Observation(fault="silent")
        # A short sound is repeated: padding would pass for a quiet one in pooled features.
        signal = np.resize(samples, (1, self._length))
        if self._front_end:
            signal = self._front_end(signal)
        return Observation(self._backbone(signal).ravel())


class AudioTrack(BackboneTrack):
    """Keeps sound at its own rate and resamples each window, so a resampler adds no delay."""

    def __init__(self, encoder: AudioEncoder) -> None:
        self._encoder = encoder
        self._sounds: deque[Sound] = deque()
        self.end = 0.0

    def push(self, item: Sound) -> None:
        self._sounds.append(item)
        self.end = item.end

    def excerpt(self, start: float, end: float) -> Callable[[], Observation]:
        while self._sounds and self._sounds[0].end <= start:
            self._sounds.popleft()
        heard = itertools.takewhile(lambda sound: sound.time < end, self._sounds)
        return partial(self._encode, list(heard), start, end)

    def _encode(self, heard: list[Sound], start: float, end: float) -> Observation:
        parts = [
            self._resample(np.concatenate([_cut(sound, start, end) for sound in run]), rate)
            for rate, run in itertools.groupby(heard, lambda sound: sound.sample_rate)
        ]
        return self._encoder.encode(np.concatenate(parts)) if parts else MISSING

    def _resample(self, samples: Floats, rate: int) -> Floats:
        if not len(samples):
            return samples
        # The filter would turn a stuck microphone's constant offset into a click at each end.
        return soxr.resample(samples - samples.mean(), rate, self._encoder.sample_rate)


def _cut(sound: Sound, start: float, end: float) -> Floats:
    if start <= sound.time and sound.end <= end:
        return sound.samples
    first, last = (max(0, round((time - sound.time) * sound.sample_rate)) for time in (start, end))
    return sound.samples[first:last]
