"""Made-up classification problems, and heads that solve them without being trained."""

import itertools
from collections.abc import Sequence

import numpy as np

from edgebayes.bundle import (
    Activation,
    Convolution,
    Dense,
    Dropout,
    Floats,
    Layer,
    LayerHead,
    MaxPool,
)
from edgebayes.head import NativeEngine, Sampling


class Problem:
    """Each class is a point, and its examples lie `blur` times as far from it as it is from 0."""

    def __init__(self, features: int, classes: int, blur: float = 1.0, seed: int = 0) -> None:
        self.features, self.classes, self.blur = features, classes, blur
        self.labels = tuple(f"label{index:04}" for index in range(classes))
        self._random = np.random.default_rng(seed)
        self._centres = self._random.standard_normal((classes, features), np.float32)

    def examples(self, truth: np.ndarray) -> Floats:
        """Features (N, F) for the classes `truth` (N,). Some are far harder than others."""
        noise = self._random.standard_normal((len(truth), self.features), np.float32)
        blur = self.blur * self._random.lognormal(0, 0.5, (len(truth), 1)).astype(np.float32)
        return (self._centres[truth] + blur * noise) / np.sqrt(1 + blur**2)

    def dense_head(self, widths: Sequence[int], noise: float, dropout: float = 0) -> LayerHead:
        """Hidden layers of `widths`, whose weights' deviations are `noise` times their size."""
        layers: list[Layer] = []
        for inputs, outputs in itertools.pairwise((self.features, *widths)):
            layers += [Dense(**self._weights((outputs, inputs), noise)), Activation("relu")]
            layers += [Dropout(dropout)] * (dropout > 0)
        return self._finish(layers, noise)

    def convolutional_head(self, noise: float) -> LayerHead:
        """The shape of LeNet-5, for 784 features."""
        layers = [
            Convolution(**self._weights((20, 1, 5, 5), noise), height=28, width=28),
            MaxPool(20, 24, 24),
            Convolution(**self._weights((50, 20, 5, 5), noise), height=12, width=12),
            MaxPool(50, 8, 8),
            Dense(**self._weights((500, 800), noise)),
            Activation("relu"),
        ]
        return self._finish(layers, noise)

    def _weights(self, shape: tuple[int, ...], noise: float) -> dict[str, Floats | None]:
        size = float(np.sqrt(2 / np.prod(shape[1:])))
        mean = size * self._random.standard_normal(shape, np.float32)
        mean -= mean.mean(axis=tuple(range(1, len(shape))), keepdims=True)
        std = np.full_like(mean, noise * size) if noise else None
        return {"weight_mean": mean, "bias_mean": np.zeros(shape[0], "f"), "weight_std": std}

    def _finish(self, layers: list[Layer], noise: float) -> LayerHead:
        """Add a last layer that picks the nearest class mean, at the likeliest temperature."""
        truth = np.arange(max(1000, 4 * self.classes)) % self.classes
        engine = NativeEngine(LayerHead(self.features, tuple(layers)), Sampling(2))
        fitted, held_out = (engine.logits(self.examples(truth))[:, 0] for _ in range(2))
        origin = fitted.mean(axis=0)
        means = np.stack([fitted[truth == it].mean(axis=0) for it in range(self.classes)]) - origin
        bias = -means @ origin - np.sum(means**2, axis=1) / 2
        scores = held_out @ means.T + bias
        scores -= scores.max(axis=1, keepdims=True)

        def loss(gain: np.float32) -> float:
            totals = np.exp(gain * scores).sum(axis=1)
            return np.mean(np.log(totals) - gain * scores[np.arange(len(truth)), truth])

        gain = min(np.geomspace(1e-3, 10, 25, dtype=np.float32), key=loss)
        std = np.full_like(means, noise * gain * means.std()) if noise else None
        return LayerHead(self.features, (*layers, Dense(gain * means, gain * bias, std)))
