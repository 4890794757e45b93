"""The noise of the native engine, for engines and tests that must agree with it.

`layer` is an index into the head's layers. A draw depends only on the seed, the stream, the layer
and its own position, so asking for more samples or a greater width extends the same array.
"""

from edgebayes.bundle import Floats
from edgebayes.errors import InputError
from edgebayes.head import _kernels
from edgebayes.head.sampling import MAX_SAMPLES, require_integer

MAX_DRAWS = 2**30


def draw_normal(seed: int, stream: int, layer: int, samples: int, width: int) -> Floats:
    """The standard normal noise (samples, width) of a dense layer."""
    _check(layer, samples, width)
    return _kernels.draw_normal(stream_key(seed, stream), layer, samples, width)


def draw_uniform(seed: int, stream: int, layer: int, samples: int, width: int) -> Floats:
    """The draws (samples, width) in [0, 1) of a dropout layer, which keeps those >= its rate."""
    _check(layer, samples, width)
    return _kernels.draw_uniform(stream_key(seed, stream), layer, samples, width)


def draw_weights(
    seed: int, stream: int, layer: int, samples: int, mean: Floats, std: Floats
) -> Floats:
    """`mean + std * draw_normal(...)` for each sample, with shape (samples, *mean.shape).

    With method="weights", a dense layer draws its flattened weights followed by its biases.
    """
    if mean.shape != std.shape:
        raise InputError(f"the means have shape {mean.shape} but their deviations {std.shape}")
    _check(layer, samples, mean.size)
    drawn = _kernels.draw_weights(stream_key(seed, stream), layer, samples, mean, std)
    return drawn.reshape(samples, *mean.shape)


def stream_key(seed: int, stream: int) -> int:
    """The 64 bits that the kernels derive all of one stream's noise from."""
    require_integer("seed", seed, 0, 2**64 - 1)
    require_integer("stream", stream, 0, 2**32 - 1)
    return _kernels.stream_key(seed, stream)


def _check(layer: int, samples: int, width: int) -> None:
    require_integer("layer", layer, 0, 2**32 - 1)
    require_integer("samples", samples, 1, MAX_SAMPLES)
    require_integer(f"the width of {samples} samples", width, 1, MAX_DRAWS // samples)
