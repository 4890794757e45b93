"""Made-up input that no check takes for a dead sensor, so that every stage does its work."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgebayes.bundle import ArrayInput, AudioInput, Bundle, SequenceInput, VideoInput

HEIGHT, WIDTH, FPS, SAMPLE_RATE = 480, 640, 30, 48_000

_HOPS, _MOST_SECONDS = 60, 30  # after the first window
_PATCH, _PAN = 40, 4  # pixels, and pixels a frame


def made_up(bundle: Bundle) -> dict[str, Any]:
    """Keyword arguments for `Model.stream`, with something for every modality."""
    random = np.random.default_rng(0)
    window = bundle.windowing
    seconds = window.length + min(_HOPS * window.hop, _MOST_SECONDS) if window else 0
    inputs: dict[str, Any] = {}
    for name, modality in bundle.modalities.items():
        match spec := modality.input:
            case ArrayInput(dtype="int64"):
                inputs[name] = np.zeros(spec.shape, np.int64)  # every table has an entry 0
            case ArrayInput():
                inputs[name] = random.standard_normal(spec.shape, np.float32)
            case VideoInput():
                inputs |= {name: _pan(random, math.ceil(seconds * FPS)), "fps": FPS}
            case AudioInput():
                wave = random.random(math.ceil(seconds * SAMPLE_RATE), np.float32) - 0.5
                inputs |= {name: wave, "sample_rate": SAMPLE_RATE}
            case SequenceInput():
                frames = math.ceil(seconds * spec.rate)
                inputs[name] = random.uniform(0.5, 1, (frames, spec.channels))
    return inputs


def _pan(random: np.random.Generator, frames: int) -> NDArray[np.uint8]:
    """A camera's sweep along coloured patches. The frames are views of one picture."""
    shape = HEIGHT // _PATCH, (WIDTH + _PAN * frames) // _PATCH + 1, 3
    wall = random.integers(0, 256, shape, np.uint8).repeat(_PATCH, 0).repeat(_PATCH, 1)
    return sliding_window_view(wall, (HEIGHT, WIDTH, 3))[0, : _PAN * frames : _PAN, 0]
