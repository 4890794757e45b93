"""Checks a caller's arrays and gives them times."""

from collections.abc import Iterator
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgebayes.bundle import Floats
from edgebayes.errors import InputError
from edgebayes.media.timed import Frame, Pixels, Sound

MAX_CHANNELS = 64
_LOUDEST_SAMPLE = 16.0  # decoders overshoot 1 a little; unscaled integers overshoot it by far


def as_array(name: str, value: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Expected {name} to be an array: {error}") from error


def as_pixels(video: ArrayLike, axes: tuple[str, ...] = ("frames", "height", "width")) -> Pixels:
    """Insist on RGB uint8 with the given axes before the colour."""
    pixels = as_array("video", video)
    if pixels.ndim != len(axes) + 1 or pixels.shape[-1] != 3 or not pixels.size:
        raise InputError(f"Expected video of shape ({', '.join(axes)}, 3), got {pixels.shape}.")
    if pixels.dtype != np.uint8:
        raise InputError(f"Expected video of dtype uint8 (RGB, 0 to 255), got {pixels.dtype}.")
    return pixels


def as_mono(audio: ArrayLike) -> Floats:
    """Mix (samples,) or (samples, channels), as floats or PCM integers, down to mono floats."""
    wave = as_array("audio", audio)
    if wave.ndim not in (1, 2) or not wave.size or wave[0].size > MAX_CHANNELS:
        hint = " Transpose it if the first axis is channels." if wave.ndim == 2 else ""
        raise InputError(
            f"Expected audio of shape (samples,) or (samples, channels), got {wave.shape}.{hint}"
        )
    if wave.dtype.kind == "f":
        peak = max(wave.max(), -wave.min())
        if not np.isfinite(peak):
            raise InputError("The audio holds NaN or infinity.")
        if peak > _LOUDEST_SAMPLE:
            raise InputError(
                f"Expected float audio in -1..1, got values up to {peak:g}. "
                "Scale it, or pass the integers as they were recorded."
            )
        centre, full_scale = 0.0, 1.0
    elif wave.dtype in (np.uint8, np.int16, np.int32):
        centre = 128.0 if wave.dtype == np.uint8 else 0.0
        full_scale = 2.0 ** (8 * wave.itemsize - 1)
    else:
        raise InputError(f"Expected audio as floats, int16, int32 or uint8, got {wave.dtype}.")
    channels = wave.reshape(len(wave), -1).T
    total = sum((channel.astype(np.float32) for channel in channels[1:]), np.float32(channels[0]))
    return np.asarray((total / len(channels) - centre) / full_scale, np.float32)


def check_rate(name: str, rate: object, lowest: float, highest: float) -> float:
    if not isinstance(rate, Real) or not lowest <= float(rate) <= highest:
        raise InputError(f"Expected {name}= between {lowest:g} and {highest:g}, got {rate!r}.")
    return float(rate)


def timed_frames(video: ArrayLike, fps: float | None) -> Iterator[Frame]:
    """Frames from RGB uint8 (frames, height, width, 3)."""
    pixels = as_pixels(video)
    rate = check_rate("fps", fps, 0.01, 10_000)
    return (
        Frame(index / rate, (index + 1) / rate, partial(np.ascontiguousarray, picture))
        for index, picture in enumerate(pixels)
    )


def timed_sounds(audio: ArrayLike, sample_rate: int | None) -> Iterator[Sound]:
    """Sounds of one second each from (samples,) or (samples, channels)."""
    samples = as_mono(audio)
    rate = round(check_rate("sample_rate", sample_rate, 1_000, 768_000))
    return (
        Sound(first / rate, samples[first : first + rate], rate)
        for first in range(0, len(samples), rate)
    )
