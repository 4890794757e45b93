"""Decides whether a tuned modality is better than the frozen one."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from edgebayes.bundle import Floats
from edgebayes.fusion.evidence import Indices
from edgebayes_export.training.fitting import Rows
from edgebayes_export.training.selection import calibrated

_CONFIDENCE = 0.95
_LEAST_GAIN = 0.02  # nats a clip; less does not repay the clips that tuning has to hold out


@dataclass(frozen=True)
class Score:
    """On held-out clips, at the temperature that suits them. The loss is in nats a clip."""

    accuracy: float
    negative_log_likelihood: float

    def __str__(self) -> str:
        return f"{self.accuracy:.1%} right at {self.negative_log_likelihood:.3f} nats a clip"


@dataclass(frozen=True)
class Verdict:
    frozen: Score
    tuned: Score
    kept: bool


def compare(frozen: Floats, tuned: Floats, rows: Rows, groups: Indices) -> Verdict:
    """Judge two sets of logits (N, samples, classes) on `rows`, which lie in `groups` (N,).

    The tuned ones are kept if they are as accurate, and likelier by more than chance explains.
    """
    weights = rows.weights / rows.weights.sum()
    losses, scores = [], []
    for logits in (frozen, tuned):
        probabilities = calibrated(logits, rows)
        losses.append(-np.log(probabilities[np.arange(len(weights)), rows.labels] + 1e-7))
        accurate = probabilities.argmax(axis=1) == rows.labels
        scores.append(Score(float(weights @ accurate), float(weights @ losses[-1])))

    gains = losses[0] - losses[1]
    gain, count = weights @ gains, len(np.unique(groups))
    if count < 2:
        return Verdict(scores[0], scores[1], kept=False)
    # Clips of a group succeed or fail together, so the standard error counts groups.
    deviations = np.bincount(groups, weights * (gains - gain))
    error = np.sqrt(deviations @ deviations * count / (count - 1))
    is_likelier = gain > max(stats.t.ppf(_CONFIDENCE, count - 1) * error, _LEAST_GAIN)
    is_as_accurate = scores[1].accuracy >= scores[0].accuracy - 1e-9
    return Verdict(scores[0], scores[1], kept=bool(is_likelier and is_as_accurate))
