"""Calibrates an existing bundle on labelled clips."""

import numpy as np
from msgspec.structs import replace

from edgebayes.bundle import Bundle, Floats, Modality, VideoInput, read_bundle, write_bundle
from edgebayes.calibration.fitting import SAMPLES, HeldOut, fit_calibration, rows_to_score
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
from edgebayes.features.motion import block_sizes
from edgebayes.files import StrPath, check_writable
from edgebayes.fusion.decisions import DEFAULT_COVERAGE, DEFAULT_ERROR_RATE, check_promises
from edgebayes.head import Sampling
from edgebayes.head.engines import open_engine
from edgebayes.progress import Reporter


def calibrate(
    bundle: StrPath,
    clips: StrPath,
    output: StrPath,
    *,
    error_rate: float = DEFAULT_ERROR_RATE,
    coverage: float = DEFAULT_COVERAGE,
    quiet: bool = False,
) -> Bundle:
    """Calibrate the file `bundle` on `clips`, and write the result to `output`.

    `error_rate` is the error allowed among certain predictions, and `coverage` is how often a
    label set is to hold the truth.
    """
    check_writable(output)
    calibrated = recalibrate(read_bundle(bundle), clips, Reporter(quiet), error_rate, coverage)
    write_bundle(calibrated, output)
    return calibrated


def recalibrate(
    bundle: Bundle,
    clips: StrPath,
    reporter: Reporter,
    error_rate: float = DEFAULT_ERROR_RATE,
    coverage: float = DEFAULT_COVERAGE,
) -> Bundle:
    """`calibrate` in memory. Clips that the bundle was trained on would flatter it, so they do
    not count."""
    check_promises(error_rate, coverage)
    examples = list_clips(clips)
    label_indices(examples, bundle.labels)  # refuse a strange label before the slow part
    observed = observe_clips(Extractor(bundle.backbones, bundle.windowing), examples, reporter)
    observed = with_evidence(observed, reporter)
    fresh = [clip for clip in observed if not was_trained_on(bundle, clip)]
    if bundle.calibration and observed and not fresh:
        reporter.warn(
            "The model was trained on all of these clips, so it keeps the calibration that was "
            "fitted to them out of fold."
        )
        promised = replace(bundle.calibration, error_rate=error_rate, coverage=coverage)
        return replace(bundle, calibration=promised)
    if len(fresh) < 2:
        raise InputError(f"Calibration needs two usable clips, and {clips} has {len(fresh)}.")
    if len(fresh) < len(observed):
        reporter.warn(f"{len(observed) - len(fresh)} clips were used in training and do not count.")

    table = tabulate(fresh, bundle.labels, reporter)
    unseen = [bundle.labels[it] for it in np.setdiff1d(range(table.classes), table.labels)]
    if unseen:
        reporter.warn(f"Calibration has no clips of these labels: {', '.join(unseen)}.")
    elif bundle.trained_on is None:
        bundle = _without_fitted_familiarity(bundle, table)
    held_out = {name: _score(bundle.modalities[name], name, table) for name in table.columns}
    return fit_calibration(bundle, table, held_out, reporter, error_rate, coverage)


def _without_fitted_familiarity(bundle: Bundle, table: Table) -> Bundle:
    """Forget what an earlier calibration took to be familiar, so that a poor one can be mended."""
    modalities = dict(bundle.modalities)
    for name in table.columns:
        trust = modalities[name].trust
        if trust.familiarity and trust.familiarity.longest:  # a sequence model brings its own
            modalities[name] = replace(modalities[name], trust=replace(trust, familiarity=None))
    return replace(bundle, modalities=modalities)


def _score(modality: Modality, name: str, table: Table) -> HeldOut:
    column = table.columns[name]
    scored = np.isin(column.rows, rows_to_score(table, column))
    logits = open_engine(modality.head, Sampling(SAMPLES)).logits(column.features[scored])
    return HeldOut(column.rows[scored], logits, familiarity_scale(modality))


def familiarity_scale(modality: Modality) -> Floats:
    """Features count alike, except that pooled video is judged by its appearance alone."""
    scale = np.ones(modality.head.features, np.float32)
    if isinstance(modality.input, VideoInput) and modality.input.per_frame:
        scale[block_sizes(len(scale))[0] :] = 0
    return scale
