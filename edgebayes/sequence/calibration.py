"""Scores each training sequence with models that did not see it, and calibrates on the result."""

from collections.abc import Callable
from dataclasses import replace

import msgspec
import numpy as np

from edgebayes.bundle.sequence import Doubles, Reference
from edgebayes.sequence.batch import Batch, Indices
from edgebayes.sequence.evidence import read
from edgebayes.sequence.parameters import Bank
from edgebayes.sequence.training import Recipe, train

# For when nothing can be held out.
_CAUTIOUS_SHARPNESS = 0.5
_LEAST_SPREAD = 0.05


def assign_folds(labels: Indices, groups: Indices | None, count: int) -> Indices:
    """Groups stay whole, unless that leaves a class in one fold.

    Such a class is cut into runs, since neighbours in a list tend to be by the same person.
    """
    folds = np.zeros_like(labels) if groups is None else groups % count
    for label in range(labels.max() + 1):
        members = np.flatnonzero(labels == label)
        if np.ptp(folds[members]) == 0:
            own = members if groups is None or np.ptp(groups[members]) == 0 else groups[members]
            ranks = np.unique(own, return_inverse=True)[1]
            folds[members] = ranks * count // (ranks.max() + 1)
    return folds


def by_class(features: Batch, labels: Indices, classes: int) -> list[Batch]:
    """Float64 batches for training. A sequence labelled -1 is left out."""
    batches = (features.take(np.flatnonzero(labels == label)) for label in range(classes))
    return [batch.with_frames(batch.frames.astype(np.float64)) for batch in batches]


def score_out_of_fold(
    features: Batch, labels: Indices, folds: Indices, recipe: Recipe, random: np.random.Generator
) -> Doubles:
    """Log-likelihoods (N, classes). A sequence whose class has no other fold gets NaN."""
    classes = labels.max() + 1
    # The later iterations barely move a held-out score, and these fits are most of the work.
    recipe = replace(recipe, iterations=recipe.iterations // 3 + 1)
    scores = np.full((len(labels), classes), np.nan)
    shared = np.array([np.ptp(folds[labels == label]) > 0 for label in range(classes)])[labels]
    for fold in np.unique(folds[shared]):
        held_out = shared & (folds == fold)
        batches = by_class(features, np.where(held_out, -1, labels), classes)
        bank = Bank([train(batches, recipe, random).posterior.predictive()])
        scores[held_out] = bank.score(features.take(np.flatnonzero(held_out)))
    return scores


def fit_reference(
    held_out: Doubles, own: Callable[[], Doubles], labels: Indices, tallies: Indices, copies: int
) -> Reference:
    """From out-of-fold log-likelihoods, or the final models' `own` if there are none."""
    values, frames, changes = tallies.T
    scored = ~np.isnan(held_out[:, 0])
    scores, rows = (held_out[scored], scored) if scored.any() else (own(), ~scored)
    distances = scores.max(1) / (-copies * values[rows])
    median, high = np.quantile(distances, [0.5, 0.9])
    # Few sequences understate the spread, and the models' own understate it more.
    spread = max((high - median) / 1.28, _LEAST_SPREAD, 1 / len(scores) if scored.any() else 1)
    reference = Reference(
        frames=int(np.median(frames)),
        values=float(np.median(values)),
        still=bool(np.any((changes == 0) & (frames > 1))),
        distance=float(median),
        spread=float(spread),
        sharpness=1.0,
        class_shares=np.bincount(labels) / len(labels),
    )
    sharpness = _CAUTIOUS_SHARPNESS
    if scored.any():
        priors = np.log(reference.class_shares)
        flat = msgspec.structs.replace(reference, class_shares=np.ones_like(priors))
        margins = read(scores[:, None], tallies[rows], copies, flat).logits
        sharpness = _fit_sharpness(margins, priors, labels[rows])
    return msgspec.structs.replace(reference, sharpness=sharpness)


def _fit_sharpness(margins: Doubles, priors: Doubles, labels: Indices) -> float:
    """The factor on margins with the least cross-entropy, by bisection on its derivative.

    As in Platt's scaling, the targets leave room for one more mistake than was seen, so that a
    small set with none does not lead to certainty.
    """
    rows = np.arange(len(labels))
    rivals = np.where(np.arange(len(priors)) == labels[:, None], -np.inf, margins).max(1)
    doubt = 1 / (len(labels) + 2)
    target = np.mean((1 - doubt) * margins[rows, labels] + doubt * rivals)
    low, high = 1e-2, 1e5
    for _ in range(20):
        sharpness = (low * high) ** 0.5
        weights = np.exp(sharpness * margins + priors)
        expected = np.mean((weights * margins).sum(1) / weights.sum(1))
        low, high = (sharpness, high) if expected < target else (low, sharpness)
    return sharpness
