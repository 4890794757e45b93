"""From a deterministic classifier and labelled clips to a calibrated Bayesian bundle."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edgebayes.bundle import (
    ArrayInput,
    Bundle,
    Dense,
    Floats,
    LayerHead,
    Modality,
    read_bundle,
    write_bundle,
)
from edgebayes.calibration import SAMPLES, HeldOut, fit_calibration, rows_to_score
from edgebayes.calibration.recalibration import familiarity_scale
from edgebayes.calibration.scaling import cautious_loss, fit_temperature
from edgebayes.dataset import (
    Table,
    label_indices,
    list_clips,
    observe_clips,
    tabulate,
    was_trained_on,
    with_evidence,
)
from edgebayes.errors import InputError
from edgebayes.features import Extractor
from edgebayes.features.extractor import ARRAY_SUFFIXES
from edgebayes.files import StrPath, check_writable
from edgebayes.fusion.evidence import Indices
from edgebayes.head import NativeEngine, Sampling, softmax
from edgebayes.progress import Reporter
from edgebayes_export.backbones.settings import ModelChoice
from edgebayes_export.laplace.classifiers import classifier_bundle
from edgebayes_export.laplace.last_layer import keep_classes
from edgebayes_export.laplace.posterior import Posterior

# The deviation that the prior alone would give a logit, relative to the spread of the logits.
_PRIOR_WIDTHS = np.geomspace(1 / 16, 32, 10)
_TOLERATED_LOSS = 0.01  # nats a clip
_LEAST_AGREEMENT = 0.97
_LOGITS_TO_CHOOSE_ON = 2**22


def fit_laplace(
    model: ModelChoice,
    clips: StrPath,
    output: StrPath,
    *,
    labels: Sequence[str] | None = None,
    window: float | None = None,
    only_seen_labels: bool = False,
    quiet: bool = False,
) -> Bundle:
    """Give a deterministic classifier uncertainty, calibrate it on `clips`, and write `output`.

    `model` is anything that `Pretrained` names, or a bundle whose heads draw no noise. It keeps
    its weights and its labels; with `only_seen_labels`, just those labels that `clips` has.
    """
    check_writable(output)
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".ebm":
        if labels is not None or window is not None:
            raise InputError(f"{model} has its own labels and window.")
        plain = read_bundle(model)
    else:
        plain = classifier_bundle(model, labels, window)
    bundle = add_laplace(plain, clips, Reporter(quiet), only_seen_labels)
    write_bundle(bundle, output)
    return bundle


def add_laplace(
    bundle: Bundle, clips: StrPath, reporter: Reporter, only_seen_labels: bool = False
) -> Bundle:
    """`fit_laplace` in memory."""
    examples = list_clips(clips)
    takes_arrays = all(isinstance(it.input, ArrayInput) for it in bundle.modalities.values())
    if takes_arrays and not any(it.path.suffix.lower() in ARRAY_SUFFIXES for it in examples):
        raise InputError(
            f"The model takes arrays, and {clips} has no .npy or .npz files. If it is a model of "
            "pictures or sound, say so, as in net.onnx,pixels=imagenet or net.onnx,rate=16000."
        )
    seen = np.unique(label_indices(examples, bundle.labels))
    if only_seen_labels and len(seen) < 2:
        raise InputError(f"A classifier needs two labels or more, and {clips} has one.")
    bundle = keep_classes(bundle, seen if only_seen_labels else np.arange(len(bundle.labels)))
    labels, modalities = bundle.labels, dict(bundle.modalities)

    observed = observe_clips(Extractor(bundle.backbones, bundle.windowing), examples, reporter)
    observed = [it for it in with_evidence(observed, reporter) if not was_trained_on(bundle, it)]
    if len(observed) < 2:
        raise InputError(
            f"{clips} needs two usable clips or more that the model was not trained on."
        )
    table = tabulate(observed, labels, reporter)
    if len(seen) < len(labels):
        reporter.warn(
            f"The clips show {len(seen)} of the model's {len(labels)} labels. "
            "The others will count as unfamiliar, and will seldom be certain."
        )

    held_out, precisions = {}, {}
    for name, modality in modalities.items():
        if name not in table.columns or len(set(table.folds[table.columns[name].rows])) < 2:
            raise InputError(f"Too few of the clips have {name} to fit its classifier.")
        modalities[name], held_out[name], precisions[name] = _fit(name, modality, table, reporter)
        reporter.note(f"{name}: a prior precision of {precisions[name]:.3g}, chosen out of fold.")
    digests = np.array([clip.digest for clip in observed], np.uint64)
    fitted = Bundle(
        labels,
        modalities,
        bundle.windowing,
        trained_on=digests if bundle.trained_on is None else np.append(bundle.trained_on, digests),
        provenance=bundle.provenance | {"method": "laplace", "prior_precision": precisions},
    )
    return fit_calibration(fitted, table, held_out, reporter)


def _fit(
    name: str, modality: Modality, table: Table, reporter: Reporter
) -> tuple[Modality, HeldOut, float]:
    """The Bayesian modality, its logits out of fold, and its prior precision.

    The evidence would choose badly, since the weights were fitted to other data than these clips.
    So this takes the widest prior that keeps the classifier's answers on held-out clips, and
    costs them next to no likelihood.
    """
    head, column = modality.head, table.columns[name]
    assert isinstance(head, LayerHead)
    *hidden, last = head.layers
    assert isinstance(last, Dense)
    features = column.features
    if hidden:
        engine = NativeEngine(LayerHead(head.features, tuple(hidden)), Sampling(1))
        features = engine.logits(features)[:, 0]
    labels, folds = table.labels[column.rows], table.folds[column.rows]
    weights = table.weights[column.rows]
    posteriors = {
        fold: Posterior.fit(last, features[folds != fold], weights[folds != fold])
        for fold in reporter.track(set(folds.tolist()), f"Folds, {name}", len(set(folds)))
    }

    scored = np.flatnonzero(np.isin(column.rows, rows_to_score(table, column)))
    sample = scored[:: 1 + len(scored) * SAMPLES * table.classes // _LOGITS_TO_CHOOSE_ON]
    plain = features[sample] @ last.weight_mean.T + last.bias_mean

    def held_out_logits(precision: float, rows: Indices) -> Floats:
        logits = np.empty((len(rows), SAMPLES, table.classes), np.float32)
        for fold in set(folds[rows].tolist()):
            layers, here = posteriors[fold].layers(precision), folds[rows] == fold
            engine = NativeEngine(
                LayerHead(features.shape[1], layers), Sampling(SAMPLES, stream=fold)
            )
            logits[here] = engine.logits(features[rows[here]])
        return logits

    def loss(precision: float) -> float:
        """Infinite if the passes' noise changes too many of the classifier's own answers."""
        logits = held_out_logits(precision, sample)
        temperature = np.float32(fit_temperature(logits, labels[sample], weights[sample]))
        probabilities = softmax(logits / temperature).mean(axis=1)
        kept = probabilities.argmax(axis=1) == plain.argmax(axis=1)
        if np.average(kept, weights=weights[sample]) < _LEAST_AGREEMENT:
            return np.inf
        return cautious_loss(probabilities, labels[sample], weights[sample]) / weights[sample].sum()

    spread = plain.var(axis=1).mean() + 1e-12
    length = np.square(features[sample], dtype=np.float64).sum(axis=1).mean() + 1
    precisions = length / (spread * _PRIOR_WIDTHS**2)
    losses = np.array([loss(precision) for precision in precisions])
    tolerated = np.isfinite(losses) & (losses <= losses.min() + _TOLERATED_LOSS)
    chosen = float(precisions[tolerated].min(initial=precisions.max()))

    layers = (*hidden, *Posterior.fit(last, features, weights).layers(chosen))
    logits = held_out_logits(chosen, scored)
    held_out = HeldOut(column.rows[scored], logits, familiarity_scale(modality))
    return replace(modality, head=LayerHead(head.features, layers)), held_out, chosen
