"""Heads to test with, and the float64 arithmetic that the kernels are held to."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, ndtr, softmax

from edgebayes.bundle import (
    Activation,
    Affine,
    Convolution,
    Dense,
    Dropout,
    LayerHead,
    MaxPool,
    Winners,
)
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
    return exact_passes(head, rows, sampling)[0]


def exact_passes(head, rows, sampling):
    """The logits, and how near each pass (N, samples) came to drawing another winner."""
    x = np.float64(rows)[:, None]
    margins = np.ones((len(rows), sampling.samples))
    for index, layer in enumerate(head.layers):
        key = sampling.seed, sampling.stream, index, sampling.samples
        match layer:
            case Dense():
                draw = _weight_noise if sampling.method == "weights" else _unit_noise
                x = x @ np.float64(layer.weight_mean).T + layer.bias_mean + draw(layer, x, key)
            case Convolution():
                x = _convolve(layer, x, key)
            case MaxPool():
                x = _windows(layer, x, -np.inf).max(axis=(-2, -1)).reshape(*x.shape[:2], -1)
            case Winners():
                x, margin = _keep_winners(layer, x, key)
                margins = np.minimum(margins, margin)
            case Activation():
                x = FUNCTIONS[layer.function](x, layer.slope)
            case Affine():
                x = x * layer.scale + layer.shift
            case Dropout():
                x = x * (draw_uniform(*key, x.shape[-1]) >= layer.rate) / (1 - layer.rate)
    return np.broadcast_to(x, (*margins.shape, head.classes)) / sampling.temperature, margins


def _windows(layer, x, fill):
    """(N, samples, channels, down, across, *size)"""
    maps = x.reshape(*x.shape[:2], layer.channels, layer.height, layer.width)
    maps = np.pad(maps, [(it, it) for it in (0, 0, 0, *layer.padding)], constant_values=fill)
    windows = sliding_window_view(maps, layer.size, axis=(3, 4))
    return windows[:, :, :, :: layer.stride[0], :: layer.stride[1]]


def _convolve(layer, x, key):
    count, shape = layer.weight_mean.size, layer.weight_mean.shape
    weights, biases = np.split(np.float64(draw_normal(*key, count + shape[0])), [count], 1)
    weight_std, bias_std = (0 if it is None else it for it in (layer.weight_std, layer.bias_std))
    kernels = layer.weight_mean + weight_std * weights.reshape(-1, *shape)
    windows = _windows(layer, np.broadcast_to(x, (len(x), len(kernels), x.shape[2])), 0)
    maps = np.einsum("nscyxij,socij->nsoyx", windows, kernels, optimize=True)
    maps = maps + (layer.bias_mean + bias_std * biases)[..., None, None]
    return maps.reshape(*maps.shape[:2], -1)


def _keep_winners(layer, x, key):
    blocks = x.reshape(*x.shape[:2], -1, layer.units, layer.positions)
    draws = draw_uniform(*key, x.shape[2] // layer.units)
    past = draws.reshape(len(draws), -1, 1, layer.positions) - softmax(blocks, 3).cumsum(3)
    past = past[:, :, :, :-1]
    won = np.arange(layer.units)[:, None] == (past >= 0).sum(3, keepdims=True)
    return (blocks * won).reshape(*won.shape[:2], -1), abs(past).min(axis=(2, 3, 4))


def _unit_noise(layer, x, key):
    variance = 0 if layer.bias_std is None else np.float64(layer.bias_std) ** 2
    if layer.weight_std is not None:
        variance = variance + x**2 @ (np.float64(layer.weight_std) ** 2).T
    return np.sqrt(variance) * draw_normal(*key, len(layer.bias_mean))


def _weight_noise(layer, x, key):
    if layer.weight_std is None or not layer.weight_std.any():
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
