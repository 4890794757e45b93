"""Pictures and sound with their times: the one form that files, arrays and sensors all take."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Floats

Pixels = NDArray[np.uint8]

TIMESTAMP_ROUNDING = 1e-3  # seconds; Matroska keeps whole milliseconds
LONGEST_PAUSE = 3600.0  # seconds; a longer step forward is a clock being set


def slot_at(time: float, fps: float) -> int:
    """Which 1 / `fps` of a second holds `time`. Whatever samples frames takes the first of each."""
    return math.floor((time + TIMESTAMP_ROUNDING) * fps)


@dataclass(frozen=True, slots=True)
class Frame:
    """A picture shown from `time` to `end`, in seconds.

    `pixels()` gives it upright, as RGB (height, width, 3). Most frames are never looked at, so
    they are converted only on demand.
    """

    time: float
    end: float
    pixels: Callable[[], Pixels]


@dataclass(frozen=True, slots=True)
class Sound:
    """Mono `samples` in -1..1, the first of which was heard at `time` seconds."""

    time: float
    samples: Floats
    sample_rate: int

    @property
    def end(self) -> float:
        return self.time + len(self.samples) / self.sample_rate


@dataclass(frozen=True, slots=True)
class Clip:
    """Frames and sounds in order of time, from zero. Each is read once; either may be empty."""

    frames: Iterable[Frame] = ()
    sounds: Iterable[Sound] = ()
