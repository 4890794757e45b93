"""How far features lie from those that a head is known to work on.

A head's own uncertainty misses much: a muted microphone can look confident to it.
"""

import numpy as np

from edgebayes.bundle import Familiarity, Floats
from edgebayes.fusion.evidence import Numbers, row_blocks

_LENGTH_WEIGHT = 0.25
_NOVELTY_A_DOUBLING = 2
_MOST_NOVELTY = 1e6
_VALUES_AT_ONCE = 2**14


def lengths(features: Floats, scale: Floats) -> Numbers:
    """The lengths (N,) of scaled features (N, F), never quite zero."""
    return _place(features, scale)[1]


def embed(features: Floats, scale: Floats) -> Floats:
    """Features (N, F) as points (N, F + 1): their direction, then the logarithm of their length.

    Direction says more about content. Length is what sets apart an input that is merely huge.
    """
    return _place(features, scale)[0]


def _place(features: Floats, scale: Floats) -> tuple[Floats, Numbers]:
    points = np.empty((len(features), len(scale) + 1), np.float32)
    length = np.empty(len(features))
    for rows in row_blocks(features, _VALUES_AT_ONCE):
        scaled = np.multiply(features[rows], scale, dtype=np.float64)
        length[rows] = np.sqrt(np.vecdot(scaled, scaled)) + 1e-12
        scaled *= 1 / length[rows, None]
        points[rows, :-1] = scaled
    points[:, -1] = _LENGTH_WEIGHT * np.log(length)
    return points, length


class NoveltyMeter:
    """Measures features against a `Familiarity`."""

    def __init__(self, known: Familiarity) -> None:
        self._known = known
        # Distances are small differences of large sums unless the origin is moved into the data.
        self._origin = known.centres.mean(axis=0)
        centres = known.centres - self._origin
        weighted = centres + (centres @ known.directions.T * known.gains) @ known.directions
        self._centre_lengths = np.vecdot(centres, weighted)
        self._axes = np.concatenate([known.directions, -2 * weighted])

    def log_distances(self, features: Floats) -> Floats:
        """The logarithms of the distances (N, K) from features (N, F) to each centre."""
        return _log_root(self._squares(embed(features, self._known.scale)))

    def novelty(self, features: Floats) -> Floats:
        """The nearest of them, in spreads above the typical: near 0 for known activities."""
        known = self._known
        points, length = _place(features, known.scale)
        novelty = (_log_root(self._squares(points).min(axis=1)) - known.typical) / known.spread
        if known.longest:
            # A head grows more confident as its input grows, and a distance notices too slowly.
            novelty += _NOVELTY_A_DOUBLING * np.log2(np.maximum(length / known.longest, 1))
        return np.fmin(novelty, _MOST_NOVELTY)  # which a distance that overflowed gets too

    def _squares(self, points: Floats) -> Floats:
        """The squared distances (N, K). This overwrites `points`."""
        gains, axes = self._known.gains, self._axes
        points -= self._origin
        # For one row, a matrix product would wake threads that spin on a core a backbone needs.
        products = np.vecdot(points, axes)[None] if len(points) == 1 else points @ axes.T
        along, squares = products[:, : len(gains)], products[:, len(gains) :]
        squares += self._centre_lengths
        squares += (np.vecdot(points, points) + np.vecdot(along * along, gains))[:, None]
        return squares


def _log_root(squares: Floats) -> Floats:
    return np.asarray(0.5 * np.log(np.maximum(squares, 1e-8)), np.float32)
