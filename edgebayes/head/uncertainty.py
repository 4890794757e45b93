"""From Monte Carlo passes to a prediction and its uncertainty."""

from typing import NamedTuple

from edgebayes.bundle import Floats
from edgebayes.head import _kernels


class Summary(NamedTuple):
    """Mean probabilities (N, classes), their entropy (N,) and mutual information (N,), in nats."""

    probabilities: Floats
    entropy: Floats
    mutual_information: Floats


def softmax(logits: Floats) -> Floats:
    """Probabilities over the last axis."""
    return _kernels.softmax(logits)


def summarise(probabilities: Floats) -> Summary:
    """Summarise passes of shape (N, samples, classes)."""
    return Summary(*_kernels.summarise(probabilities))
