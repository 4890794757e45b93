"""Fits the summary of known features that novelty is measured against."""

import numpy as np
from msgspec.structs import replace
from sklearn.utils.extmath import randomized_svd

from edgebayes.bundle import Familiarity, Floats
from edgebayes.dataset import Column, Table
from edgebayes.dataset.table import Indices
from edgebayes.fusion.evidence import Numbers
from edgebayes.fusion.familiarity import NoveltyMeter, embed

_CLIPS_WORTH_THE_OLD_LEVEL = 10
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

    typical, spread = _centre_and_width(distances[fair], table.weights[column.rows][fair])
    known = Familiarity(scale, *_summarise(points, labels), typical, spread)
    return known, (distances - typical) / spread


def adjust_familiarity(
    known: Familiarity, table: Table, column: Column
) -> tuple[Familiarity | None, Floats]:
    """`known` with its typical distance moved towards that of new clips, and their novelty (n,).

    The summary itself stays: it has seen every label, and far more clips.
    """
    distances, weights = (
        NoveltyMeter(known).log_distance(column.features),
        table.weights[column.rows],
    )
    share = float(weights.sum() / (weights.sum() + _CLIPS_WORTH_THE_OLD_LEVEL))
    typical, spread = _centre_and_width(distances, weights)
    typical = share * typical + (1 - share) * known.typical
    spread = share * spread + (1 - share) * known.spread
    return replace(known, typical=typical, spread=spread), (distances - typical) / spread


def _centre_and_width(distances: Floats, weights: Numbers) -> tuple[float, float]:
    """From quantiles, which a few odd clips do not move."""
    median, high = np.quantile(distances, [0.5, 0.9], weights=weights, method="inverted_cdf")
    return float(median), max(float(high - median) / _NINETIETH_PERCENTILE, _LEAST_SPREAD)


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
