"""The head on the CPU."""

import secrets
from typing import assert_never

from edgebayes.bundle import (
    Activation,
    Affine,
    Convolution,
    Dense,
    Dropout,
    Floats,
    LayerHead,
    MaxPool,
    Winners,
)
from edgebayes.cores import available_cores
from edgebayes.errors import InputError
from edgebayes.head import _kernels
from edgebayes.head.noise import stream_key
from edgebayes.head.sampling import MAX_ACTIVATIONS, Sampling
from edgebayes.head.uncertainty import Summary

_Axis = tuple[int, int, int, int]


class NativeEngine:
    """Runs the Monte Carlo passes of a head. Any number of threads may call it.

    Every call raises InputError for features of the wrong shape, with NaN or infinity in them, or
    so large that the head overflows.
    """

    def __init__(self, head: LayerHead, sampling: Sampling) -> None:
        _check_size(head, sampling.samples)
        self.head = head
        self.sampling = sampling
        self._key = None if sampling.seed is None else stream_key(sampling.seed, sampling.stream)
        self._engine = _kernels.Engine(
            _native_layers(head),
            sampling.samples,
            sampling.method == "weights",
            sampling.temperature,
            sampling.threads or available_cores(),
            self._key,
        )

    def logits(self, features: Floats, passes: range | None = None) -> Floats:
        """Logits (N, passes, classes) for features (N, F). `Sampling.span` explains `passes`."""
        return self._engine.logits(features, self._next_key(), *self.sampling.span(passes))

    def summarise(self, features: Floats, passes: range | None = None) -> Summary:
        """The summary of the passes for features (N, F)."""
        span = self.sampling.span(passes)
        return Summary(*self._engine.summarise(features, self._next_key(), *span))

    def summarise_one(self, row: Floats) -> tuple[Floats, int, float, float, float]:
        """Probabilities, best index, confidence, entropy and mutual information of a row (F,)."""
        return self._engine.summarise_one(row, self._next_key())

    def _next_key(self) -> int:
        return secrets.randbits(64) if self._key is None else self._key


def _check_size(head: LayerHead, samples: int) -> None:
    widest = max(head.widths)
    if samples * widest > MAX_ACTIVATIONS:
        raise InputError(
            f"samples times the head's width may be at most {MAX_ACTIVATIONS:,}, "
            f"got {samples:,} x {widest:,}"
        )


def _native_layers(head: LayerHead) -> _kernels.Layers:
    layers = _kernels.Layers(head.features)
    for layer in head.layers:
        match layer:
            case Dense():
                layers.add_dense(*_gaussians(layer))
            case Convolution():
                layers.add_convolution(*_gaussians(layer), layer.channels, *_axes(layer))
            case MaxPool():
                layers.add_max_pool(layer.channels, *_axes(layer))
            case Winners():
                layers.add_winners(layer.units, layer.positions)
            case Activation():
                layers.add_activation(layer.function, layer.slope)
            case Dropout():
                layers.add_dropout(layer.rate)
            case Affine():
                layers.add_affine(layer.scale, layer.shift)
            case _:
                assert_never(layer)
    return layers


def _gaussians(layer: Dense | Convolution) -> tuple[Floats, Floats, Floats | None, Floats | None]:
    return layer.weight_mean, layer.bias_mean, layer.weight_std, layer.bias_std


def _axes(layer: Convolution | MaxPool) -> tuple[_Axis, _Axis]:
    lengths = layer.height, layer.width
    down, across = zip(lengths, layer.size, layer.stride, layer.padding, strict=True)
    return down, across
