"""The noise of the native engine, for engines and tests that must agree with it."""

import numpy as np

from edgebayes.bundle import Floats


def draw_normal(seed: int, stream: int, layer: int, samples: int, width: int) -> Floats:
    """The standard normal noise (samples, width) of the dense layer at index `layer`."""
    return np.random.default_rng([seed, stream, layer]).standard_normal(
        (samples, width), np.float32
    )


def draw_uniform(seed: int, stream: int, layer: int, samples: int, width: int) -> Floats:
    """The draws (samples, width) in [0, 1) of a dropout layer, which keeps those >= its rate."""
    return np.random.default_rng([seed, stream, layer]).random((samples, width), np.float32)


def draw_weights(
    seed: int, stream: int, layer: int, samples: int, mean: Floats, std: Floats
) -> Floats:
    """`mean + std * draw_normal(...)` for each sample, with shape (samples, *mean.shape)."""
    noise = draw_normal(seed, stream, layer, samples, mean.size)
    return mean + std * noise.reshape(samples, *mean.shape)
