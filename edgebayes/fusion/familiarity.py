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
        self._centres = known.centres - self._origin
        self._centres_along = self._centres @ known.directions.T

    def log_distance(self, features: Floats) -> Floats:
        """The logarithm of the distance (N,) from features (N, F) to the nearest centre."""
        points = embed(features, self._known.scale) - self._origin
        along = points @ self._known.directions.T
        squared = _squared_distances(points, self._centres)
        squared -= _squared_distances(along, self._centres_along)
        return 0.5 * np.log(np.maximum(squared.min(axis=1), 1e-8))

    def novelty(self, features: Floats) -> Floats:
        """That distance in spreads above the typical one: about N(0, 1) for known activities."""
        return (self.log_distance(features) - self._known.typical) / self._known.spread


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    lengths = np.einsum("ij,ij->i", points, points)[:, None] + np.einsum(
        "ij,ij->i", centres, centres
    )
    return lengths - 2 * np.einsum("if,kf->ik", points, centres)
