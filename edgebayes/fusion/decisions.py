"""The levels at which a prediction is certain, and a label is in its set."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from edgebayes.bundle import Calibration, Rule
from edgebayes.errors import InputError

DEFAULT_ERROR_RATE = 0.05
DEFAULT_COVERAGE = 0.9


@dataclass(frozen=True)
class Decisions:
    """`certain` means an uncertainty under `certain_below`. A label set holds the best label and
    every other whose probability reaches `label_floor`."""

    certain_below: float
    label_floor: float


def check_promises(error_rate: float | None, coverage: float | None) -> None:
    for name, value in (("error_rate", error_rate), ("coverage", coverage)):
        if value is not None and not (isinstance(value, Real) and 0 < value < 1):
            raise InputError(f"{name} must lie between 0 and 1, got {value!r}.")


def decide(
    calibration: Calibration | None,
    rule: Rule,
    error_rate: float | None = None,
    coverage: float | None = None,
) -> Decisions:
    """Look up the levels that keep the promises. Between table entries, the stricter applies."""
    check_promises(error_rate, coverage)
    levels = calibration and calibration.levels.get(rule)
    if not calibration or not levels:
        # With nothing measured, the probabilities are taken at their word.
        return Decisions(error_rate or DEFAULT_ERROR_RATE, 1 - (coverage or DEFAULT_COVERAGE))
    safe = levels.error_rates <= np.float32(error_rate or calibration.error_rate)
    covering = levels.coverages >= np.float32(coverage or calibration.coverage)
    return Decisions(
        float(levels.uncertainties[safe].max(initial=0)),
        float(levels.floors[covering].max(initial=0)),
    )
