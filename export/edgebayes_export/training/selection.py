"""Chooses a head's KL weight out of fold, and keeps the held-out logits for calibration."""

from dataclasses import dataclass

import numpy as np

from edgebayes.bundle import Floats, LayerHead
from edgebayes.calibration import SAMPLES, HeldOut, rows_to_score
from edgebayes.calibration.scaling import cautious_loss, fit_temperature
from edgebayes.dataset import Table
from edgebayes.head import NativeEngine, Sampling, softmax
from edgebayes.progress import Reporter
from edgebayes_export.nn.heads import Method
from edgebayes_export.training.fitting import Fit, Rows, fit_head, lower, principal_components

# The KL term is divided by the number of clips, so the weight at which a head collapses grows with
# it. Small sets need a weight far below the untempered 1.
_KL_WEIGHTS_A_CLIP = (2e-4, 5e-5, 1e-5)


@dataclass(frozen=True)
class Selected:
    """The head fitted to all rows at the best `kl_weight`, and what that weight gave held out."""

    head: LayerHead
    fit: Fit
    kl_weight: float
    held_out: HeldOut


def select_head(
    name: str, table: Table, scale: Floats, method: Method, reporter: Reporter
) -> Selected:
    """Cross-validate the head of modality `name`, whose features count by `scale` (F,)."""
    column, rows = table.columns[name], Rows.of(table, name)
    folds = table.folds[column.rows]
    scored = np.flatnonzero(np.isin(column.rows, rows_to_score(table, column)))
    kl_weights = _kl_weights(rows.weights.sum()) if method == "variational" else [0.0]
    logits = np.empty((len(kl_weights), len(scored), SAMPLES, table.classes), np.float32)
    for fold in reporter.track(np.unique(folds), f"Folds, {name}", len(np.unique(folds))):
        training, here = rows[np.flatnonzero(folds != fold)], folds[scored] == fold
        projection = principal_components(training, scale)
        for index, kl_weight in enumerate(kl_weights):
            head = lower(projection, fit_head(training, projection, method, kl_weight).module)
            engine = NativeEngine(head, Sampling(SAMPLES, stream=int(fold)))
            logits[index, here] = engine.logits(rows.features[scored[here]])

    best = int(np.argmin([_calibrated_loss(candidate, rows[scored]) for candidate in logits]))
    projection = principal_components(rows, scale)
    fit = fit_head(rows, projection, method, kl_weights[best])
    held_out = HeldOut(column.rows[scored], logits[best].copy(), scale)
    return Selected(lower(projection, fit.module), fit, kl_weights[best], held_out)


def calibrated(logits: Floats, rows: Rows) -> Floats:
    """The probabilities (N, classes) of passes (N, samples, classes) at their best temperature."""
    temperature = np.float32(fit_temperature(logits, rows.labels, rows.weights))
    probabilities: Floats = softmax(logits / temperature).mean(axis=1)
    return probabilities


def _kl_weights(clips: float) -> list[float]:
    top = min(clips, 1 / _KL_WEIGHTS_A_CLIP[0])
    return [float(f"{top * share:.1g}") for share in _KL_WEIGHTS_A_CLIP]


def _calibrated_loss(logits: Floats, rows: Rows) -> float:
    return cautious_loss(calibrated(logits, rows), rows.labels, rows.weights)
