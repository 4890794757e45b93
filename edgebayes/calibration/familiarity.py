"""Fits the summary of known features that novelty is measured against."""

import numpy as np
from msgspec.structs import replace
from sklearn.utils.extmath import randomized_svd

from edgebayes.bundle import Familiarity, Floats
from edgebayes.dataset import Column, Table
from edgebayes.fusion.evidence import Indices, Numbers
from edgebayes.fusion.familiarity import NoveltyMeter, embed, lengths

_CLIPS_WORTH_THE_OLD_LEVEL = 10
_MAX_DIRECTIONS = 64
_MAX_ROWS = 4000  # for the covariance; the centres use every row
_STRESSED_SHARE = 0.1  # what stressed directions add to a training clip's squared distance
_MAX_STRESS = 20
_NORMAL_QUARTILE, _NORMAL_DECILE = 0.674, 1.28
# Takes of one recording differ very little, and the next day's would all look foreign.
_LEAST_SPREAD = 0.08
_SPREADS_BETWEEN_LABELS = 6


def fit_familiarity(
    table: Table, column: Column, scale: Floats
) -> tuple[Familiarity | None, Floats]:
    """The summary of a column, and the novelty (n,) of each row when its fold was held out.

    Too few rows to hold any out give no summary.
    """
    labels, folds = table.labels[column.rows], table.folds[column.rows]
    if len(np.unique(folds)) < 2:
        return None, np.full(len(folds), -np.inf, np.float32)
    points = embed(column.features, scale)
    distances, to_other_labels = np.zeros((2, len(points)), np.float32)
    fair = np.zeros(len(points), bool)
    for fold in np.unique(folds):
        held_out = folds == fold
        known = Familiarity(scale, *_summarise(points[~held_out], labels[~held_out]), 0.0, 1.0)
        to_centres = NoveltyMeter(known).log_distances(column.features[held_out])
        own = labels[held_out, None] == np.unique(labels[~held_out])
        distances[held_out] = to_centres.min(axis=1)
        to_other_labels[held_out] = to_centres.min(axis=1, where=~own, initial=np.inf)
        fair[held_out] = own.any(axis=1)
    fair &= table.weights[column.rows] > 0  # rows that a backbone was tuned on have no weight
    if not fair.any():  # one clip a label: the distance to the others is all there is to go by
        fair = table.weights[column.rows] > 0

    typical, spread = _centre_and_width(distances[fair], table.weights[column.rows][fair])
    # Where labels lie far apart, there is room to accept the odd clips of each.
    gap = float(np.quantile(to_other_labels[fair], 0.1, method="lower")) - typical
    spread = max(spread, gap / _SPREADS_BETWEEN_LABELS if np.isfinite(gap) else 0)
    longest = float(lengths(column.features, scale).max())
    known = Familiarity(scale, *_summarise(points, labels), typical, spread, longest)
    return known, (distances - typical) / spread


def adjust_familiarity(
    known: Familiarity, table: Table, column: Column
) -> tuple[Familiarity | None, Floats]:
    """`known` with its typical distance moved towards that of new clips, and their novelty (n,).

    The summary itself stays: it has seen every label, and far more clips.
    """
    distances = NoveltyMeter(known).log_distances(column.features).min(axis=1)
    weights = table.weights[column.rows]
    share = float(weights.sum() / (weights.sum() + _CLIPS_WORTH_THE_OLD_LEVEL))
    typical, spread = _centre_and_width(distances, weights)
    typical = share * typical + (1 - share) * known.typical
    spread = max(share * spread + (1 - share) * known.spread, known.spread)
    longest = known.longest and max(
        known.longest, float(lengths(column.features, known.scale).max())
    )
    adjusted = replace(known, typical=typical, spread=spread, longest=longest)
    return adjusted, (distances - typical) / spread


def _centre_and_width(distances: Floats, weights: Numbers) -> tuple[float, float]:
    """From quantiles, which a few odd clips do not move."""
    quantiles = np.quantile(distances, [0.5, 0.75, 0.9], weights=weights, method="inverted_cdf")
    median, quartile, decile = quantiles.tolist()
    # The tail sets the width, unless it is so long that it can only be a share of faulty clips.
    width = min((decile - median) / _NORMAL_DECILE, 2 * (quartile - median) / _NORMAL_QUARTILE)
    return median, max(width, _LEAST_SPREAD)


def _summarise(points: Floats, labels: Indices) -> tuple[Floats, Floats, Floats]:
    """A centre for each class, and the directions and gains of the distance to them.

    As in a Mahalanobis distance, directions in which a class varies anyway are discounted. Those
    that tell classes apart are stressed: a new activity falls between the known ones, while a
    known one in a new place differs in other ways.
    """
    index = np.unique(labels, return_inverse=True)[1]
    members = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
    centres = np.stack([points[rows].mean(axis=0) for rows in members])
    chosen = np.linspace(0, len(points) - 1, min(len(points), _MAX_ROWS), dtype=int)
    residuals = points[chosen] - centres[index[chosen]]
    rank = max(1, min(_MAX_DIRECTIONS, len(residuals) // 4, residuals.shape[1] // 2))
    _, sizes, varying = randomized_svd(residuals, rank, n_iter=2, random_state=0)
    # The smallest variance kept stands for all the others.
    variances = sizes.astype(np.float64) ** 2 + 1e-12
    kept = np.minimum(max(variances[-1], 1e-3 * variances[0]) / variances, 1)

    def whiten(vectors: Floats) -> Floats:
        return vectors - (vectors @ varying.T * (1 - np.sqrt(kept)).astype(np.float32)) @ varying

    rank = min(_MAX_DIRECTIONS, *centres.shape)
    telling = randomized_svd(whiten(centres), rank, n_iter=2, random_state=0)[2]
    whitened = whiten(residuals)
    total, within = (np.sum(it**2) + 1e-12 for it in (whitened, whitened @ telling.T))
    stress = min(_STRESSED_SHARE * total / within, _MAX_STRESS)
    gains = np.concatenate([kept - 1, np.full(len(telling), stress)], dtype=np.float32)
    return centres, np.concatenate([varying, whiten(telling)], dtype=np.float32), gains
