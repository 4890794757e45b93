"""From log-likelihoods to calibrated logits, and to how unfamiliar a sequence is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle.sequence import Doubles, Reference
from edgebayes.sequence.batch import Indices

# A sensor that repeats itself exactly for this many frames, and does nothing else, is stuck.
_STUCK_FRAMES = 8
_FAULTS = np.array([None, "missing", "frozen"])
# In nats per value. Larger margins count by their logarithm: the tails are not really Gaussian.
_LINEAR_MARGIN = 0.15
_FAMILIAR_UNTIL = 4.0  # in units of novelty


@dataclass(frozen=True)
class Readings:
    """What a model makes of N sequences.

    `logits` (N, classes) are calibrated, and `deviations` are their standard deviations under the
    parameters' posterior. `distance` (N,) is the best class's negative log-likelihood per value.
    `novelty` (N,) is that distance in spreads above the typical one, about N(0, 1) for known
    activities. `faults` (N,) is None, or says why a sequence is no evidence: "missing" or
    "frozen". Its logits are then 0, and its distance and novelty infinite.
    """

    logits: Doubles
    deviations: Doubles
    distance: Doubles
    novelty: Doubles
    faults: NDArray[Any]


def read(log_likelihoods: Doubles, tallies: Indices, copies: int, reference: Reference) -> Readings:
    """Weigh log-likelihoods (N, 1 + draws, classes), the predictive one first.

    `tallies` come from a front end that makes `copies` features of each channel.
    """
    values, frames, changes = tallies.T
    fault = (values == 0).view(np.int8)
    if not reference.still:
        stuck = (changes == 0) & (frames >= max(2, min(_STUCK_FRAMES, reference.frames)))
        fault[stuck] = 2

    scores = log_likelihoods[:, 0]
    best = scores.max(1)
    distance = best / (-copies * np.maximum(values, 1))
    distance[fault > 0] = np.inf
    novelty = (distance - reference.distance) / reference.spread
    # Far from every class, which of them is nearest says little.
    trust = 1 / (1 + np.maximum(novelty - _FAMILIAR_UNTIL, 0)[:, None] ** 2)
    # Frames are far from independent, so evidence levels off with length.
    unit = (_LINEAR_MARGIN * copies) * (values + reference.values)[:, None]

    margins = (scores - best[:, None]) / unit
    logits = (reference.sharpness * np.arcsinh(margins) + np.log(reference.class_shares)) * trust
    if log_likelihoods.shape[1] > 2:
        slopes = reference.sharpness * trust / (unit * np.hypot(1, margins))
        deviations = slopes * log_likelihoods[:, 1:].std(1, ddof=1)
    else:
        deviations = np.zeros(logits.shape)
    return Readings(logits, deviations, distance, novelty, _FAULTS[fault])
