"""The values of a graph head's noise inputs, from the native generator."""

import numpy as np

from edgebayes.bundle import Floats
from edgebayes.bundle.graph_head import Noise
from edgebayes.head.noise import draw_normal, draw_uniform


def draw_noise(noise: Noise, seed: int, stream: int, samples: int) -> Floats:
    """The values (1, samples, width) of one input."""
    key = seed, stream, noise.key
    match noise.kind:
        case "normal":
            values = draw_normal(*key, samples, noise.width)
        case "uniform":
            values = draw_uniform(*key, samples, noise.width)
        case "mask":  # compared here, because float16 would move draws across the rate
            kept = draw_uniform(*key, samples, noise.width) >= np.float32(noise.rate)
            values = np.divide(kept, 1 - noise.rate, dtype=np.float32)
        case "choice":
            (draws,) = draw_uniform(*key, 1, samples + noise.width)
            turns, options = draws[:samples].argsort(), draws[samples:].argsort()
            values = np.zeros((samples, noise.width), np.float32)
            values[np.arange(samples), options[turns % noise.width]] = 1
    return values[None]
