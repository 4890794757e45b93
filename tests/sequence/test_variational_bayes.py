import numpy as np
import pytest
from scipy import stats

from edgebayes.sequence import SequenceClassifier
from edgebayes.sequence.batch import Batch
from edgebayes.sequence.conjugate import Conjugate
from edgebayes.sequence.parameters import Chain
from edgebayes.sequence.training import Recipe, _initialise, train
from sequence_samples import gestures, with_gaps


@pytest.mark.parametrize("lags", [1, 2, 3])
@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_the_elbo_never_falls(lags, covariance, missing):
    sequences, labels = gestures(3, noise=0.4)
    model = SequenceClassifier(lags, 4, 3, covariance, iterations=25, tolerance=0, folds=1)
    elbo = model.fit(with_gaps(sequences, missing), labels).elbo_
    assert len(elbo) == 25
    assert np.diff(elbo).min() > 0


@pytest.mark.parametrize("full", [False, True])
def test_with_nothing_hidden_the_elbo_is_the_evidence(full):
    """One state and one Gaussian: the evidence is a product of Student's t predictions."""
    frames = np.random.default_rng(0).normal(1, 2, (12, 3))
    batches, recipe = [Batch.join([frames])], Recipe(1, 1, 1, full, 1.0, 1, 0.0)
    prior, _ = _initialise(batches, recipe, np.random.default_rng(0))
    evidence = 0
    for block in [slice(0, 3)] if full else [slice(i, i + 1) for i in range(3)]:
        scatter = (prior.scatter[0, 0, 0] if full else np.diag(prior.scatter.ravel()))[block, block]
        mean, count, degrees = np.zeros(len(scatter)), prior.mean_count.item(), prior.degrees.item()
        for x in frames[:, block]:
            freedom = degrees - len(x) + 1
            shape = scatter * (count + 1) / (count * freedom)
            evidence += stats.multivariate_t.logpdf(x, mean, shape, freedom)
            scatter = scatter + np.outer(x - mean, x - mean) * count / (count + 1)
            mean, count, degrees = (count * mean + x) / (count + 1), count + 1, degrees + 1
    assert train(batches, recipe, np.random.default_rng(0)).elbo[0] == pytest.approx(evidence)


@pytest.mark.parametrize("full", [False, True])
def test_draws_have_the_expectations_of_the_posterior(full):
    draws = 20_000
    scatter = np.array([[2.0, 0.8], [0.8, 1.0]]) if full else np.array([2.0, 1.0])
    counts = np.ones((draws, 1, 1, 1 if full else 2))
    weights = np.tile([1.0, 3.0], (draws, 1))
    posterior = Conjugate(
        Chain(weights, weights, weights, weights),
        np.tile([1.0, -2.0], (draws, 1, 1, 1)),
        4 * counts,
        9 * counts,
        np.tile(scatter, (draws, 1, 1) + (1,) * scatter.ndim),
    )
    drawn, expected = posterior.draw(np.random.default_rng(0)), posterior.expected()
    np.testing.assert_allclose(drawn.precision.mean(0), expected.precision[0], rtol=0.02)
    logarithms = np.log(drawn.chain.initial).mean(0)
    np.testing.assert_allclose(logarithms, np.log(expected.chain.initial[0]), rtol=0.03)
    means = drawn.mean[:, 0, 0]
    spread = scatter / (4 * (9 - 3)) if full else np.diag(scatter) / (4 * (9 - 2))
    np.testing.assert_allclose(means.mean(0), [1, -2], atol=0.01)
    np.testing.assert_allclose(np.cov(means.T), spread, atol=0.003)


def draw_from_model(random, lag_transitions, frames):
    """Three states. Lag k moves the state that it looks back at on by k, nineteen times in 20."""
    lags, states = [0, 0], list(random.integers(3, size=2))
    for time in range(2, frames):
        chances = np.array(lag_transitions[lags[-1]][:time]) + 1e-9
        lags.append(random.choice(len(chances), p=chances / chances.sum()))
        source = states[time - lags[-1] - 1]
        states.append((source + 1) % 3 if random.random() < 0.95 else random.integers(3))
    means = np.array([[0, 2], [2, -1], [-2, -1]])
    return means[states] + random.normal(0, 0.5, (frames, 2)), np.array(lags)


def test_it_recovers_the_lags_of_data_drawn_from_the_model():
    random = np.random.default_rng(0)
    chains = {
        "one": [[1, 0, 0]] * 3,
        "two": [[0, 1, 0]] * 3,
        "three": [[0, 0, 1]] * 3,
        "switching": [[0.96, 0, 0.04], [1, 0, 0], [0.04, 0, 0.96]],
    }
    drawn = {
        name: [draw_from_model(random, it, 100) for _ in range(12)] for name, it in chains.items()
    }
    sequences = [frames for examples in drawn.values() for frames, _ in examples]
    model = SequenceClassifier(3, 3, 1, motion=(), iterations=40, tolerance=0, folds=1)
    model.fit(sequences, np.repeat(list(chains), 12))

    shares = dict(zip(model.classes_, model.lag_shares_, strict=True))
    assert shares["two"][1] > 0.9
    assert shares["three"][2] > 0.9
    frames, lags = draw_from_model(random, chains["switching"], 2000)
    found = model.posteriors(frames, "switching")[1].argmax(1)
    assert np.mean((found == 2) == (lags == 2)) > 0.85


def test_a_second_lag_tells_apart_what_one_lag_cannot():
    random = np.random.default_rng(0)

    def sequence(step):
        states = list(random.integers(3, size=2))
        for _ in range(98):
            states.append((states[-2] + step) % 3 if random.random() < 0.6 else random.integers(3))
        return np.eye(3)[states] + random.normal(0, 0.2, (100, 3))

    steps = np.tile([1, 2], 40)
    sequences = [sequence(step) for step in steps]

    def accuracy(**options):
        model = SequenceClassifier(folds=1, **options).fit(sequences[:30], steps[:30])
        return model.score(sequences[30:], steps[30:])

    assert accuracy() > 0.95
    assert accuracy(lags=2, states=3, motion=()) > 0.95
    assert accuracy(lags=1, states=3, motion=()) < 0.7
