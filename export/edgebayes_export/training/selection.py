"""Chooses a head's KL weight out of fold, and keeps the held-out logits for calibration."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgebayes.bundle import Floats, Head
from edgebayes.calibration import SAMPLES, HeldOut, rows_to_score
from edgebayes.calibration.scaling import cautious_loss, fit_temperature, summarise_at
from edgebayes.dataset import Table
from edgebayes.fusion.evidence import Flags
from edgebayes.head import Sampling
from edgebayes.head.engines import open_engine
from edgebayes.progress import Reporter
from edgebayes_export.training.fitting import (
    BAYESIAN_METHODS,
    Fit,
    Method,
    Rows,
    finish,
    fit_head,
    principal_components,
)

# The KL term is divided by the number of clips, so the weight at which a head collapses grows with
# it. Small sets need a weight far below the untempered 1.
_KL_WEIGHTS_A_CLIP = (2e-4, 5e-5, 1e-5)
# Once so many clips have been held out, the other folds are fitted at the best weight alone.
_CLIPS_TO_CHOOSE_BY = 600


@dataclass(frozen=True)
class Selected:
    """The head fitted to all rows at the best `kl_weight`, and what that weight gave held out.

    `compression` is the report on a packed head.
    """

    head: Head
    fit: Fit
    kl_weight: float
    held_out: HeldOut
    compression: dict[str, Any] | None


def select_head(
    name: str, table: Table, scale: Floats, method: Method, pack: bool, reporter: Reporter
) -> Selected:
    """Cross-validate the head of modality `name`, whose features count by `scale` (F,).

    With `pack`, each fold's head is packed too, so that the logits are those of what ships.
    """
    column, rows = table.columns[name], Rows.of(table, name)
    folds = table.folds[column.rows]
    scored = np.flatnonzero(np.isin(column.rows, rows_to_score(table, column)))
    kl_weights = _kl_weights(rows.weights.sum()) if method in BAYESIAN_METHODS else [0.0]
    shape = len(scored), SAMPLES, table.classes
    candidates = {kl_weight: np.empty(shape, np.float32) for kl_weight in kl_weights}
    for fold in reporter.track(np.unique(folds), f"Folds, {name}", len(np.unique(folds))):
        training, here = rows[np.flatnonzero(folds != fold)], folds[scored] == fold
        projection = principal_components(training, scale, method)
        for kl_weight, logits in candidates.items():
            module = fit_head(training, projection, method, kl_weight).module
            head, _ = finish(projection, module, training.features, pack)
            engine = open_engine(head, Sampling(SAMPLES, stream=int(fold)))
            logits[here] = engine.logits(rows.features[scored[here]])
        done = folds[scored] <= fold
        if done.all() or rows.weights[scored[done]].sum() >= _CLIPS_TO_CHOOSE_BY:
            candidates = _only_the_best(candidates, done, rows[scored[done]])

    ((kl_weight, logits),) = candidates.items()
    projection = principal_components(rows, scale, method)
    fit = fit_head(rows, projection, method, kl_weight)
    held_out = HeldOut(column.rows[scored], logits, scale)
    head, compression = finish(projection, fit.module, rows.features, pack)
    return Selected(head, fit, kl_weight, held_out, compression)


def calibrated(logits: Floats, rows: Rows) -> Floats:
    """The probabilities (N, classes) of passes (N, samples, classes) at their best temperature."""
    return summarise_at(logits, fit_temperature(logits, rows.labels, rows.weights)).probabilities


def _kl_weights(clips: float) -> list[float]:
    top = min(clips, 1 / _KL_WEIGHTS_A_CLIP[0])
    return [float(f"{top * share:.1g}") for share in _KL_WEIGHTS_A_CLIP]


def _only_the_best(candidates: dict[float, Floats], done: Flags, rows: Rows) -> dict[float, Floats]:
    """Of each KL weight's logits, by the `rows` for which they are `done`."""

    def loss(kl_weight: float) -> float:
        probabilities = calibrated(candidates[kl_weight][done], rows)
        return cautious_loss(probabilities, rows.labels, rows.weights)

    if len(candidates) == 1:
        return candidates
    best = min(candidates, key=loss)
    return {best: candidates[best]}
