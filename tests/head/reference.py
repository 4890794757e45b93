"""Heads to test with, and the float64 arithmetic that the kernels are held to."""

from itertools import pairwise

import numpy as np
from scipy.special import expit, ndtr

from edgebayes.bundle import Activation, Affine, Dense, Dropout, LayerHead
from edgebayes.head import draw_normal, draw_uniform

TIMED_WIDTHS = [(2048, 1024, 512, 54), (960, 256, 256, 10), (128, 128, 64, 10)]
RELU = Activation("relu")
FUNCTIONS = {
    "relu": lambda x, _: np.maximum(x, 0),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "elu": lambda x, slope: np.where(x > 0, x, slope * np.expm1(np.minimum(x, 0))),
    "gelu": lambda x, _: x * ndtr(x),
    "silu": lambda x, _: x * expit(x),
    "tanh": lambda x, _: np.tanh(x),
    "sigmoid": lambda x, _: expit(x),
}


def dense(*arrays):
    return Dense(*(None if array is None else np.float32(array) for array in arrays))


def make_head(widths, noise=0.5, unevenness=0.1, between=(RELU,), seed=0, draw=None):
    """Weights from `draw(rng, shape)`, with log-normal deviations `noise` times their size."""
    rng = np.random.default_rng(seed)
    layers = []
    for inputs, outputs in pairwise(widths):
        size, shape = (2 / inputs) ** 0.5, (outputs, inputs)
        mean = size * (draw(rng, shape) if draw else rng.standard_normal(shape))
        std = noise * size * np.exp(unevenness * rng.standard_normal(shape))
        stds = (std, std[:, 0]) if noise else ()
        layers += [dense(mean, rng.normal(0, size, outputs), *stds), *between]
    return LayerHead(widths[0], tuple(layers[: len(layers) - len(between)]))


def make_rows(head, count=2, seed=1):
    return np.random.default_rng(seed).standard_normal((count, head.features), np.float32)


def exact_logits(head, rows, sampling):
    """(N, samples, classes) in float64, on the engine's noise."""
    x = np.float64(rows)[:, None]
    for index, layer in enumerate(head.layers):
        key = sampling.seed, sampling.stream, index, sampling.samples
        match layer:
            case Dense():
                draw = _weight_noise if sampling.method == "weights" else _unit_noise
                x = x @ np.float64(layer.weight_mean).T + layer.bias_mean + draw(layer, x, key)
            case Activation():
                x = FUNCTIONS[layer.function](x, layer.slope)
            case Affine():
                x = x * layer.scale + layer.shift
            case Dropout():
                x = x * (draw_uniform(*key, x.shape[-1]) >= layer.rate) / (1 - layer.rate)
    return np.broadcast_to(x, (len(rows), sampling.samples, head.classes)) / sampling.temperature


def _unit_noise(layer, x, key):
    variance = 0 if layer.bias_std is None else np.float64(layer.bias_std) ** 2
    if layer.weight_std is not None:
        variance = variance + x**2 @ (np.float64(layer.weight_std) ** 2).T
    return np.sqrt(variance) * draw_normal(*key, len(layer.bias_mean))


def _weight_noise(layer, x, key):
    if layer.weight_std is None:
        return _unit_noise(layer, x, key)
    outputs, inputs = layer.weight_std.shape
    weights, biases = np.split(draw_normal(*key, outputs * (inputs + 1)), [outputs * inputs], 1)
    drawn = np.float64(layer.weight_std) * weights.reshape(-1, outputs, inputs)
    bias_std = 0 if layer.bias_std is None else layer.bias_std
    return (drawn @ x[..., None])[..., 0] + bias_std * biases


def tolerance_used(logits, exact):
    """The worst logit's RMS error, as a share of 2% of its spread plus 0.001."""
    error = np.sqrt(np.mean((logits - exact) ** 2, axis=1))
    return (error / (0.02 * exact.std(axis=1) + 0.001)).max()
