from typing import get_args

import numpy as np
import pytest

from edgebayes.bundle import Rule, Trust
from edgebayes.fusion import Evidence, fuse

VIDEO, AUDIO, DEPTH = [0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]
WEIGHTED = [Trust(weight=0.9), Trust(weight=0.3)]


def evidence(*beliefs, information=0.0, novelty=-np.inf):
    """One window. A belief of None is an absent modality."""
    probabilities = np.array([[belief or [0.98, 0.01, 0.01] for belief in beliefs]])
    entropy = -np.sum(probabilities * np.log(probabilities), axis=2)
    present = np.array([[belief is not None for belief in beliefs]])
    return Evidence(present, probabilities, entropy, *(0 * entropy + [[information], [novelty]]))


def pair(information=(0, 0), novelty=(-np.inf, -np.inf)):
    return evidence(VIDEO, AUDIO, information=information, novelty=novelty)


def some(*beliefs):
    count = len(beliefs)
    return evidence(*beliefs, information=[0] * count, novelty=[-np.inf] * count)


def test_average_is_the_mean_of_those_present():
    fused = fuse(some(VIDEO, None, DEPTH), [Trust()] * 3, "average")
    assert fused.probabilities[0] == pytest.approx([0.5, 0.25, 0.25])
    assert fused.weights[0].tolist() == [0.5, 0, 0.5]


@pytest.mark.parametrize(
    ("information", "expected"),
    [
        ((0.05, 0.25), np.mean([VIDEO, AUDIO], axis=0)),  # both pass
        ((0.05, 0.40), VIDEO),
        ((0.50, 0.40), AUDIO),  # neither passes
        ((0.15, 0.25), VIDEO),  # the paper takes the lower one, even if only the other passes
    ],
)
def test_threshold_is_the_papers_rule(information, expected):
    fused = fuse(pair(information), [Trust(threshold=0.1), Trust(threshold=0.3)], "threshold")
    assert fused.probabilities[0] == pytest.approx(expected)


def test_threshold_averages_those_that_pass_among_many():
    three = evidence(VIDEO, AUDIO, DEPTH, information=(0.1, 0.9, 0.1), novelty=(0, 0, 0))
    assert fuse(three, [Trust(threshold=0.2)] * 3, "threshold").weights.tolist() == [[0.5, 0, 0.5]]


def test_calibrated_pools_logarithms_by_weight():
    product = np.power(VIDEO, 0.9) * np.power(AUDIO, 0.3)
    fused = fuse(pair(), WEIGHTED)
    assert fused.probabilities[0] == pytest.approx(product / product.sum())
    assert fused.uncertainty[0] == pytest.approx(1 - fused.probabilities.max())


@pytest.mark.parametrize("rule", get_args(Rule))
def test_a_lone_modality_speaks_for_itself(rule):
    assert fuse(some(None, AUDIO), WEIGHTED, rule).probabilities[0] == pytest.approx(AUDIO)


@pytest.mark.parametrize("rule", get_args(Rule))
def test_no_evidence_is_wholly_uncertain(rule):
    fused = fuse(some(None, None), WEIGHTED, rule)
    assert fused.probabilities[0] == pytest.approx([1 / 3] * 3)
    assert (fused.uncertainty[0], fused.weights.sum()) == (1, 0)


def test_an_unfamiliar_sensor_fades_smoothly_and_is_then_left_out():
    weights = np.vstack(
        [fuse(pair(novelty=(z, 0)), WEIGHTED).weights for z in np.arange(0, 8, 0.1)]
    )
    steps = np.diff(weights[:, 0])
    assert steps.max() <= 0 and steps.min() > -0.06
    assert weights[[0, -1]] == pytest.approx(np.array([[0.9, 0.3], [0, 1]]))


@pytest.mark.parametrize("rule", get_args(Rule))
def test_confidence_about_the_unfamiliar_is_not_believed(rule):
    sure = [0.998, 0.001, 0.001]
    familiar, foreign = (
        fuse(evidence(sure, sure, information=(0, 0), novelty=(z, z)), WEIGHTED, rule)
        for z in (0, 60)
    )
    assert familiar.uncertainty[0] < 0.03 and foreign.uncertainty[0] > 0.99
    assert foreign.probabilities.argmax() == 0


def test_caution_applies_only_to_a_modality_on_its_own():
    cautious = [WEIGHTED[0], Trust(weight=0.3, caution=3)]
    assert fuse(pair(), cautious).uncertainty == fuse(pair(), WEIGHTED).uncertainty
    assert fuse(some(None, AUDIO), cautious).uncertainty[0] == pytest.approx(1.2 / (1.2 + 0.6))


def test_a_modality_cannot_veto_a_label_that_it_never_saw():
    heard = some([0.9, 0.05, 0.05], [1e-6, 0.5, 0.5])
    assert fuse(heard, [Trust(), Trust()]).probabilities.argmax() != 0
    assert fuse(heard, [Trust(), Trust(blind_to=(0,))]).probabilities.argmax() == 0
