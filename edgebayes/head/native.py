"""The head on the CPU."""

import secrets

import numpy as np

from edgebayes.bundle import Activation, Affine, Dense, Floats, LayerHead
from edgebayes.errors import InputError
from edgebayes.head.noise import draw_normal, draw_uniform
from edgebayes.head.sampling import Sampling
from edgebayes.head.uncertainty import Summary, softmax, summarise


class NativeEngine:
    """Runs the Monte Carlo passes of a head. Any number of threads may call it."""

    def __init__(self, head: LayerHead, sampling: Sampling) -> None:
        self.head = head
        self.sampling = sampling

    def logits(self, features: Floats) -> Floats:
        """Logits (N, samples, classes) for features (N, F)."""
        self._check(features)
        logits = np.empty((len(features), self.sampling.samples, self.head.classes), np.float32)
        for index, row in enumerate(features):
            logits[index] = self._passes(row)
        if not np.isfinite(logits).all():
            raise InputError("the features are so large that the head overflows")
        return logits

    def summarise(self, features: Floats) -> Summary:
        """The summary of the passes for features (N, F)."""
        return summarise(softmax(self.logits(features)))

    def summarise_one(self, row: Floats) -> tuple[Floats, int, float, float, float]:
        """Probabilities, best index, confidence, entropy and mutual information of a row (F,)."""
        (mean,), (entropy,), (information,) = self.summarise(row[None])
        return mean, int(mean.argmax()), float(mean.max()), float(entropy), float(information)

    def _check(self, features: Floats) -> None:
        if features.shape[1:] != (self.head.features,):
            raise InputError(f"expected shape (N, {self.head.features}), got {features.shape}")
        if not np.isfinite(features).all():
            raise InputError("the features hold NaN or infinity")

    def _passes(self, row: Floats) -> Floats:
        sampling, x = self.sampling, row[None]
        seed = secrets.randbits(64) if sampling.seed is None else sampling.seed
        for index, layer in enumerate(self.head.layers):
            key = seed, sampling.stream, index, sampling.samples
            if isinstance(layer, Dense):
                mean, variance = x @ layer.weight_mean.T + layer.bias_mean, np.float32(0)
                if layer.weight_std is not None:
                    variance = variance + x**2 @ (layer.weight_std**2).T
                if layer.bias_std is not None:
                    variance = variance + layer.bias_std**2
                x = mean + np.sqrt(variance) * draw_normal(*key, mean.shape[1])
            elif isinstance(layer, Activation):
                x = _activate(layer, x)
            elif isinstance(layer, Affine):
                x = x * layer.scale + layer.shift
            else:
                x = x * (draw_uniform(*key, x.shape[1]) >= layer.rate) / (1 - layer.rate)
        return x / sampling.temperature


def _activate(layer: Activation, x: Floats) -> Floats:
    from scipy.special import expit, ndtr

    match layer.function:
        case "relu":
            return np.maximum(x, 0)
        case "leaky_relu":
            return np.where(x > 0, x, layer.slope * x)
        case "elu":
            return np.where(x > 0, x, layer.slope * np.expm1(np.minimum(x, 0)))
        case "gelu":
            return x * ndtr(x)
        case "silu":
            return x * expit(x)
        case "tanh":
            return np.tanh(x)
        case "sigmoid":
            return expit(x)
