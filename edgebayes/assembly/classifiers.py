"""Puts fitted sequence classifiers in a bundle, and calibrates their fusion out of fold."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
from msgspec.structs import replace
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from edgebayes import __version__
from edgebayes.bundle import (
    Bundle,
    Dense,
    Familiarity,
    LayerHead,
    Modality,
    SequenceInput,
    Trust,
    Windowing,
)
from edgebayes.bundle.inputs import MAX_WINDOW_SECONDS
from edgebayes.bundle.sequence import MAX_RATE, Skeleton
from edgebayes.calibration import HeldOut, fit_calibration
from edgebayes.dataset import Column, Table
from edgebayes.errors import InputError
from edgebayes.features.sequence import MISFIT_SPREAD, misfit, to_features
from edgebayes.fusion.familiarity import NoveltyMeter, embed
from edgebayes.progress import Reporter
from edgebayes.sequence.classifier import SequenceClassifier
from edgebayes.sequence.skeleton_features import SkeletonFeatures

_NOMINAL_RATE = 30.0
_HOPS_A_WINDOW = 4
_SHORTEST_WINDOW = 0.2  # seconds
_RESERVED_NAMES = ("", "audio", "video", "fps", "sample_rate", "time")

Rates = float | Mapping[str, float] | None


def bundle_classifiers(
    classifiers: Mapping[str, SequenceClassifier | Pipeline],
    rate: Rates = None,
    window: float | None = None,
    *,
    quiet: bool = True,
) -> Bundle:
    """A calibrated bundle with a modality for each classifier, for `Model` or `write_bundle`.

    Each is a `SequenceClassifier`, or a pipeline of `SkeletonFeatures` and one. They must have
    been fitted to the same examples in the same order. `rate` is in frames a second, for all or by
    name; without it, pushed frames are taken as they come and times assume 30 a second. A stream
    is judged over `window` seconds, by default a typical training sequence.
    """
    check_timing(list(classifiers), rate, window)
    parts = {name: _parts(name, estimator) for name, estimator in classifiers.items()}
    first = next(iter(parts.values()))[1]
    modalities, columns, held_out = {}, {}, {}
    for name, (skeleton, classifier) in parts.items():
        if not all(
            np.array_equal(getattr(classifier, it), getattr(first, it))
            for it in ("classes_", "label_indices_")
        ):
            raise InputError(
                f"{name} was fitted to other examples than {next(iter(parts))}. "
                "Bundle them separately, and merge the bundles."
            )
        own = rate[name] if isinstance(rate, Mapping) else rate
        spec = SequenceInput(classifier.model_, float(own or _NOMINAL_RATE), skeleton, own is None)
        known = _familiarity(spec.features)
        modalities[name] = Modality(spec, _head(spec.model.classes), trust=Trust(familiarity=known))
        readings = classifier.out_of_fold_
        if len(rows := np.flatnonzero(np.isfinite(readings.distance))):
            columns[name] = Column(rows, to_features(readings)[rows])
            logits = readings.logits[rows, None].astype(np.float32)
            held_out[name] = HeldOut(rows, logits, known.scale)

    specs = [it.input for it in modalities.values() if isinstance(it.input, SequenceInput)]
    typical = max(spec.model.reference.frames / spec.rate for spec in specs)
    length = float(window or min(max(typical, _SHORTEST_WINDOW), MAX_WINDOW_SECONDS))
    labels, count = first.label_indices_, len(first.label_indices_)
    bundle = Bundle(
        tuple(map(str, first.classes_.tolist())),
        modalities,
        Windowing(length, length / _HOPS_A_WINDOW),
        provenance={"edgebayes": __version__, "method": "VB-CD-HMM", "clips": count},
    )
    if not held_out:
        return bundle
    # Each example is a clip of its own. Folds would serve only to fit a familiarity.
    clips = np.arange(count)
    table = Table(len(bundle.labels), labels, clips, clips, np.ones(count), columns)
    return fit_calibration(bundle, table, held_out, Reporter(quiet))


def check_timing(names: list[str], rate: Rates, window: float | None) -> None:
    if not names:
        raise InputError("A bundle needs at least one classifier.")
    for name in names:
        if not isinstance(name, str) or name in _RESERVED_NAMES:
            raise InputError(f"A sequence modality cannot be named {name!r}.")
        own = rate.get(name) if isinstance(rate, Mapping) else rate
        if rate is not None and not (isinstance(own, Real) and 0 < float(own) <= MAX_RATE):
            raise InputError(
                f"{name} needs a rate of up to {MAX_RATE:g} frames a second, got {own!r}."
            )
    if window is not None and not _SHORTEST_WINDOW <= window <= MAX_WINDOW_SECONDS:
        raise InputError(
            f"window must be {_SHORTEST_WINDOW} to {MAX_WINDOW_SECONDS:g} seconds, got {window}."
        )


def _parts(name: str, estimator: object) -> tuple[Skeleton | None, SequenceClassifier]:
    steps = (
        [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    )
    match steps:
        case [SequenceClassifier() as classifier]:
            check_is_fitted(classifier)
            return None, classifier
        case [SkeletonFeatures() as features, SequenceClassifier() as classifier]:
            check_is_fitted(classifier)
            return features.skeleton_, classifier
    raise InputError(
        f"{name} must be a SequenceClassifier, or a pipeline of SkeletonFeatures and one. "
        "A bundle holds no code, so it cannot hold other steps."
    )


def _head(classes: int) -> LayerHead:
    """Draws each logit about its mean: its deviation meets a weight that is N(0, 1)."""
    features = 2 * classes + 1
    mean, std = (np.eye(classes, features, shift, np.float32) for shift in (0, classes))
    return LayerHead(features, (Dense(mean, np.zeros(classes, np.float32), std),))


def _familiarity(features: int) -> Familiarity:
    """Looks at the misfit alone, and gives back the novelty that it was made from."""
    scale = np.eye(1, features, features - 1, np.float32)
    centre = embed(scale, scale[0])
    no_direction = np.zeros_like(centre), np.zeros(1, np.float32)
    known = Familiarity(scale[0], centre, *no_direction, 0.0, MISFIT_SPREAD)
    typical = NoveltyMeter(known).log_distances((scale * misfit(np.zeros(1))).astype(np.float32))
    return replace(known, typical=typical.item())
