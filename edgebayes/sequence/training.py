"""Variational Bayes for one conditional-dependence HMM per class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgebayes.bundle.sequence import MAX_HISTORIES, Doubles
from edgebayes.errors import InputError
from edgebayes.sequence.batch import Batch, Indices
from edgebayes.sequence.conjugate import Conjugate
from edgebayes.sequence.parameters import Chain, Parameters, forward_backward

MAX_TRAINING_BYTES = 2**31

# The priors, for standardised features.
_CONCENTRATION = 0.01
_VARIANCE_FLOOR = 0.1
_MEAN_COUNT = 2.0
_WIDE = 4.0
_LONGEST_PRIOR_SEQUENCE = 100

_ORDERED_SHARE = 0.25
_CLUSTERING_ROUNDS = 8
_CLUSTERING_FRAMES = 2000


@dataclass(frozen=True)
class Recipe:
    """`SequenceClassifier` explains these."""

    lags: int
    states: int
    mixtures: int
    full: bool
    prior_strength: float
    iterations: int
    tolerance: float

    def check_size(self, classes: int, features: int, longest: int) -> None:
        """Refuse a model that would exhaust the memory, before any of it is taken."""
        histories = self.states**self.lags
        if classes * histories > MAX_HISTORIES:
            raise InputError(
                f"{classes} classes of {self.states} states and {self.lags} lags have "
                f"{classes * histories:,} histories to track, over the limit of "
                f"{MAX_HISTORIES:,}. Use fewer states or lags."
            )
        gaussians = (self.states + 8) * self.mixtures
        parameters = gaussians * features * (features if self.full else 3)
        parameters += self.lags * self.states**2
        messages = (262 + longest // 256) * self.lags * histories + 256 * gaussians
        needed = 8 * (10 * classes * parameters + messages)  # an update holds about ten copies
        if needed > MAX_TRAINING_BYTES:
            raise InputError(
                f"Training {classes} classes of {features} features would take "
                f"{needed / 2**30:.1f} GiB, over the limit of {MAX_TRAINING_BYTES >> 30}. "
                "Use fewer states, mixtures, lags or channels, or diagonal covariance."
            )


class Fit(NamedTuple):
    """`elbo` is the bound, summed over classes, after each update."""

    posterior: Conjugate
    elbo: list[float]


def train(batches: list[Batch], recipe: Recipe, random: np.random.Generator) -> Fit:
    """Fit a model to each batch of standardised features."""
    prior, parameters = _initialise(batches, recipe, random)
    enough = recipe.tolerance * sum(len(batch.frames) for batch in batches)
    statistics = forward_backward(parameters, batches)
    elbo: list[float] = []
    for _ in range(recipe.iterations):
        posterior = prior.given(statistics)
        statistics = forward_backward(posterior.expected(), batches)
        elbo.append(float(np.sum(statistics.log_likelihood - posterior.divergence(prior))))
        if len(elbo) > 1 and elbo[-1] - elbo[-2] < enough:
            break
    return Fit(prior.given(statistics), elbo)


def _initialise(
    batches: list[Batch], recipe: Recipe, random: np.random.Generator
) -> tuple[Conjugate, Parameters]:
    """The prior, and parameters to start from, out of a guess at each frame's state.

    Where sequences go through phases in step, the guess is equal stretches of time. Otherwise it
    is a clustering of each class's frames.

    Every Gaussian's prior covariance is the one within states, pooled over all classes. In a
    mixture the last Gaussian's is wider than the others', so that it takes the stray frames.
    """
    lags, states, mixtures = recipe.lags, recipe.states, recipe.mixtures
    features = batches[0].frames.shape[1]
    ordered = _share_explained_by_time(batches, states) > _ORDERED_SHARE
    guesses = [_guess(batch, recipe, ordered, random) for batch in batches]
    initial, transitions, means, products, pairs = map(np.array, zip(*guesses, strict=True))
    covariance = products.sum(0) / np.maximum(pairs.sum(0), 1)
    if recipe.full:
        # Estimated pair by pair from frames with gaps, it can have negative eigenvalues.
        variances, axes = np.linalg.eigh(covariance)
        covariance = (axes * (variances.clip(0) + _VARIANCE_FLOOR)) @ axes.T
    else:
        covariance += _VARIANCE_FLOOR
    widths = [1.0] * (mixtures - 1) + [_WIDE if mixtures > 1 else 1.0]
    covariances = np.multiply.outer(widths, covariance)[None, None]

    lengths = np.concatenate([batch.lengths for batch in batches])
    length = min(np.median(lengths[lengths > 0]), _LONGEST_PRIOR_SEQUENCE)
    degrees = 1 + recipe.prior_strength * length / states + (features if recipe.full else 0)
    one = np.ones((1, 1, 1, 1))
    concentration = Chain(
        np.full_like(initial, _CONCENTRATION),
        np.full_like(transitions, _CONCENTRATION),
        np.ones((len(batches), lags, lags)),
        np.ones((len(batches), states, mixtures)),
    )
    prior = Conjugate(
        concentration,
        np.zeros(features) * one,
        _MEAN_COUNT * one,
        degrees * one,
        degrees * covariances,
    )

    counts = initial + _CONCENTRATION, transitions + _CONCENTRATION, *concentration[2:]
    chain = Chain(*(part / part.sum(-1, keepdims=True) for part in counts))
    precisions = np.linalg.inv(covariances) if recipe.full else 1 / covariances
    precisions = np.broadcast_to(precisions, means.shape[:3] + covariance.shape)
    return prior, Parameters.of(chain, means, precisions)


def _stretches(batch: Batch, states: int) -> Indices:
    return batch.times * states // np.repeat(batch.lengths, batch.lengths)


def _values_and_flags(batch: Batch) -> Doubles:
    """Each frame's values, 0 where missing, followed by 1 for each that is observed."""
    missing = np.isnan(batch.frames)
    return np.hstack([np.where(missing, 0, batch.frames), ~missing])


def _centres(rows: Doubles, labels: Indices, count: int) -> tuple[Doubles, Doubles]:
    """Each label's mean, and its count of each feature, from `_values_and_flags`."""
    sums, counts = np.hsplit((np.arange(count)[:, None] == labels) @ rows, 2)
    return sums / np.maximum(counts, 1), counts


def _share_explained_by_time(batches: list[Batch], states: int) -> float:
    """Of the variance within classes. Two halves of a class must agree, if it has two."""
    explained = total = 0.0
    for batch in batches:
        rows = _values_and_flags(batch)
        values, observed = np.hsplit(rows, 2)
        values -= observed * (values.sum(0) / np.maximum(observed.sum(0), 1))
        halves = np.repeat(np.arange(len(batch)) % 2, batch.lengths)
        centres, counts = _centres(rows, halves * states + _stretches(batch, states), 2 * states)
        other = centres[states:] if len(batch) > 1 else centres[:states]
        explained += np.sum(centres[:states] * other * (counts[:states] + counts[states:]))
        total += np.einsum("tf,tf->", values, values)
    return explained / max(total, 1e-12)


def _guess(
    batch: Batch, recipe: Recipe, ordered: bool, random: np.random.Generator
) -> tuple[Doubles, ...]:
    """One class's counts of first states and transitions, its means, and residual statistics."""
    states, times = recipe.states, batch.times
    rows, path = _values_and_flags(batch), _stretches(batch, states)
    values, observed = np.hsplit(rows, 2)
    if not ordered:
        path = _cluster(rows, path, states, random)
    centres = _centres(rows, path, states)[0]
    means = np.repeat(centres[:, None], recipe.mixtures, axis=1)
    for state in range(states if recipe.mixtures > 2 else 0):
        members, narrow = rows[path == state], recipe.mixtures - 1
        runs = np.arange(len(members)) * narrow // max(len(members), 1)
        means[state, :-1] = _centres(members, _cluster(members, runs, narrow, random), narrow)[0]

    transitions = []
    for lag in range(1, recipe.lags + 1):
        later = np.flatnonzero(times >= lag)
        moves = np.bincount(path[later - lag] * states + path[later], minlength=states**2)
        transitions.append(moves.reshape(states, states))
    initial = np.bincount(path[times == 0], minlength=states)
    residuals = (values - centres[path]) * observed
    if recipe.full:
        products, pairs = residuals.T @ residuals, observed.T @ observed
    else:
        products, pairs = np.einsum("tf,tf->f", residuals, residuals), observed.sum(0)
    return initial.astype(float), np.array(transitions, float), means, products, pairs


def _cluster(rows: Doubles, labels: Indices, count: int, random: np.random.Generator) -> Indices:
    """Lloyd's algorithm over the observed values, starting from `labels`."""
    values, observed = np.hsplit(rows, 2)
    chosen = np.flatnonzero(observed.any(1))
    if not len(chosen):
        return labels
    if len(chosen) > _CLUSTERING_FRAMES:
        chosen = random.choice(chosen, _CLUSTERING_FRAMES, replace=False)
    sample, labels = rows[chosen], labels[chosen]
    for _ in range(_CLUSTERING_ROUNDS):
        centres, counts = _centres(sample, labels, count)
        empty = ~counts.any(1)
        centres[empty] = values[random.choice(chosen, empty.sum())]
        nearness = np.hstack([centres, centres**2 / -2]).T
        labels = (sample @ nearness).argmax(1)
    return (rows @ nearness).argmax(1)
