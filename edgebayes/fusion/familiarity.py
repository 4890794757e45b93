"""How far features lie from those that a head is known to work on.

A head's own uncertainty misses much: a muted microphone can look confident to it.
"""

import numpy as np

from edgebayes.bundle import Familiarity, Floats
from edgebayes.fusion.evidence import Numbers

_LENGTH_WEIGHT = 0.25
_NOVELTY_A_DOUBLING = 2


def lengths(features: Floats, scale: Floats) -> Numbers:
    """The lengths (N,) of scaled features (N, F), never quite zero."""
    return np.linalg.norm(features.astype(np.float64) * scale, axis=1) + 1e-12


def embed(features: Floats, scale: Floats) -> Floats:
    """Features (N, F) as points (N, F + 1): their direction, then the logarithm of their length.

    Direction says more about content. Length is what sets apart an input that is merely huge.
    """
    length = lengths(features, scale)[:, None]
    return np.hstack([features / length * scale, _LENGTH_WEIGHT * np.log(length)], dtype=np.float32)


class NoveltyMeter:
    """Measures features against a `Familiarity`."""

    def __init__(self, known: Familiarity) -> None:
        self._known = known
        # Distances are small differences of large sums unless the origin is moved into the data.
        self._origin = known.centres.mean(axis=0)
        self._gains = np.concatenate([np.ones_like(self._origin), known.gains])
        centres = self._coordinates(known.centres)
        self._weighted_centres = centres * self._gains
        self._centre_lengths = np.sum(centres * self._weighted_centres, axis=1)

    def log_distances(self, features: Floats) -> Floats:
        """The logarithms of the distances (N, K) from features (N, F) to each centre."""
        points = self._coordinates(embed(features, self._known.scale))
        squares = np.sum(points**2 * self._gains, axis=1, keepdims=True) + self._centre_lengths
        return 0.5 * np.log(
            np.maximum(squares - 2 * _products(points, self._weighted_centres), 1e-8)
        )

    def novelty(self, features: Floats) -> Floats:
        """The nearest of them, in spreads above the typical: near 0 for known activities."""
        known = self._known
        novelty = (self.log_distances(features).min(axis=1) - known.typical) / known.spread
        if known.longest:
            # A head grows more confident as its input grows, and a distance notices too slowly.
            excess = np.maximum(lengths(features, known.scale) / known.longest, 1)
            novelty += _NOVELTY_A_DOUBLING * np.log2(excess)
        return novelty

    def _coordinates(self, points: Floats) -> Floats:
        moved = points - self._origin
        return np.hstack([moved, _products(moved, self._known.directions)])


def _products(rows: Floats, others: Floats) -> Floats:
    """For one row, BLAS would wake threads that then spin, on a core that a backbone needs."""
    return np.einsum("if,kf->ik", rows, others) if len(rows) == 1 else rows @ others.T
