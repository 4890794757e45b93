"""The VB-CD-HMM as a scikit-learn classifier."""

import math
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from edgebayes.bundle.sequence import MAX_CHANNELS, MAX_LAGS, MAX_SPANS, Doubles, SequenceModel
from edgebayes.errors import InputError
from edgebayes.head.sampling import require_integer
from edgebayes.sequence.batch import Batch, Indices, Sequences
from edgebayes.sequence.calibration import assign_folds, by_class, fit_reference, score_out_of_fold
from edgebayes.sequence.conjugate import Conjugate
from edgebayes.sequence.evidence import read
from edgebayes.sequence.front_end import Deriver, fit_front_end
from edgebayes.sequence.parameters import Bank, forward_backward
from edgebayes.sequence.scoring import SequenceScorer
from edgebayes.sequence.training import Recipe, train

# Full covariance is chosen for this many features at most, given enough frames for each.
_MOST_FULL_FEATURES = 32
_FRAMES_PER_FULL_FEATURE = 80


class SequenceClassifier(ClassifierMixin, BaseEstimator):
    """A variational Bayes conditional-dependence hidden Markov model for each class.

    Sequences are arrays (frames, channels) of any length and scale, in which NaN is missing.

    Each frame's state depends on the one up to `lags` frames back; 1 is the ordinary HMM. Each of
    the `states` emits from a mixture of `mixtures` Gaussians, whose `covariance` is "diag",
    "full", or "auto" to choose by the amount of data. Each span in `motion`, in frames, adds every
    channel's distance from its running mean. The prior on covariances weighs as much as
    `prior_strength` sequences. Training stops after `iterations`, or once the ELBO gains less than
    `tolerance` nats a frame. Probabilities are calibrated over `folds` further fits.

    After `fit`: `classes_`; `model_`, the record that a bundle stores; `elbo_`, the bound after
    each iteration; `lag_shares_` (classes, lags); and, of the training sequences, their
    `label_indices_` and `out_of_fold_`, their `Readings` by models that did not see them.
    """

    def __init__(
        self,
        lags: int = 2,
        states: int = 12,
        mixtures: int = 2,
        covariance: Literal["auto", "diag", "full"] = "auto",
        motion: tuple[float, ...] = (2, 6, 32),
        prior_strength: float = 10.0,
        iterations: int = 6,
        tolerance: float = 1e-3,
        folds: int = 4,
        seed: int | None = 0,
    ) -> None:
        self.lags = lags
        self.states = states
        self.mixtures = mixtures
        self.covariance = covariance
        self.motion = motion
        self.prior_strength = prior_strength
        self.iterations = iterations
        self.tolerance = tolerance
        self.folds = folds
        self.seed = seed

    def fit(self, X: Sequences, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Give `groups`, such as who performed each sequence, to calibrate for new people."""
        self._check_options()
        batch = Batch.of(X)
        if batch.frames.shape[1] > MAX_CHANNELS:
            raise InputError(
                f"A frame has {batch.frames.shape[1]} channels, over the limit of {MAX_CHANNELS}. "
                "Transpose the sequences if their first axis is channels."
            )
        classes, all_labels = _encode("labels", y, len(batch))
        if len(classes) < 2:
            raise InputError(
                f"there must be at least two classes, got only {classes.tolist()[0]!r}"
            )
        codes = None if groups is None else _encode("groups", groups, len(batch))[1]

        front_end = fit_front_end(batch, tuple(map(float, self.motion)))
        recipe = self._recipe(front_end.features, len(batch.frames) / len(classes))
        recipe.check_size(len(classes), front_end.features, int(batch.lengths.max()))
        features, tallies = Deriver(front_end)(batch)
        usable = np.flatnonzero(tallies[:, 0])
        features, labels = features.take(usable), all_labels[usable]
        for label in classes[np.bincount(labels, minlength=len(classes)) == 0].tolist():
            raise InputError(f"the class {label!r} has no observed value")

        random = np.random.default_rng(self.seed)
        posterior, elbo = train(by_class(features, labels, len(classes)), recipe, random)
        folds = assign_folds(labels, None if codes is None else codes[usable], self.folds)
        held_out = np.full((len(batch), len(classes)), np.nan)
        held_out[usable] = score_out_of_fold(features, labels, folds, recipe, random)
        copies = 1 + len(self.motion)
        reference = fit_reference(
            held_out[usable],
            lambda: Bank([posterior.predictive()]).score(features),
            labels,
            tallies[usable],
            copies,
        )

        self.classes_ = classes
        self.n_features_in_ = front_end.width
        self.model_ = SequenceModel(front_end, posterior.to_record(), reference)
        self.label_indices_ = all_labels
        self.elbo_ = np.array(elbo)
        lag_counts = posterior.concentration.lag_transitions.sum(1)
        self.lag_shares_ = lag_counts / lag_counts.sum(1, keepdims=True)
        scored = ~np.isnan(held_out[:, :1])
        self.out_of_fold_ = read(
            np.nan_to_num(held_out)[:, None], tallies * scored, copies, reference
        )
        self._scorer = SequenceScorer(self.model_, draws=0)
        return self

    def predict(self, X: Sequences) -> NDArray[Any]:
        """The likeliest class. With no evidence that is the first: see `predict_proba`."""
        best = self._logits(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Sequences) -> Doubles:
        """Calibrated probabilities (N, classes); equal ones for a sequence that is no evidence."""
        return softmax(self._logits(X), axis=1)

    def log_likelihoods(self, X: Sequences) -> Doubles:
        """Each class's log-likelihood (N, classes) of the standardised features."""
        return self._fitted_scorer().log_likelihoods(X)

    def posteriors(self, sequence: ArrayLike, label: Any) -> tuple[Doubles, Doubles]:
        """The posteriors of states (frames, states) and lags (frames, lags) under one class."""
        self._fitted_scorer()
        if label not in self.classes_.tolist():
            raise InputError(f"{label!r} is not one of {self.classes_.tolist()}")
        features = Deriver(self.model_.front_end)(Batch.of([sequence], self.n_features_in_))[0]
        index = self.classes_.tolist().index(label)
        found: list[tuple[Doubles, Doubles]] = []
        parameters = Conjugate.from_record(self.model_.posterior).predictive()
        batches = by_class(features, np.array([index]), len(self.classes_))
        forward_backward(parameters, batches, found)
        return found[index]

    def _logits(self, X: Sequences) -> Doubles:
        return self._fitted_scorer().score(X).logits

    def _fitted_scorer(self) -> SequenceScorer:
        if "_scorer" not in vars(self):
            check_is_fitted(self)
            self._scorer = SequenceScorer(self.model_, draws=0)
        return self._scorer

    def __getstate__(self) -> dict[str, Any]:
        return {name: it for name, it in super().__getstate__().items() if name != "_scorer"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def _recipe(self, features: int, frames_per_class: float) -> Recipe:
        affordable = min(_MOST_FULL_FEATURES, frames_per_class / _FRAMES_PER_FULL_FEATURE)
        full = self.covariance == "full" or (self.covariance == "auto" and features <= affordable)
        sizes = int(self.lags), int(self.states), int(self.mixtures)
        return Recipe(*sizes, full, self.prior_strength, self.iterations, self.tolerance)

    def _check_options(self) -> None:
        require_integer("lags", self.lags, 1, MAX_LAGS)
        require_integer("states", self.states, 1, 1024)
        require_integer("mixtures", self.mixtures, 1, 64)
        require_integer("iterations", self.iterations, 1, 100_000)
        require_integer("folds", self.folds, 1, 100)
        if self.seed is not None:
            require_integer("seed", self.seed, 0, 2**64 - 1)
        if self.covariance not in ("auto", "diag", "full"):
            raise InputError(
                f"covariance must be 'auto', 'diag' or 'full', got {self.covariance!r}"
            )
        for name in ("prior_strength", "tolerance"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise InputError(f"{name} must be a number from 0 up, got {value!r}")
        if not (
            isinstance(self.motion, tuple | list)
            and len(self.motion) <= MAX_SPANS
            and all(isinstance(span, Real) and 2 <= span <= 1e6 for span in self.motion)
        ):
            raise InputError(
                f"motion must be a tuple of up to {MAX_SPANS} spans of 2 frames or more, "
                f"got {self.motion!r}"
            )


def _encode(name: str, values: ArrayLike, count: int) -> tuple[NDArray[Any], Indices]:
    array = np.asarray(values)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(f"{count} sequences need {count} {name}, got shape {array.shape}")
    try:
        if type_of_target(array) == "continuous":
            raise ValueError("they are fractions")
        return np.unique(array.ravel(), return_inverse=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be all whole numbers or all strings: {error}") from None
