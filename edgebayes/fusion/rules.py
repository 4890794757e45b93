"""The three fusion rules, for N windows, M modalities and C classes at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgebayes.bundle import Rule, Trust
from edgebayes.fusion.evidence import TINY, Evidence, Flags, Numbers, entropy_of

# All in units of novelty: spreads above the typical distance to the training features.
_FAMILIAR_UNTIL = 2.0
_FAMILIAR_SOFTNESS = 0.5
_RELIABLE_UNTIL = 1.0
_RELIABLE_FADE = 2.25

_NEGLIGIBLE = 0.05  # of a modality's full weight


@dataclass(frozen=True)
class Fused:
    probabilities: Numbers  # (N, C)
    entropy: Numbers  # (N,)
    mutual_information: Numbers  # (N,)
    uncertainty: Numbers  # (N,)
    weights: Numbers  # (N, M); 0 for a modality that was left out


def fuse(evidence: Evidence, trusts: Sequence[Trust], rule: Rule = "calibrated") -> Fused:
    """Fuse by `rule`. A window with nothing present gets equal probabilities and uncertainty 1."""
    if rule == "calibrated":
        reliability = _reliability(evidence)
        alone = _alone(reliability)
        weights = _pooling_weights(reliability, alone, trusts)
        probabilities = _pool_logarithms(_without_blind_spots(evidence, alone, trusts), weights)
    else:
        chosen = _pass_gate(evidence, trusts) if rule == "threshold" else evidence.present
        reliability, weights = chosen.astype(float), _shares(chosen.astype(float))
        alone = _alone(reliability)
        probabilities = np.einsum("nm,nmc->nc", weights, evidence.probabilities)
        probabilities[~chosen.any(axis=1)] = 1 / probabilities.shape[1]

    trust_in_answer = probabilities.max(axis=1) * _scene_familiarity(evidence, trusts)
    caution = np.exp((reliability * alone) @ np.log([t.caution for t in trusts]))
    doubt = caution * (1 - trust_in_answer)
    entropy = entropy_of(probabilities)
    information = np.vecdot(_shares(weights), evidence.mutual_information)
    return Fused(
        probabilities,
        entropy,
        np.minimum(information, entropy),
        np.maximum(doubt / (doubt + trust_in_answer), 0),
        weights,
    )


def familiarity(novelty: Numbers) -> Numbers:
    """From 1 for features like those of the training set down to 0."""
    return 0.5 - 0.5 * np.tanh((novelty - _FAMILIAR_UNTIL) / (2 * _FAMILIAR_SOFTNESS))


def _reliability(evidence: Evidence) -> Numbers:
    """Each modality's say, from 0 to 1, relative to the most familiar one.

    It fades more slowly than familiarity, because a blurred camera still helps.
    """
    if evidence.present.shape[1] == 1:
        return evidence.present.astype(float)
    penalty = (np.maximum(evidence.novelty - _RELIABLE_UNTIL, 0) / _RELIABLE_FADE) ** 2
    least = penalty.min(axis=1, keepdims=True, where=evidence.present, initial=np.inf)
    reliability = evidence.present * np.exp(np.minimum(least - penalty, 0))
    return np.where(reliability < _NEGLIGIBLE, 0, reliability)


def _alone(reliability: Numbers) -> Numbers:
    """How far each modality is on its own: 0 beside a reliable one, 1 when the others are gone."""
    if reliability.shape[1] == 1:
        return np.ones(reliability.shape)
    others = ~np.eye(reliability.shape[1], dtype=bool)
    return (1 - reliability[:, None, :] * others).prod(axis=2)


def _pooling_weights(reliability: Numbers, alone: Numbers, trusts: Sequence[Trust]) -> Numbers:
    """A modality has its fitted weight in company, and moves to 1 as it is left alone."""
    in_company = np.array([trust.weight for trust in trusts])
    return reliability * (in_company + (1 - in_company) * alone)


def _without_blind_spots(evidence: Evidence, alone: Numbers, trusts: Sequence[Trust]) -> Numbers:
    """The probabilities, with a modality in company neutral about the labels it never saw."""
    if not any(trust.blind_to for trust in trusts):
        return evidence.probabilities
    classes = evidence.probabilities.shape[2]
    blind = np.array([np.isin(np.arange(classes), trust.blind_to) for trust in trusts])
    neutral = blind * (1 - alone)[:, :, None] / classes
    return np.maximum(evidence.probabilities, neutral)


def _pool_logarithms(probabilities: Numbers, weights: Numbers) -> Numbers:
    if weights.shape[1] == 1 and (weights == 1).all():
        pooled = probabilities[:, 0] + TINY
    else:
        pooled = np.einsum("nm,nmc->nc", weights, np.log(probabilities + TINY))
        pooled -= pooled.max(axis=1, keepdims=True)
        np.exp(pooled, out=pooled)
    pooled /= pooled.sum(axis=1, keepdims=True)
    return pooled


def _pass_gate(evidence: Evidence, trusts: Sequence[Trust]) -> Flags:
    """The paper's rule: average the modalities under their thresholds if there are several, or
    else take the one with the least uncertainty."""
    by_entropy = np.array([trust.measure == "entropy" for trust in trusts])
    measure = np.where(by_entropy, evidence.entropy, evidence.mutual_information)
    thresholds = [np.inf if trust.threshold is None else trust.threshold for trust in trusts]
    passed = evidence.present & (measure <= thresholds)
    least = np.where(evidence.present, measure, np.inf).argmin(axis=1)
    fallback = evidence.present & (np.arange(len(trusts)) == least[:, None])
    return np.where(passed.sum(axis=1, keepdims=True) > 1, passed, fallback)


def _scene_familiarity(evidence: Evidence, trusts: Sequence[Trust]) -> Numbers:
    """The familiarity of the whole scene (N,), by the working sensors that say most about it."""
    say = evidence.present * (np.array([trust.weight for trust in trusts]) ** 2 + TINY**0.5)
    return np.vecdot(_shares(say), familiarity(evidence.novelty))


def _shares(weights: Numbers) -> Numbers:
    total = weights.sum(axis=1, keepdims=True)
    return weights / np.where(total > 0, total, 1)
