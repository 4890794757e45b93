"""From Monte Carlo passes to a prediction and its uncertainty."""

from typing import NamedTuple

import numpy as np

from edgebayes.bundle import Floats


class Summary(NamedTuple):
    """Mean probabilities (N, classes), their entropy (N,) and mutual information (N,), in nats."""

    probabilities: Floats
    entropy: Floats
    mutual_information: Floats


def softmax(logits: Floats) -> Floats:
    """Probabilities over the last axis."""
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def summarise(probabilities: Floats) -> Summary:
    """Summarise passes of shape (N, samples, classes)."""
    mean = probabilities.mean(1)
    entropy = _entropy(mean)
    return Summary(mean, entropy, np.maximum(entropy - _entropy(probabilities).mean(1), 0))


def _entropy(probabilities: Floats) -> Floats:
    return -(probabilities * np.log(np.maximum(probabilities, 1e-30))).sum(-1)
