"""How far features lie from those that a head is known to work on.

A head's own uncertainty misses much: a muted microphone can look confident to it.
"""

import numpy as np

from edgebayes.bundle import Familiarity, Floats

_LENGTH_WEIGHT = 0.25


def embed(features: Floats, scale: Floats) -> Floats:
    """Features (N, F) as points (N, F + 1): their direction, then the logarithm of their length.

    Direction says more about content. Length is what sets apart an input that is merely huge.
    """
    scaled = features.astype(np.float64) * scale
    length = np.linalg.norm(scaled, axis=1, keepdims=True) + 1e-12
    return np.hstack([scaled / length, _LENGTH_WEIGHT * np.log(length)], dtype=np.float32)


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
        lengths = np.sum(points**2 * self._gains, axis=1, keepdims=True) + self._centre_lengths
        return 0.5 * np.log(
            np.maximum(lengths - 2 * _products(points, self._weighted_centres), 1e-8)
        )

    def novelty(self, features: Floats) -> Floats:
        """The nearest of them, in spreads above the typical: near 0 for known activities."""
        return (self.log_distances(features).min(axis=1) - self._known.typical) / self._known.spread

    def _coordinates(self, points: Floats) -> Floats:
        moved = points - self._origin
        return np.hstack([moved, _products(moved, self._known.directions)])


def _products(rows: Floats, others: Floats) -> Floats:
    """For one row, BLAS would wake threads that then spin, on a core that a backbone needs."""
    return np.einsum("if,kf->ik", rows, others) if len(rows) == 1 else rows @ others.T
