"""What holds for any evidence, under every rule."""

from dataclasses import replace
from typing import get_args

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edgebayes.bundle import Rule, Trust
from edgebayes.fusion import Evidence, fuse
from edgebayes.fusion.evidence import entropy_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
rules = st.sampled_from(get_args(Rule))
WINDOWS = 8


@st.composite
def scenes(draw):
    """Evidence from flat to one-hot, and each modality's trust."""
    modalities, classes = draw(st.integers(1, 4)), draw(st.integers(2, 6))
    trust = st.builds(
        Trust,
        weight=st.floats(0.01, 3),
        caution=st.floats(0.1, 10),
        threshold=st.none() | st.floats(0, 1),
        blind_to=st.sampled_from([(), (0,)]),
    )
    trusts = draw(st.lists(trust, min_size=modalities, max_size=modalities))
    random, shape = np.random.default_rng(draw(st.integers(0, 999))), (WINDOWS, modalities)
    flatness = draw(st.sampled_from([0.01, 1, 100]))
    probabilities = random.dirichlet(np.full(classes, flatness), shape)
    entropy = entropy_of(probabilities)
    information = (entropy + 1e-9) * random.random(shape)
    novelty = random.choice([-np.inf, 0, 2, 4, 1e6], shape) + random.random(shape)
    return Evidence(
        random.random(shape) < 0.7, probabilities, entropy, information, novelty
    ), trusts


def assert_same(fused, other, rows=slice(None)):
    for name in ("probabilities", "uncertainty", "mutual_information"):
        np.testing.assert_allclose(getattr(fused, name)[rows], getattr(other, name), atol=1e-9)


@seeded
@given(scenes(), rules)
def test_the_answer_is_a_distribution_from_those_present(scene, rule):
    evidence, trusts = scene
    fused, heard = fuse(evidence, trusts, rule), evidence.present.any(axis=1)
    assert fused.probabilities.min() >= 0 and np.allclose(fused.probabilities.sum(axis=1), 1)
    assert np.all((fused.mutual_information >= 0) & (fused.mutual_information <= fused.entropy))
    assert np.all((fused.uncertainty >= 0) & (fused.uncertainty <= 1))
    assert not fused.weights[~evidence.present].any()
    assert np.array_equal(fused.weights.any(axis=1), heard)
    assert np.all(fused.uncertainty[~heard] == 1)


@seeded
@given(scenes(), rules)
def test_neither_the_order_of_modalities_nor_other_windows_matter(scene, rule):
    evidence, trusts = scene
    fused = fuse(evidence, trusts, rule)
    backwards = Evidence(*(values[:, ::-1] for values in vars(evidence).values()))
    assert_same(fused, fuse(backwards, trusts[::-1], rule))
    assert_same(fused, fuse(evidence[np.array([3])], trusts, rule), [3])


@seeded
@given(scenes(), rules)
def test_an_absent_modality_is_as_good_as_none(scene, rule):
    evidence, trusts = scene
    more = Evidence(*(np.concatenate([it, it[:, :1]], 1) for it in vars(evidence).values()))
    more.present[:, -1] = False
    assert_same(fuse(evidence, trusts, rule), fuse(more, [*trusts, Trust(weight=2)], rule))


@seeded
@given(scenes(), rules, st.floats(0, 5))
def test_a_lone_modality_keeps_its_belief_and_novelty_only_adds_doubt(scene, rule, step):
    alone, trusts = scene[0].only(0), scene[1]
    fused, heard = fuse(alone, trusts, rule), alone.present[:, 0]
    np.testing.assert_allclose(fused.probabilities[heard], alone.probabilities[heard, 0], atol=1e-9)
    stranger = fuse(replace(alone, novelty=alone.novelty + step), trusts, rule)
    assert np.all(stranger.uncertainty >= fused.uncertainty - 1e-12)
