"""How finely a layer's weights are stored, and the values that they then take."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Floats
from edgebayes.bundle.packed import MAX_FRACTION_BITS, Grid, pack_bits

STD_BITS = 4
_MOST_STD_BITS = 12
_WIDEST_STD_STEP = 0.5  # nats, at which a deviation may be off by 28%
_NARROWEST_STD_RANGE = 1e-3  # nats
_SIGNIFICANT_BITS = 24  # of float32
_LARGEST_ROUNDING_ERROR = 0.1  # over the size of the means, both as root mean squares
_LARGEST_POINT_ERROR = 0.15  # these are packed only where real features will judge the result


def fraction_bits(std: Floats) -> int:
    """The rule of Panousis et al.: for each weight, the binary places that lie above twice its
    variance, and for the layer, their mean rounded up."""
    places = 2.0 ** -np.arange(MAX_FRACTION_BITS, 0, -1)
    below = np.searchsorted(places, 2 * np.square(std, dtype=np.float64), side="right")
    return math.ceil(MAX_FRACTION_BITS - below.mean()) if std.size else 0


@dataclass(frozen=True)
class Precision:
    """Means are multiples of 2^-`places`, and deviations take 2^`std_bits` values whose logarithms
    lie evenly over `log_range`. The paper's `rule` is None for point weights.

    Past `most_places`, float32 could not tell the largest means apart.
    """

    rule: int | None
    places: int
    most_places: int
    std_bits: int
    log_range: tuple[float, float]

    @classmethod
    def of(cls, mean: Floats, std: Floats | None) -> Self:
        """The rule's precision for the weights in use, raised where it would blur the means.

        The rule takes weights to be of order 1. A wide layer's are far smaller, and can carry a
        signal together even though each is within its own noise of zero.
        """
        rule = None if std is None else fraction_bits(std)
        magnitude = math.frexp(float(np.abs(mean).max(initial=0)))[1]
        most = _SIGNIFICANT_BITS - magnitude
        places = min(-magnitude if rule is None else rule, most)
        share = _LARGEST_POINT_ERROR if std is None else _LARGEST_ROUNDING_ERROR
        allowed = share * np.linalg.norm(mean.astype(np.float64))
        while np.linalg.norm(_multiples(mean, places) * 2.0**-places - mean) > allowed:
            places += 1

        logs = np.log(std[std > 0]) if std is not None and std.any() else np.zeros(1)
        low = float(logs.min())
        span = max(float(logs.max()) - low, _NARROWEST_STD_RANGE)
        std_bits = max(STD_BITS, math.ceil(math.log2(1 + span / _WIDEST_STD_STEP)))
        return cls(rule, places, most, std_bits, (low, low + span))

    def finer(self, part: str) -> "Precision | None":
        """With one more bit for "weight_mean" or "weight_std", unless there is none to add."""
        places = self.places + (part == "weight_mean")
        std_bits = self.std_bits + (part == "weight_std")
        if places > self.most_places or std_bits > _MOST_STD_BITS:
            return None
        return Precision(self.rule, places, self.most_places, std_bits, self.log_range)

    def round_means(self, mean: Floats) -> Floats:
        return (_multiples(mean, self.places) * 2.0**-self.places).astype(np.float32)

    def round_stds(self, std: Floats) -> Floats:
        """A deviation of 0 marks a pruned weight, and stays."""
        rounded = np.exp(self.log_range[0] + self._std_step * self._std_codes(std))
        return np.where(std > 0, rounded, 0).astype(np.float32)

    def pack_means(self, mean: Floats) -> Grid:
        multiples, step = _multiples(mean, self.places), 2.0**-self.places
        lowest = float(multiples.min()) if mean.size else 0.0
        codes = multiples - lowest
        bits = max(1, int(codes.max(initial=0)).bit_length())
        return Grid(lowest * step, step, bits, pack_bits(codes, bits))

    def pack_stds(self, std: Floats) -> Grid:
        codes = pack_bits(self._std_codes(std), self.std_bits)
        return Grid(self.log_range[0], self._std_step, self.std_bits, codes)

    @property
    def _std_step(self) -> float:
        low, high = self.log_range
        return (high - low) / ((1 << self.std_bits) - 1)

    def _std_codes(self, std: Floats) -> NDArray[Any]:
        low, high = self.log_range
        logs = np.log(std.astype(np.float64).clip(math.exp(low), math.exp(high)))
        return np.asarray(np.rint((logs - low) / self._std_step))


def _multiples(mean: Floats, places: int) -> NDArray[np.float64]:
    return np.rint(mean.astype(np.float64) * 2.0**places)
