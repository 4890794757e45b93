"""Stops the Monte Carlo passes once the rest are unlikely to change the label or `certain`.

After n of T passes, a class's mean over all T differs from its mean so far by a variance of
s² (1/n - 1/T), where s² is that of one pass. By Pinsker's inequality s² is at most half the mutual
information, for every class at once. So each look moves each modality's probabilities both ways
by `_STANDARD_ERRORS` of that, and stops the rows for which fusion decides the same at both ends.
"""

from collections.abc import Callable

import numpy as np

from edgebayes.bundle import Bundle, Rule
from edgebayes.fusion import Evidence
from edgebayes.fusion.evidence import Flags, Indices, Numbers
from edgebayes.head import Sampling
from edgebayes.head.cost import values_per_pass
from edgebayes.runtime.verdict import Judge

Hear = Callable[[Indices | slice, range | None], Evidence]

_STANDARD_ERRORS = 2.5
# In squared probability. Passes that all agree may only have missed a rare dissent so far.
_IMAGINED_DISSENT = 0.1
# Passes that take less than this, about half a millisecond, cost no more than looking at them.
_LEAST_VALUES = 2**20


def can_save_time(bundle: Bundle, sampling: Sampling, rule: Rule) -> bool:
    """The paper's rule chooses among sensors by a measure that few passes underestimate."""
    if rule == "threshold" and len(bundle.modalities) > 1:
        return False
    values = sum(values_per_pass(it.head, sampling.method) for it in bundle.modalities.values())
    return values * sampling.samples >= _LEAST_VALUES


def hear_until_settled(hear: Hear, judge: Judge, sampling: Sampling) -> tuple[Evidence, Indices]:
    """The evidence of N rows, and how many passes (N,) it rests on.

    `hear(rows, passes)` gives the evidence of some passes for some rows. A row may stop at each of
    the sampling's looks, and does so whatever the other rows are.
    """
    looks, samples = sampling.looks, sampling.samples
    evidence = hear(slice(None), range(looks[0]) if looks else None)
    passes = np.full(len(evidence.present), looks[0] if looks else samples)
    rows, so_far = np.arange(len(passes)), evidence
    for done, end in zip(looks, (*looks[1:], samples), strict=False):
        unsettled = ~is_settled(so_far, done, samples, judge)
        if not unsettled.any():
            break
        rows = rows[unsettled]
        so_far = so_far[unsettled].joined(hear(rows, range(done, end)), (end - done) / end)
        evidence[rows], passes[rows] = so_far, end
    return evidence, passes


def is_settled(evidence: Evidence, done: int, samples: int, judge: Judge) -> Flags:
    """Whether `samples` passes would decide as the `done` passes in `evidence` do, for each row."""
    variance = evidence.mutual_information / 2 + _IMAGINED_DISSENT / done
    reach = _STANDARD_ERRORS * np.sqrt(variance * (1 / done - 1 / samples))
    # An absent modality is uniform. Should fusion prefer another label, the row just goes on.
    leader = evidence.probabilities.sum(axis=1).argmax(axis=1)
    labels, certain = judge.decide(evidence, _extremes(evidence.probabilities, leader, reach))
    return (labels == leader).all(axis=0) & (certain[0] == certain[1])


def _extremes(probabilities: Numbers, leader: Indices, reach: Numbers) -> Numbers:
    """Probabilities (N, M, C) at their worst and best (2, N, M, C) for the `leader` (N,).

    At worst it loses `reach` (N, M) to its nearest rival. At best it gains that from all others.
    """
    rows, modalities = np.arange(len(leader))[:, None], np.arange(reach.shape[1])
    leading = rows, modalities, leader[:, None]
    own = probabilities[leading]
    worst, best = extremes = np.array([probabilities, probabilities])
    worst[leading] = -1
    loss, top = np.minimum(reach, own), np.minimum(own + reach, 1)
    worst[rows, modalities, worst.sum(axis=1).argmax(axis=1)[:, None]] += loss
    worst[leading] = own - loss
    best *= ((1 - top) / np.maximum(1 - own, 1e-12))[:, :, None]
    best[leading] = top
    return extremes
