"""Ways in which a camera or a microphone goes bad, applied to a clip as it is read."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgebayes.bundle import AudioInput, Bundle, Floats, VideoInput
from edgebayes.features import MISSING, Extractor, Observation, Track
from edgebayes.media import Clip, Pixels

Random = np.random.Generator


def _sensor_noise(levels: np.ndarray, deviation: float, random: Random) -> Pixels:
    noise = deviation * random.standard_normal(levels.shape, np.float32)
    return np.clip(levels + noise, 0, 255).astype(np.uint8)


def _covered(pixels: Pixels, random: Random) -> Pixels:
    return _sensor_noise(np.full(pixels.shape, 8, np.float32), 3, random)


def _dark(pixels: Pixels, random: Random) -> Pixels:
    return _sensor_noise(pixels * np.float32(0.1), 3, random)


def _blurred(pixels: Pixels, random: Random) -> Pixels:
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), min(pixels.shape[:2]) / 40), np.uint8)


def _muted(samples: Floats, random: Random) -> Floats:
    return np.zeros_like(samples)


def _noisy(samples: Floats, random: Random) -> Floats:
    return np.clip(samples + 0.1 * random.standard_normal(len(samples), np.float32), -1, 1)


def _clipped(samples: Floats, random: Random) -> Floats:
    return np.clip(100 * samples, -1, 1)


CAMERA: dict[str, Callable[[Pixels, Random], Pixels]] = {
    "covered": _covered,
    "dark": _dark,
    "blurred": _blurred,
}
MICROPHONE: dict[str, Callable[[Floats, Random], Floats]] = {
    "muted": _muted,
    "noisy": _noisy,
    "clipped": _clipped,
}
DEAD = ("covered", "muted")


def degrade(clip: Clip, kind: str) -> Clip:
    """`clip` through a camera or a microphone that is bad in the way that `kind` names."""
    if kind in MICROPHONE:
        return replace(clip, sounds=map(_spoiler(kind), clip.sounds))
    return replace(clip, frames=map(_spoiler(kind), clip.frames))


def affected(bundle: Bundle, kind: str) -> frozenset[str]:
    """The modalities that depend on the sensor which `kind` spoils."""
    sensor = AudioInput if kind in MICROPHONE else VideoInput
    return frozenset(name for name, it in bundle.modalities.items() if isinstance(it.input, sensor))


def has_sensors(bundle: Bundle) -> bool:
    return any(affected(bundle, kind) for kind in DEAD)


class DegradedExtractor(Extractor):
    """Sees the modalities `names` through a bad sensor, and spends no backbone on other tracks."""

    def __init__(self, healthy: Extractor, kind: str, names: frozenset[str]) -> None:
        vars(self).update(vars(healthy))  # the compiled backbones are shared
        self._kind = kind
        self._spoiled = names
        recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
        self.fingerprint = f"{healthy.fingerprint}-{kind}-{recipe}"

    def tracks(self) -> dict[str, Track]:
        return {
            name: _SpoiledTrack(track, self._kind) if name in self._spoiled else _IdleTrack()
            for name, track in super().tracks().items()
        }


class _SpoiledTrack:
    def __init__(self, track: Track, kind: str) -> None:
        self._track = track
        self._spoil = _spoiler(kind)

    @property
    def end(self) -> float:
        return self._track.end

    def push(self, item: Any) -> None:
        self._track.push(self._spoil(item))

    def observe(self, start: float, end: float) -> Observation:
        return self._track.observe(start, end)


class _IdleTrack:
    """Only keeps time, so that the windows fall where they do in the healthy clip."""

    end = 0.0

    def push(self, item: Any) -> None:
        self.end = item.end

    def observe(self, start: float, end: float) -> Observation:
        return MISSING


def _spoiler(kind: str) -> Callable[[Any], Any]:
    """Spoils the frames or the sounds of one clip, in order."""
    random = np.random.default_rng(0)
    if kind in MICROPHONE:
        return lambda sound: replace(sound, samples=MICROPHONE[kind](sound.samples, random))
    return lambda frame: replace(frame, pixels=lambda: CAMERA[kind](frame.pixels(), random))
