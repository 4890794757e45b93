"""Fits temperatures and pooling weights by likelihood."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace
from scipy.optimize import minimize, minimize_scalar

from edgebayes.bundle import Floats, Trust
from edgebayes.fusion import Evidence, fuse
from edgebayes.fusion.evidence import Indices, Numbers, row_blocks
from edgebayes.head import Summary, softmax, summarise

_LOG_TEMPERATURES = range(-4, 8)
_LOGITS_AT_ONCE = 2**16
_POOLING_WEIGHTS = (0.02, 1.0)  # above 1, a sensor would gain confidence from mere company


def cautious_loss(probabilities: Numbers | Floats, labels: Indices, weights: Numbers) -> float:
    """The negative log-likelihood of the clips, and of one more that is given a wrong label.

    That is Laplace's rule of succession: n clips without an error do not show that there are none,
    and without it such a set would drive every probability to 0 or 1.
    """
    return _loss_of_truth(probabilities[np.arange(len(labels)), labels], weights)


def _loss_of_truth(truth: Numbers | Floats, weights: Numbers) -> float:
    right = np.log(np.maximum(truth, 1e-30), dtype=np.float64)
    wrong = np.log(np.maximum(1 - np.exp(right), 1e-7))
    return -float(weights @ right + np.average(wrong, weights=weights))


def fit_temperature(logits: Floats, labels: Indices, weights: Numbers) -> float:
    """The temperature for passes (N, samples, classes) under which their mean fits best."""

    def loss(logarithm: float) -> float:
        truth = [
            passes[np.arange(len(passes)), :, labels[rows]].mean(axis=1)
            for rows, passes in _tempered(logits, float(np.exp(logarithm)))
        ]
        return _loss_of_truth(np.concatenate(truth), weights) + logarithm**2 / 8

    # The loss is flat at both ends, where a line search would lose its way.
    rough = min(_LOG_TEMPERATURES, key=loss)
    best = minimize_scalar(loss, bounds=(rough - 1, rough + 1), options={"xatol": 1e-2})
    return float(np.exp(best.x))


def summarise_at(logits: Floats, temperature: float) -> Summary:
    """The summary of passes (N, samples, classes) at a temperature."""
    parts = (summarise(passes) for _, passes in _tempered(logits, temperature))
    return Summary(*map(np.concatenate, zip(*parts, strict=True)))


def _tempered(logits: Floats, temperature: float) -> Iterator[tuple[slice, Floats]]:
    """The probabilities of a few rows at a time."""
    for rows in row_blocks(logits, _LOGITS_AT_ONCE):
        yield rows, softmax(logits[rows] * np.float32(1 / temperature))


def fit_pooling_weights(
    evidence: Evidence, trusts: Sequence[Trust], labels: Indices, weights: Numbers
) -> list[Trust]:
    """`trusts` with the exponents under which the pooled probabilities fit best."""
    if evidence.present.sum(axis=1).max() < 2:
        return list(trusts)

    def weighted(exponents: Numbers) -> list[Trust]:
        return [replace(it, weight=float(w)) for it, w in zip(trusts, exponents, strict=True)]

    def loss(exponents: Numbers) -> float:
        fused = fuse(evidence, weighted(exponents))
        return cautious_loss(fused.probabilities, labels, weights) + np.sum((exponents - even) ** 2)

    even = np.full(len(trusts), 1 / len(trusts))
    return weighted(minimize(loss, even, bounds=[_POOLING_WEIGHTS] * len(trusts)).x)
