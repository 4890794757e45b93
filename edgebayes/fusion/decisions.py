"""The levels at which a prediction is certain, and a label is in its set."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from edgebayes.bundle import Calibration, Floats, Rule
from edgebayes.errors import InputError
from edgebayes.fusion.evidence import Flags

DEFAULT_ERROR_RATE = 0.05
DEFAULT_COVERAGE = 0.9


@dataclass(frozen=True)
class Decisions:
    """`certain` means an uncertainty under `certain_below`. A label set holds the best label and
    every other whose probability reaches `label_floor`, and the truth at the rate `coverage`."""

    certain_below: float
    label_floor: float
    coverage: float

    def label_floors(self, probabilities: Floats, impaired: Flags) -> Floats:
        """The floor (N,) for probabilities (N, C).

        The fitted floor is for sensors in good order. Where they are `impaired` (N,), a set also
        has to hold as much probability as it is to cover.
        """
        floors = np.full(len(probabilities), self.label_floor, np.float32)
        if impaired.any():
            ranked = -np.sort(-probabilities[impaired], axis=1)
            needed = np.cumsum(ranked, axis=1) - ranked < self.coverage
            floors[impaired] = ranked.min(axis=1, where=needed, initial=self.label_floor)
        return floors


def label_sets(probabilities: Floats, floors: Floats) -> Flags:
    """Which labels (N, C) are in each set: the best, and those that reach its floor (N,)."""
    in_set = probabilities >= floors[:, None]
    in_set[np.arange(len(floors)), probabilities.argmax(axis=1)] = True
    return in_set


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
    levels = calibration.levels.get(rule) if calibration else None
    error_rate = error_rate or (calibration.error_rate if calibration else DEFAULT_ERROR_RATE)
    coverage = coverage or (calibration.coverage if calibration else DEFAULT_COVERAGE)
    if not levels:
        # With nothing measured, the probabilities are taken at their word.
        return Decisions(error_rate, 1 - coverage, coverage)
    safe = levels.error_rates <= np.float32(error_rate)
    covering = levels.coverages >= np.float32(coverage)
    return Decisions(
        float(levels.uncertainties[safe].max(initial=0)),
        float(levels.floors[covering].max(initial=0)),
        coverage,
    )
