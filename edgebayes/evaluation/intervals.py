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
        return self._share(self._by_group(hits), np.bincount(self._group))

    def share_among(self, hits: Flags, among: Flags) -> Estimate | None:
        """None where there is no clip to count among."""
        counted = self._by_group(among)
        return self._share(self._by_group(hits & among), counted) if among.any() else None

    def _share(self, hits: Numbers, counted: NDArray[np.number]) -> Estimate:
        """Each end allows for one more group that goes wholly its way.

        A plain bootstrap of ten clips without an error would claim that there are none. Where
        every clip is a group of its own, this is the Clopper-Pearson interval.
        """
        unseen = self._unseen * counted[counted > 0].mean()
        found, total = self._weights @ hits, self._weights @ counted + unseen
        value = float(hits.sum() / counted.sum())
        low = float(np.quantile(found / total, _TAILS[0]))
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
