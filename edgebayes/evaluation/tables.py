"""An evaluation as rows and columns, for the terminal and for the report alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgebayes.evaluation.intervals import Estimate
from edgebayes.evaluation.results import Degradation, Evaluation

_PERCENT, _DECIMAL = ".1%", ".3f"
_SCORES = {
    "heard": ("Clips with evidence", _PERCENT),
    "top1": ("Top-1", _PERCENT),
    "top5": ("Top-5", _PERCENT),
    "certain": ("Certain", _PERCENT),
    "error_among_certain": ("Error among certain", _PERCENT),
    "set_coverage": ("Label-set coverage", _PERCENT),
    "set_size": ("Label-set size", ".2f"),
    "confidence": ("Mean confidence", _PERCENT),
    "ece": ("ECE", _DECIMAL),
    "nll": ("NLL", _DECIMAL),
    "brier": ("Brier", _DECIMAL),
    "avu": ("AvU", _DECIMAL),
    "pr_auc": ("PR AUC", _DECIMAL),
    "roc_auc": ("ROC AUC", _DECIMAL),
    "aurc": ("Risk-coverage area", _DECIMAL),
}
_REJECTION = {
    "auroc": ("Unknown: AUROC", _DECIMAL),
    "fpr95": ("Unknown: FPR95", _PERCENT),
    "certain": ("Unknown: certain", _PERCENT),
}


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str = ""


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: dict[str, list[Cell]]


def score_table(evaluation: Evaluation) -> Table:
    """The model as it is set up, then each modality alone, then the other fusion rules."""
    columns = [("Model", evaluation.overall)]
    if len(evaluation.modalities) > 1:
        others = {rule: it for rule, it in evaluation.rules.items() if rule != evaluation.fusion}
        columns = [
            ("Fused", evaluation.overall),
            *((f"{name} alone", it) for name, it in evaluation.modalities.items()),
            *((f"{rule} rule", it) for rule, it in others.items()),
        ]
    names, scores = zip(*columns, strict=True)
    rows = _rows(_SCORES, scores)
    if evaluation.classes <= 5:
        del rows["Top-5"]
    if evaluation.unknown_sample:
        rows |= _rows(_REJECTION, [it.unknown for it in scores])
    return Table(list(names), rows)


def degradation_table(evaluation: Evaluation) -> Table:
    def row(case: Degradation) -> list[Cell]:
        scores, healthy = case.scores, case.healthy
        return [
            _cell(scores.top1, _PERCENT),
            _cell(healthy.top1 if healthy else None, _PERCENT),
            _cell(healthy.gain if healthy else None, "+.1%"),
            _cell(scores.certain, _PERCENT),
            _cell(scores.error_among_certain, _PERCENT),
        ]

    columns = ["Top-1", "Healthy sensor alone", "Difference", "Certain", "Error among certain"]
    return Table(columns, {kind: row(case) for kind, case in evaluation.degradations.items()})


def _rows(fields: dict[str, tuple[str, str]], columns: Sequence[object]) -> dict[str, list[Cell]]:
    return {
        title: [_cell(getattr(column, field), spec) for column in columns]
        for field, (title, spec) in fields.items()
    }


def _cell(figure: Estimate | None, spec: str) -> Cell:
    if figure is None:
        return Cell("-")
    if figure.low is None or figure.high is None:
        return Cell(format(figure.value, spec))
    return Cell(format(figure.value, spec), f"{figure.low:{spec}} to {figure.high:{spec}}")
