import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from edgebayes.evaluation import metrics
from edgebayes.evaluation.intervals import Bootstrap, Estimate


@pytest.mark.parametrize("classes", [2, 7, 300])
@pytest.mark.parametrize("decimals", [1, 8], ids=["ties", "no ties"])
def test_micro_averaged_areas_match_scikit_learn_under_weights(classes, decimals, monkeypatch):
    monkeypatch.setattr(metrics, "_SCORES_AT_ONCE", 500)
    random = np.random.default_rng(classes)
    probabilities = random.dirichlet(np.full(classes, 3 / classes), 80).round(decimals)
    truth = np.where(random.random(80) < 0.6, probabilities.argmax(1), np.arange(80) % classes)
    weights = random.exponential(size=(3, 80))

    curves = metrics.Ranking.micro_averaged(probabilities, truth).curves(weights, weights)

    flat = np.eye(classes)[truth].ravel(), probabilities.ravel()
    for row, precision, roc in zip(
        weights.repeat(classes, axis=1), curves.average_precision(), curves.roc_area(), strict=True
    ):
        assert precision == pytest.approx(
            reference.average_precision_score(*flat, sample_weight=row)
        )
        assert roc == pytest.approx(reference.roc_auc_score(*flat, sample_weight=row))


@pytest.mark.parametrize("count", [20, 63])
def test_false_positives_at_95_percent_match_scikit_learn(count):
    random = np.random.default_rng(0)
    known, unknown = random.normal(1, 1, count).round(1), random.normal(0, 1, 50).round(1)
    curves = metrics.Ranking(known, unknown[:, None]).curves(np.ones((1, count)), np.ones((1, 50)))
    is_known = np.arange(count + 50) < count
    false, true, _ = reference.roc_curve(is_known, [*known, *unknown], drop_intermediate=False)
    assert curves.false_positives_at(0.95) == pytest.approx(false[np.argmax(true >= 0.95)])


def test_calibration_error_weighs_each_bin_by_its_clips():
    confidence = np.array([1.0, 0.95, 0.55, 0.6, 0.5])
    correct = np.array([True, False, True, True, False])
    expected = (2 * (0.975 - 0.5) + 2 * (1 - 0.575) + 0.5) / 5
    assert metrics.calibration_error(confidence, correct, np.ones((1, 5))) == pytest.approx(
        expected
    )


def test_the_calibration_error_of_chance_shrinks_with_the_sample():
    few, many = (metrics.calibration_error_by_chance(np.full(n, 0.8)) for n in (100, 10_000))
    assert few == pytest.approx(1.96 * 0.04, rel=0.2)
    assert many == pytest.approx(1.96 * 0.004, rel=0.2)


def test_risk_does_not_favour_either_of_two_tied_clips():
    uncertainty, correct = np.array([0.5, 0.1, 0.5, 0.9]), np.array([True, True, False, False])
    coverage, risk = metrics.risk_against_coverage(uncertainty, correct, np.ones((1, 4)))
    assert coverage[0] == pytest.approx([0.25, 0.75, 1])
    assert risk[0] == pytest.approx([0, 1 / 3, 0.5])
    area = metrics.area_under_risk(uncertainty, correct, np.ones((1, 4)))
    assert area == pytest.approx(0.5 / 3 + 0.25 * 0.5)


@pytest.mark.parametrize(("hits", "clips"), [(0, 12), (12, 12), (7, 30), (230, 250)])
def test_the_interval_of_a_share_is_clopper_pearsons(hits, clips):
    share = Bootstrap(range(clips)).share(np.arange(clips) < hits)
    exact = stats.binomtest(hits, clips).proportion_ci()
    assert (share.low, share.high) == pytest.approx(exact, abs=0.02)


def test_copies_within_a_group_add_no_evidence():
    hits = np.arange(20) < 15
    single, copied = Bootstrap(range(20)), Bootstrap(np.arange(20).repeat(10).tolist())
    for figure in (Bootstrap.share, Bootstrap.mean):
        assert vars(figure(copied, hits.repeat(10))) == pytest.approx(vars(figure(single, hits)))


def test_a_statistic_gets_the_same_resamples_in_any_number_of_parts():
    values = np.random.default_rng(0).normal(size=3000)
    bootstrap = Bootstrap(range(3000))
    (mean,) = bootstrap.estimates(lambda weights: (weights @ values / weights.sum(axis=1))[None])
    assert vars(mean) == pytest.approx(vars(bootstrap.mean(values)))
    assert mean.high - mean.low == pytest.approx(2 * 1.96 / np.sqrt(3000), rel=0.15)


def test_one_lucky_clip_is_not_a_proven_gain():
    gain = Bootstrap(range(100)).difference(np.arange(100) < 91, np.arange(100) < 90)
    assert gain.low < 0 < gain.value == pytest.approx(0.01)


def test_no_interval_is_claimed_without_grounds():
    assert Bootstrap([0, 0, 1, 1]).mean(np.arange(4)) == Estimate(1.5)
    assert Bootstrap(range(50)).mean(np.ones(50)) == Estimate(1.0)
    assert Bootstrap(range(5)).share_among(np.ones(5, bool), np.zeros(5, bool)) is None
