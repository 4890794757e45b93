"""What calibration learns: how far to trust each modality, and the levels for decisions."""

import math
from typing import Literal

from edgebayes.bundle.record import Floats, Record, require, require_floats

Rule = Literal["calibrated", "threshold", "average"]


class Familiarity(Record, frozen=True):
    """A summary, of bounded size, of the features (F,) that a head is known to work on.

    Features are multiplied by `scale` (F,) and embedded as points. Their distance is to the nearest
    of `centres` (K, F + 1): the Euclidean one, with the squared difference along each of
    `directions` (R, F + 1) added `gains` (R,) times. `typical` and `spread` are the median and
    width of its logarithm on unseen clips of known activities. `longest` is the greatest length
    that scaled features were seen to have.
    """

    scale: Floats
    centres: Floats
    directions: Floats
    gains: Floats
    typical: float
    spread: float
    longest: float | None = None

    def __post_init__(self) -> None:
        require_floats("scale", self.scale, (None,))
        require_floats("centres", self.centres, (None, len(self.scale) + 1))
        require_floats("directions", self.directions, (None, len(self.scale) + 1))
        require_floats("gains", self.gains, (len(self.directions),))
        require(math.isfinite(self.typical) and 0 < self.spread < math.inf, "invalid familiarity")
        require(self.longest is None or self.longest > 0, "invalid familiarity")


class Trust(Record, frozen=True):
    """One modality's calibration. The defaults change nothing.

    Its logits are divided by `temperature`. `weight` is its exponent when it is pooled with other
    modalities, and `caution` multiplies the odds of `uncertainty` when it stands alone. The
    paper's gate passes it while its `measure`, in nats, is at most `threshold`. `blind_to`
    holds the indices of labels that it had no examples of, and so cannot speak against.
    """

    temperature: float = 1.0
    weight: float = 1.0
    caution: float = 1.0
    measure: Literal["mutual_information", "entropy"] = "mutual_information"
    threshold: float | None = None
    familiarity: Familiarity | None = None
    blind_to: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name in ("temperature", "weight", "caution"):
            value = getattr(self, name)
            require(1e-30 <= value <= 1e30, f"{name} must be from 1e-30 to 1e30, got {value}")


class Levels(Record, frozen=True):
    """A fusion rule's decision levels, tabulated so that a user can ask for another promise.

    Predictions with an uncertainty of at most `uncertainties[i]` were wrong at most at the rate
    `error_rates[i]`. Label sets of the probabilities that reach `floors[i]` cover `coverages[i]`.
    """

    error_rates: Floats
    uncertainties: Floats
    coverages: Floats
    floors: Floats

    def __post_init__(self) -> None:
        require_floats("error_rates", self.error_rates, (None,))
        require_floats("uncertainties", self.uncertainties, self.error_rates.shape)
        require_floats("coverages", self.coverages, (None,))
        require_floats("floors", self.floors, self.coverages.shape)


class Calibration(Record, frozen=True):
    """The levels of each rule, and the promises that apply unless the user names others."""

    levels: dict[Rule, Levels]
    error_rate: float
    coverage: float

    def __post_init__(self) -> None:
        for name, value in (("error_rate", self.error_rate), ("coverage", self.coverage)):
            require(0 < value < 1, f"{name} must lie between 0 and 1, got {value}")
