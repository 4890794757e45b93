"""95% intervals by a bootstrap over groups, since the clips of one group tend to fail together.

It is the Bayesian bootstrap: a resample is an exponential weight for each group. A statistic
takes many rows of weights at once, and no resample is ever left without a class.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgebayes.fusion.evidence import Flags, Numbers

_TAILS = (0.025, 0.975)
_FEWEST_GROUPS = 5
_RESAMPLES = (200, 2000)  # fewer as the clips get many and the intervals narrow
_WEIGHTS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval, which is None where the clips cannot give one."""

    value: float
    low: float | None = None
    high: float | None = None

    def __format__(self, spec: str) -> str:
        if self.low is None or self.high is None:
            return format(self.value, spec)
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


class Bootstrap:
    """The same resamples of N clips for every figure, given the group of each clip."""

    def __init__(self, groups: Sequence[Hashable]) -> None:
        numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
        self.groups = len(numbers)
        self._group = np.array([numbers[group] for group in groups])
        resamples = int(np.clip(2_000_000 // len(groups), *_RESAMPLES))
        random = np.random.default_rng(0)
        self._weights = random.standard_exponential((resamples, self.groups))
        self._unseen = random.standard_exponential(resamples)

    def estimates(self, statistics: Callable[[Numbers], Numbers]) -> list[Estimate]:
        """Of K statistics that are computed together, from weights (B, N) to values (K, B)."""
        values = statistics(np.ones((1, len(self._group))))[:, 0]
        step = max(1, _WEIGHTS_AT_ONCE // len(self._group))
        parts = np.split(self._weights, range(step, len(self._weights), step))
        draws = np.hstack([statistics(part[:, self._group]) for part in parts])
        return [self._bracket(*pair) for pair in zip(values.tolist(), draws, strict=True)]

    def mean(self, values: NDArray[np.number] | Flags) -> Estimate:
        draws = self._weights @ self._by_group(values) / (self._weights @ np.bincount(self._group))
        return self._bracket(float(np.mean(values, dtype=float)), draws)

    def share(self, hits: Flags) -> Estimate:
        return self._ratio(self._by_group(hits), np.bincount(self._group), least=0)

    def share_among(self, hits: Flags, among: Flags) -> Estimate | None:
        """None where there is no clip to count among."""
        if not among.any():
            return None
        return self._ratio(self._by_group(hits & among), self._by_group(among), least=0)

    def difference(self, hits: Flags, others: Flags) -> Estimate:
        """The share of `hits` less that of `others`, paired clip by clip."""
        gains = self._by_group(hits) - self._by_group(others)
        return self._ratio(gains, np.bincount(self._group), least=-1)

    def _ratio(self, sums: Numbers, counts: NDArray[np.number], least: int) -> Estimate:
        """The mean of values from `least` to 1, given each group's sum and count.

        A plain bootstrap of ten clips without an error would claim that there are none. So each
        end allows for one more group that goes wholly its way. For a share of clips that are each
        a group of their own, that is the Clopper-Pearson interval.
        """
        unseen = self._unseen * counts[counts > 0].mean()
        found, total = self._weights @ sums, self._weights @ counts + unseen
        value = float(sums.sum() / counts.sum())
        low = float(np.quantile((found + least * unseen) / total, _TAILS[0]))
        high = float(np.quantile((found + unseen) / total, _TAILS[1]))
        return Estimate(value, min(low, value), min(max(high, value), 1.0))

    def _by_group(self, values: NDArray[np.number] | Flags) -> Numbers:
        return np.bincount(self._group, values.astype(float)).astype(float)

    def _bracket(self, value: float, draws: Numbers) -> Estimate:
        low, high = np.quantile(draws, _TAILS).tolist()
        # Resamples that all agree show a lack of examples, not a figure known exactly.
        if self.groups < _FEWEST_GROUPS or high - low < 1e-9:
            return Estimate(value)
        return Estimate(value, min(low, value), max(high, value))
