"""Fits the levels that decisions are made at."""

import numpy as np

from edgebayes.bundle import Levels
from edgebayes.fusion import Fused
from edgebayes.fusion.evidence import Flags, Indices, Numbers

_UNCERTAINTIES = np.geomspace(1e-4, 0.5, 120)
_COVERAGES = np.concatenate([np.arange(50, 100) / 100, [0.995, 0.999]])
_PRIOR_CLIPS = 10
_STANDARD_ERRORS = 1.65  # a one-sided 95% bound
# An accurate model could keep its promised rate on average while calling plain guesses certain.
_WORST_CASE_OVER_RATE = 4


def best_avu_threshold(uncertainty: Numbers, accurate: Flags, weights: Numbers) -> float:
    """The threshold with the highest accuracy versus uncertainty (AvU), by exact search.

    AvU is the share of predictions that are accurate and at most the threshold, or inaccurate and
    above it. The result lies midway between the two values that the best cut falls between.
    """
    values, index = np.unique(uncertainty, return_inverse=True)
    gains = np.bincount(index, np.where(accurate, weights, -weights))
    cut = int(np.argmax(np.concatenate([[0], np.cumsum(gains)])))
    if cut == 0:
        return float(values[0] / 2) if values[0] > 0 else -1.0
    return float(values[cut - 1 : cut + 1].mean())


def fit_levels(fused: Fused, labels: Indices, weights: Numbers) -> Levels:
    """Tabulate, for one rule's held-out predictions, what each level can promise."""
    truth = fused.probabilities[np.arange(len(labels)), labels]
    wrong = fused.probabilities.argmax(axis=1) != labels
    columns = (
        _error_rates(fused.uncertainty, wrong, weights),
        _UNCERTAINTIES,
        _COVERAGES,
        _conformal_floors(truth, weights),
    )
    return Levels(*(column.astype(np.float32) for column in columns))


def _error_rates(uncertainty: Numbers, wrong: Flags, weights: Numbers) -> Numbers:
    """An upper bound on the error among the predictions under each level.

    Where clips are few, imagined ones that are as often wrong as they claim fill in for them.
    """
    under = uncertainty < _UNCERTAINTIES[:, None]
    clips, errors = under @ weights, under @ (weights * wrong)
    imagined_errors = _PRIOR_CLIPS * _UNCERTAINTIES / 2
    rates = (errors + _STANDARD_ERRORS * np.sqrt(errors) + imagined_errors) / (clips + _PRIOR_CLIPS)
    return np.maximum(rates, _UNCERTAINTIES / _WORST_CASE_OVER_RATE)


def _conformal_floors(truth: Numbers, weights: Numbers) -> Numbers:
    """Split conformal prediction, scored by the probability of the true label.

    A coverage that the clips are too few to vouch for gets a floor of 0: every label.
    """
    clips = weights.sum()
    misses = np.floor((clips + 1) * (1 - _COVERAGES) + 1e-9)
    shares = np.clip(misses / clips - 1e-9, 0, 1)
    floors = np.quantile(truth, shares, weights=weights, method="inverted_cdf")
    return np.where(misses > 0, floors, 0)
