"""Ways in which a camera or a microphone goes bad, applied to a clip as it is read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from edgebayes.bundle import Floats
from edgebayes.media import Clip, Frame, Pixels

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


def degrade(clip: Clip, kind: str) -> Clip:
    """`clip` through a camera or a microphone that is bad in the way that `kind` names."""
    random = np.random.default_rng(0)
    if kind in MICROPHONE:
        sounds = (replace(it, samples=MICROPHONE[kind](it.samples, random)) for it in clip.sounds)
        return replace(clip, sounds=sounds)

    def spoiled(frame: Frame) -> Pixels:
        return CAMERA[kind](frame.pixels(), random)

    return replace(clip, frames=(replace(it, pixels=partial(spoiled, it)) for it in clip.frames))
