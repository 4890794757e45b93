import numpy as np
import pytest
import scipy.special
from bayesian_torch.utils.util import mutual_information, predictive_entropy

from edgebayes.errors import InputError
from edgebayes.head import NativeEngine, Sampling, softmax, summarise
from head.reference import make_head, make_rows


def assert_summarises(summary, logits):
    passes = scipy.special.softmax(np.float64(logits), -1).swapaxes(0, 1)
    np.testing.assert_allclose(summary.probabilities, passes.mean(0), atol=1e-6)
    np.testing.assert_allclose(summary.entropy, predictive_entropy(passes), atol=1e-5)
    np.testing.assert_allclose(summary.mutual_information, mutual_information(passes), atol=1e-5)
    assert (summary.mutual_information >= 0).all()
    assert (summary.mutual_information <= summary.entropy).all()


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 30, 1e37])
@pytest.mark.parametrize("shape", [(1, 2), (40, 10), (41, 17), (130, 1000), (10_000, 3)])
def test_measures_match_bayesian_torch(shape, scale, level):
    logits = scale * np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    passes = softmax(logits)
    np.testing.assert_allclose(passes, scipy.special.softmax(np.float64(logits), -1), 2e-5, 1e-37)
    assert_summarises(summarise(passes), logits)


@pytest.mark.parametrize("samples", [1, 40, 131])
def test_the_engine_summarises_its_own_logits(samples, level):
    head = make_head((50, 70, 19))
    rows = make_rows(head, 3)
    engine = NativeEngine(head, Sampling(samples, temperature=2))
    summary = engine.summarise(rows)
    assert_summarises(summary, engine.logits(rows))

    probabilities, *scalars = engine.summarise_one(rows[1])
    expected, entropy, information = (column[1] for column in summary)
    np.testing.assert_array_equal(probabilities, expected)
    assert scalars == [expected.argmax(), expected.max(), entropy, information]
    assert list(map(type, scalars)) == [int, float, float, float]


def test_a_head_without_noise_has_no_mutual_information(level):
    head = make_head((50, 70, 19), noise=0)
    assert not NativeEngine(head, Sampling()).summarise(make_rows(head)).mutual_information.any()


def test_a_logit_of_minus_infinity_rules_its_class_out(level):
    np.testing.assert_array_equal(softmax(np.float32([0, -np.inf, 0])), [0.5, 0, 0.5])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_broken_logit_never_looks_like_an_answer(bad, level):
    for position in (0, 7, 20):
        logits = np.zeros((1, 2, 21), np.float32)
        logits[0, 1, position] = bad
        assert all(np.isnan(values).all() for values in summarise(softmax(logits)))


def test_refuses_wrong_shapes():
    with pytest.raises(InputError, match=r"\(N, samples, classes\), got shape \(4, 3\)"):
        summarise(np.ones((4, 3), np.float32))
    with pytest.raises(InputError, match="got shape"):
        softmax(np.ones((4, 0), np.float32))
