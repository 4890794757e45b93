"""Heads with winners, convolutions, pools and pruned layers, in awkward sizes."""

from itertools import pairwise

import numpy as np

from edgebayes.bundle import (
    Activation,
    Affine,
    Convolution,
    Dropout,
    LayerHead,
    MaxPool,
    Winners,
)
from head.reference import RELU, dense

rng = np.random.default_rng(0)


def gaussians(shape, kept=1.0, noise=0.5, bias_noise=False):
    """Weights come and go in pairs of outputs, and the first input is never read."""
    size = (kept * np.prod(shape[1:]) + 1) ** -0.5
    gates = rng.random(((shape[0] + 1) // 2, *shape[1:])) < kept
    gates[:, 0] &= kept == 1
    gates = gates.repeat(2, axis=0)[: shape[0]]
    arrays = {
        "weight_mean": gates * rng.normal(0, size, shape),
        "bias_mean": rng.normal(0, 0.3, shape[0]),
        "weight_std": gates * rng.uniform(0, 2 * noise * size, shape) if noise else None,
        "bias_std": rng.uniform(0, 0.3, shape[0]) if bias_noise else None,
    }
    return {name: it if it is None else np.float32(it) for name, it in arrays.items()}


def linear(inputs, outputs, kept=1.0, **options):
    return dense(*gaussians((outputs, inputs), kept, **options).values())


def convolution(shape, height, width, stride=(1, 1), padding=(0, 0), **options):
    arrays = gaussians(shape, **options)
    return Convolution(**arrays, height=height, width=width, stride=stride, padding=padding)


def chain(features, *layers):
    return LayerHead(features, layers)


def perceptron(widths, kept, *between, **options):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [linear(inputs, outputs, kept, **options), *between]
    return chain(widths[0], *layers[: -len(between)])


HEADS = {
    "pairs": perceptron((90, 300, 100, 10), 1, Winners(2)),
    "pruned pairs": perceptron((200, 150, 54, 10), 0.2, Winners(2)),
    "pruned fours": perceptron((77, 132, 36, 21), 0.1, Winners(4), bias_noise=True),
    "wide and pruned": perceptron((1500, 402, 130, 4), 0.04, Winners(2), bias_noise=True),
    "threes": perceptron((5, 9, 3, 1), 0.7, Winners(3)),
    "sixteens": perceptron((33, 64, 32, 7), 1, Winners(16)),
    "point weights": perceptron((40, 70, 34, 5), 0.2, Winners(2), noise=0),
    "nothing left": perceptron((20, 20, 18, 3), 0, Winners(2), bias_noise=True),
    "pruned ReLU": perceptron((150, 333, 177, 7), 0.03, RELU),
    "pruned tanh": perceptron((150, 333, 177, 7), 0.03, Activation("tanh")),
    "winners alone": chain(30, Winners(3, 5)),
    "LeNet": chain(
        256,
        convolution((6, 1, 5, 5), 16, 16),
        Winners(2, 144),
        MaxPool(6, 12, 12),
        convolution((8, 6, 5, 5), 6, 6, padding=(1, 1), bias_noise=True),
        Winners(4, 16),
        MaxPool(8, 4, 4),
        linear(32, 20, 0.5),
        Winners(2),
        linear(20, 10),
    ),
    "odd windows": chain(
        3 * 11 * 9,
        convolution((5, 3, 4, 2), 11, 9, (2, 1), (3, 0), kept=0.4),
        RELU,
        MaxPool(5, 7, 8, (3, 3), (2, 2), (1, 1)),
        Activation("elu", 1.0),
        convolution((7, 5, 1, 1), 4, 4, (1, 3), (0, 2), noise=0, bias_noise=True),
        MaxPool(7, 4, 3, (4, 1), (1, 2), (2, 0)),
    ),
    "point maps before the noise": chain(
        2 * 7 * 7,
        convolution((9, 2, 3, 3), 7, 7, padding=(1, 1), noise=0),
        Affine(*np.float32(rng.normal(size=(2, 441)))),
        MaxPool(9, 7, 7),
        linear(81, 50),
        RELU,
        convolution((3, 2, 2, 2), 5, 5, noise=0),
        Dropout(0.3),
        Winners(2),
    ),
    "no noise": chain(36, convolution((2, 1, 3, 3), 6, 6, noise=0), MaxPool(2, 4, 4)),
    "empty kernels": chain(36, convolution((2, 1, 3, 3), 6, 6, kept=0), Winners(2, 16)),
}
