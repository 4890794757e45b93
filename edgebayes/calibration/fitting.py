"""Turns held-out logits into a bundle's calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np
from msgspec.structs import replace

from edgebayes.bundle import Bundle, Calibration, Floats, Rule, Trust
from edgebayes.calibration.familiarity import adjust_familiarity, fit_familiarity
from edgebayes.calibration.levels import best_avu_threshold, fit_levels
from edgebayes.calibration.scaling import fit_pooling_weights, fit_temperature, summarise_at
from edgebayes.dataset import Column, Table
from edgebayes.fusion import Evidence, decide, fuse
from edgebayes.fusion.decisions import DEFAULT_COVERAGE, DEFAULT_ERROR_RATE
from edgebayes.fusion.evidence import Indices, Numbers
from edgebayes.progress import Reporter

SAMPLES = 40
_MAX_LOGITS = 2**26
_NO_DISAGREEMENT = 1e-5  # nats; rounding in a head that draws no noise


@dataclass(frozen=True)
class HeldOut:
    """A head's `logits` (n, SAMPLES, classes) on `rows` (n,) of a table that it was not fitted to.

    `scale` (F,) weighs its features for familiarity.
    """

    rows: Indices
    logits: Floats
    scale: Floats


def rows_to_score(table: Table, column: Column) -> Indices:
    """A column's rows, or those in an even sample where all their logits would crowd memory."""
    count = len(table.labels)
    wanted = min(count, max(500, _MAX_LOGITS // (SAMPLES * table.classes)))
    sampled = np.intersect1d(column.rows, np.linspace(0, count - 1, wanted, dtype=np.intp))
    return sampled if len(sampled) else column.rows[:wanted]


def fit_calibration(
    bundle: Bundle,
    table: Table,
    held_out: Mapping[str, HeldOut],
    reporter: Reporter,
    error_rate: float = DEFAULT_ERROR_RATE,
    coverage: float = DEFAULT_COVERAGE,
) -> Bundle:
    """The calibrated bundle, with the held-out accuracies in its provenance.

    A modality that `held_out` lacks keeps the calibration that it has.
    """
    rows = np.unique(np.concatenate([scored.rows for scored in held_out.values()]))
    labels = table.labels[rows]
    weights = 1 / np.bincount(table.clips[rows])[table.clips[rows]]
    evidence = Evidence.absent(len(rows), len(bundle.modalities), table.classes)
    trusts, accuracy = [], {}
    for index, (name, modality) in enumerate(bundle.modalities.items()):
        trust = modality.trust
        if scored := held_out.get(name):
            own = np.searchsorted(rows, scored.rows)
            temperature = fit_temperature(scored.logits, labels[own], weights[own])
            summary = summarise_at(scored.logits, temperature)
            column = table.columns[name]
            if trust.familiarity:
                familiarity, novelty = adjust_familiarity(trust.familiarity, table, column)
            else:
                familiarity, novelty = fit_familiarity(table, column, scored.scale)
            evidence.enter(index, summary, novelty[np.searchsorted(column.rows, scored.rows)], own)

            accurate = summary.probabilities.argmax(axis=1) == labels[own]
            accuracy[name] = float(np.average(accurate, weights=weights[own]))
            bayesian = summary.mutual_information.max() > _NO_DISAGREEMENT
            measured = summary.mutual_information if bayesian else summary.entropy
            trust = replace(
                trust,
                temperature=temperature,
                measure="mutual_information" if bayesian else "entropy",
                threshold=best_avu_threshold(measured.astype(float), accurate, weights[own]),
                familiarity=familiarity,
            )
        trusts.append(trust)

    if bundle.calibration and len(trusts) > 1 and evidence.present.sum(axis=1).max() < 2:
        reporter.warn("No clip has two working sensors, so their fusion keeps its calibration.")
        levels = bundle.calibration.levels
    else:
        trusts = [replace(trust, caution=1.0) for trust in trusts]
        trusts = fit_pooling_weights(evidence, trusts, labels, weights)
        trusts = _fit_caution(evidence, trusts, labels, weights, error_rate)
        rules: tuple[Rule, ...] = get_args(Rule)
        levels = {it: fit_levels(fuse(evidence, trusts, it), labels, weights) for it in rules}
    accurate = fuse(evidence, trusts).probabilities.argmax(axis=1) == labels
    accuracy["fused"] = float(np.average(accurate, weights=weights))
    modalities = {
        name: replace(modality, trust=trust)
        for (name, modality), trust in zip(bundle.modalities.items(), trusts, strict=True)
    }
    calibration = Calibration(levels, error_rate, coverage)
    scores = ", ".join(f"{name} {share:.1%}" for name, share in accuracy.items())
    reporter.note(f"Accuracy on held-out windows: {scores}.")
    provenance = bundle.provenance | {"held_out_accuracy": accuracy}
    return replace(bundle, modalities=modalities, calibration=calibration, provenance=provenance)


def _fit_caution(
    evidence: Evidence, trusts: list[Trust], labels: Indices, weights: Numbers, error_rate: float
) -> list[Trust]:
    """Make one level of `uncertainty` keep the promise whichever sensor is left on its own."""

    def odds_of_level(heard: Evidence) -> float:
        rows = heard.present.any(axis=1)
        levels = fit_levels(fuse(heard, trusts), labels, weights * rows)
        calibration = Calibration({"calibrated": levels}, error_rate, DEFAULT_COVERAGE)
        level = max(decide(calibration, "calibrated").certain_below, 1e-6)
        return level / (1 - level)

    together = odds_of_level(evidence)
    return [
        replace(trust, caution=max(1.0, together / odds_of_level(evidence.only(index))))
        if evidence.present[:, index].any()
        else trust
        for index, trust in enumerate(trusts)
    ]
