"""Fits the summary of known features that novelty is measured against."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from edgebayes.bundle import Familiarity, Floats
from edgebayes.dataset import Column, Table
from edgebayes.dataset.table import Indices
from edgebayes.fusion.familiarity import NoveltyMeter, embed

_MAX_DIRECTIONS = 64
_MAX_ROWS = 4000  # for the covariance; the centres use every row
_NINETIETH_PERCENTILE = 1.28  # of a standard normal
# Takes of one recording differ very little, and the next day's would all look foreign.
_LEAST_SPREAD = 0.08


def fit_familiarity(
    table: Table, column: Column, scale: Floats
) -> tuple[Familiarity | None, Floats]:
    """The summary of a column, and the novelty (n,) of each row when its fold was held out.

    Too few rows to hold any out give no summary.
    """
    labels, folds = table.labels[column.rows], table.folds[column.rows]
    points = embed(column.features, scale)
    distances = np.zeros(len(points), np.float32)
    fair = np.zeros(len(points), bool)
    for fold in np.unique(folds) if len(np.unique(folds)) > 1 else ():
        held_out = folds == fold
        known = Familiarity(scale, *_summarise(points[~held_out], labels[~held_out]), 0.0, 1.0)
        distances[held_out] = NoveltyMeter(known).log_distance(column.features[held_out])
        fair[held_out] = np.isin(labels[held_out], labels[~held_out])
    if not fair.any():
        return None, np.full(len(points), -np.inf, np.float32)

    weights = table.weights[column.rows]
    typical, high = np.quantile(
        distances[fair], [0.5, 0.9], weights=weights[fair], method="inverted_cdf"
    ).tolist()
    spread = max((high - typical) / _NINETIETH_PERCENTILE, _LEAST_SPREAD)
    known = Familiarity(scale, *_summarise(points, labels), typical, spread)
    return known, (distances - typical) / spread


def _summarise(points: Floats, labels: Indices) -> tuple[Floats, Floats]:
    """A centre for each class, and the directions in which classes vary more than in the rest."""
    classes, index = np.unique(labels, return_inverse=True)
    centres = np.stack([points[labels == label].mean(axis=0) for label in classes])
    chosen = np.linspace(0, len(points) - 1, min(len(points), _MAX_ROWS), dtype=int)
    residuals = points[chosen] - centres[index[chosen]]
    rank = max(1, min(_MAX_DIRECTIONS, len(residuals) // 4, residuals.shape[1] // 2))
    _, sizes, directions = randomized_svd(residuals, rank, n_iter=2, random_state=0)
    # The smallest variance kept stands for all the others. A direction is discounted by its excess.
    variances = sizes.astype(np.float64) ** 2 + 1e-12
    floor = max(variances[-1], 1e-3 * variances[0])
    discount = np.sqrt(np.maximum(1 - floor / variances, 0))
    return centres, (directions * discount[:, None]).astype(np.float32)
