"""Decides how much each feature counts before any head sees it."""

import itertools

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Floats, Input, VideoInput
from edgebayes.dataset import Column, Table
from edgebayes.features.motion import block_sizes

# Of the trend and motion blocks, relative to appearance. The first is the one to beat.
_GAINS = (0.15, 0.5, 1.5, 4.0)
_RIDGES = (0.03, 0.3, 3.0)
_WORTHWHILE = 0.98  # a larger gain has to lower the held-out error to this share
_MAX_ROWS = 800


def feature_scale(spec: Input, table: Table, column: Column) -> Floats:
    """A factor (F,) for each feature, under which the centred features have a length of about 1.

    Movement decides some activities and is noise for others, so a linear probe weighs the blocks
    of per-frame video on held-out folds.
    """
    variance = column.features.var(axis=0, dtype=np.float64) + 1e-12
    if not (isinstance(spec, VideoInput) and spec.per_frame):
        scale = (variance + 0.1 * variance.mean()) ** -0.5
    else:
        sizes = block_sizes(len(variance))
        block = np.repeat(np.arange(len(sizes)), sizes)
        # A block that hardly varies here would turn the first real movement into a huge one.
        energy = np.bincount(block, variance)
        least = 1e-3 * np.bincount(block, np.square(column.features).mean(axis=0))[0]
        scale = np.maximum(energy, [0, least, 1])[block] ** -0.5
        scale *= _choose_gains(table, column, scale, block)[block]
    return (scale / np.sqrt(variance @ scale**2)).astype(np.float32)


def _choose_gains(
    table: Table, column: Column, scale: NDArray[np.float64], block: NDArray[np.intp]
) -> NDArray[np.float64]:
    chosen = np.linspace(0, len(column.rows) - 1, min(len(column.rows), _MAX_ROWS), dtype=np.intp)
    points = (column.features[chosen] - column.features.mean(axis=0)) * scale
    kernels = np.stack([part @ part.T for part in (points[:, block == b] for b in range(3))])
    rows = column.rows[chosen]
    targets = np.unique(table.labels[rows])[None] == table.labels[rows, None]
    folds = [table.folds[rows] == fold for fold in np.unique(table.folds[rows])]

    def error(gains: NDArray[np.float64]) -> float:
        kernel = np.tensordot(gains**2 / np.sum(gains**2), kernels, axes=1) + 1
        return min(_held_out_error(kernel, targets, folds, ridge) for ridge in _RIDGES)

    candidates = [np.array([1, *gains]) for gains in itertools.product(_GAINS, repeat=2)]
    errors = np.array([error(gains) for gains in candidates])
    errors[0] *= _WORTHWHILE
    return candidates[errors.argmin()]


def _held_out_error(
    kernel: NDArray[np.float64],
    targets: NDArray[np.bool_],
    folds: list[NDArray[np.bool_]],
    ridge: float,
) -> float:
    """The squared error of kernel ridge regression on each fold, from one inverse for all."""
    inverse = np.linalg.inv(kernel + ridge * np.eye(len(kernel)))
    dual = inverse @ targets
    residuals = (np.linalg.solve(inverse[np.ix_(fold, fold)], dual[fold]) for fold in folds)
    return sum(float(np.sum(residual**2)) for residual in residuals)
