"""The metrics that are not plain means. Each takes B rows of weights (B, N) for its N clips."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from edgebayes.fusion.evidence import Flags, Indices, Numbers

BINS = 10

_SCORES_AT_ONCE = 2**20

Values = NDArray[np.floating]


def confidence_bins(confidence: Values) -> Indices:
    """Bins of equal width, each of which includes its upper edge."""
    return np.searchsorted(np.arange(1, BINS) / BINS, confidence)


def calibration_error(confidence: Values, correct: Flags, weights: Numbers) -> Numbers:
    """The expected calibration error, ECE (B,). `correct` is (N,) or (B, N)."""
    gaps = (weights * (correct - confidence)) @ np.eye(BINS)[confidence_bins(confidence)]
    return np.abs(gaps).sum(axis=1) / weights.sum(axis=1)


def calibration_error_by_chance(confidence: Values) -> float:
    """The ECE that a perfectly calibrated model with these confidences stays under 19 times in 20.

    On a few hundred clips it is far from zero.
    """
    correct = np.random.default_rng(0).random((200, len(confidence))) < confidence
    errors = calibration_error(confidence, correct, np.ones((1, len(confidence))))
    return float(np.quantile(errors, 0.95))


def risk_against_coverage(
    uncertainty: Values, correct: Flags, weights: Numbers
) -> tuple[Numbers, Numbers]:
    """The share of clips answered (B, K) and the error among them, as the level is raised."""
    order = np.argsort(uncertainty)
    last_of_ties = np.flatnonzero(np.diff(uncertainty[order], append=np.inf))
    answered = np.cumsum(weights[:, order], axis=1)[:, last_of_ties]
    errors = np.cumsum((weights * ~correct)[:, order], axis=1)[:, last_of_ties]
    return answered / answered[:, -1:], errors / answered


def area_under_risk(uncertainty: Values, correct: Flags, weights: Numbers) -> Numbers:
    coverage, risk = risk_against_coverage(uncertainty, correct, weights)
    return np.sum(np.diff(coverage, prepend=0) * risk, axis=1)


def accuracy_versus_uncertainty(correct: Flags, certain: Flags) -> Flags:
    """The clips that AvU counts: those accurate and certain, and those neither."""
    return correct == certain


class Ranking:
    """How well scores put `positive` (P,) above `negative` (Q, k), with a weight for each row.

    A curve bends only at a positive's score, so the negatives are counted into those levels once.
    Each resample is then a sparse product instead of a sort of Q x k scores.
    """

    def __init__(self, positive: Values, negative: Values) -> None:
        self._levels = np.unique(positive)
        self._width = negative.shape[1]
        self._positives = self._count(positive[:, None])[0]
        step = max(1, _SCORES_AT_ONCE // self._width)
        parts = [self._count(part) for part in np.split(negative, range(step, len(negative), step))]
        self._negatives, self._ties = (sparse.vstack(it, "csr") for it in zip(*parts, strict=True))

    @classmethod
    def micro_averaged(cls, probabilities: Values, truth: Indices) -> "Ranking":
        """Every pair of a clip and a label, ranked by its probability (N, C)."""
        is_true = np.arange(probabilities.shape[1]) == truth[:, None]
        return cls(probabilities[is_true], probabilities[~is_true].reshape(len(truth), -1))

    def curves(self, of_positives: Numbers, of_negatives: Numbers) -> "Curves":
        return Curves(
            of_positives @ self._positives,
            of_negatives @ self._negatives,
            of_negatives @ self._ties,
            of_negatives.sum(axis=1, keepdims=True) * self._width,
        )

    def _count(self, scores: Values) -> tuple[sparse.csr_array, sparse.csr_array]:
        """For each row and level, highest first: the scores that first reach it, and equal it."""
        rows, columns = np.nonzero(scores >= self._levels[0])
        kept = scores[rows, columns]
        level = np.searchsorted(self._levels, kept, side="right") - 1
        places, shape = (rows, len(self._levels) - 1 - level), (len(scores), len(self._levels))
        ties = sparse.csr_array(((kept == self._levels[level]).astype(float), places), shape)
        ties.eliminate_zeros()
        return sparse.csr_array((np.ones(len(kept)), places), shape), ties


class Curves:
    """Precision, recall and the false positive rate (B, K) at each level, from the highest down."""

    def __init__(
        self, positives: Numbers, negatives: Numbers, ties: Numbers, all_negatives: Numbers
    ) -> None:
        true, false = np.cumsum(positives, axis=1), np.cumsum(negatives, axis=1)
        self.precision = true / (true + false)
        self.recall = true / true[:, -1:]
        self.false_positive_rate = false / all_negatives
        self._gain = positives / true[:, -1:]
        self._tied = ties / all_negatives

    def average_precision(self) -> Numbers:
        """The area (B,) under precision against recall, by steps."""
        return np.sum(self._gain * self.precision, axis=1)

    def roc_area(self) -> Numbers:
        return np.sum(self._gain * (1 - self.false_positive_rate + self._tied / 2), axis=1)

    def false_positives_at(self, recall: float) -> Numbers:
        level = np.argmax(self.recall >= recall - 1e-12, axis=1)
        return self.false_positive_rate[np.arange(len(level)), level]
