"""Whether two sets of Monte Carlo passes come from one distribution."""

import math

import numpy as np
from numpy.typing import NDArray

FALSE_ALARM = 1e-6

# What the native engine's reduced precision and float32 sums may cost, whatever the sample size.
_SHARE_OF_SPREAD = 0.02
_SHARE_OF_LOGITS = 1e-3
_FLOOR = 1e-3
_CLIP = 3.0  # standard deviations

Passes = NDArray[np.floating]


def find_mismatch(source: Passes, exported: Passes) -> str | None:
    """Say how logits (passes, classes) differ, or return None.

    The mean and the spread of each class are compared, and then the spread of all together, which
    has the most power. No distribution is assumed: if the two are the same, the source's passes are
    a random subset of the pooled ones, and Bernstein's inequality limits how far the mean of any
    clipped score can stray on such a subset. A false alarm has probability under FALSE_ALARM.
    """
    count = len(source)
    pooled = np.vstack([source, exported]).astype(np.float64)
    rounding = _FLOOR + _SHARE_OF_LOGITS * np.abs(pooled).max()
    pooled -= pooled.mean(axis=1, keepdims=True)  # the softmax ignores a common shift
    unit = pooled.std(axis=0) + rounding
    scores = np.clip((pooled - pooled.mean(axis=0)) / unit, -_CLIP, _CLIP)
    allowance = _SHARE_OF_SPREAD + rounding / unit
    level = FALSE_ALARM / (2 * pooled.shape[1] + 1)

    def worst(values: Passes, slack: Passes) -> int | None:
        gap = np.abs(values[:count].mean(axis=0) - values[count:].mean(axis=0))
        excess = gap - _largest_chance_gap(values, count, level) - slack
        return int(excess.argmax()) if excess.max() > 0 else None

    ours, theirs = pooled[count:], pooled[:count]
    if (index := worst(scores, allowance)) is not None:
        return (
            f"the mean logit of class {index} is {ours[:, index].mean():.4g}, "
            f"where the module's is {theirs[:, index].mean():.4g}"
        )
    sizes = np.abs(scores)
    if (index := worst(sizes, allowance)) is not None:
        return (
            f"the logit of class {index} has a spread of {ours[:, index].std():.4g}, "
            f"where the module's is {theirs[:, index].std():.4g}"
        )
    if worst(sizes.mean(axis=1, keepdims=True), allowance.mean(keepdims=True)) is not None:
        return (
            f"the logits have a mean spread of {ours.std(axis=0).mean():.4g}, "
            f"where the module's is {theirs.std(axis=0).mean():.4g}"
        )
    return None


def _largest_chance_gap(values: Passes, count: int, level: float) -> Passes:
    """For each column: between the mean of `count` random rows and the mean of the others."""
    rate = math.log(2 / level) / count
    reach = np.abs(values - values.mean(axis=0)).max(axis=0) * rate / 3
    from_pooled_mean = reach + np.sqrt(reach**2 + 2 * values.var(axis=0) * rate)
    return from_pooled_mean * len(values) / (len(values) - count)
