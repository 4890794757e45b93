"""The kernels against the definition of the model."""

import itertools

import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM, GaussianHMM
from scipy.stats import multivariate_normal

from edgebayes.sequence import _kernels
from edgebayes.sequence.batch import Batch
from edgebayes.sequence.parameters import Bank, Chain, Parameters, forward_backward


def random_models(random, lags, states, mixtures, features, full, models=1):
    def rows(*shape):
        return random.dirichlet(np.ones(shape[-1]), (models, *shape[:-1]))

    chain = Chain(
        rows(states), rows(lags, states, states), rows(lags, lags), rows(states, mixtures)
    )
    mean = random.normal(size=(models, states, mixtures, features))
    if not full:
        return Parameters.of(chain, mean, random.uniform(0.5, 2, mean.shape))
    factor = random.normal(size=(*mean.shape, features)) / features**0.5
    return Parameters.of(chain, mean, factor @ factor.mT + np.eye(features) / 2)


def covariances(parameters):
    precision = parameters.precision
    if parameters.full:
        return np.linalg.inv(precision)
    return np.eye(precision.shape[-1]) / precision[..., None]


def weighted_densities(parameters, frames):
    """(frames, states, mixtures) for the first model."""
    result = np.tile(parameters.chain.weights[0], (len(frames), 1, 1))
    covariance = covariances(parameters)[0]
    for time, state, mixture in np.ndindex(result.shape):
        seen = ~np.isnan(frames[time])
        if seen.any():
            result[time, state, mixture] *= multivariate_normal.pdf(
                frames[time, seen],
                parameters.mean[0, state, mixture, seen],
                covariance[state, mixture][np.ix_(seen, seen)],
            )
    return result


def enumerate_paths(parameters, frames):
    """The likelihood, the posteriors of states and lags, and the chain's expected counts."""
    initial, transitions, lag_transitions, _ = (part[0] for part in parameters.chain)
    lags, states, _ = transitions.shape
    length = len(frames)
    densities = weighted_densities(parameters, frames).sum(2)
    sums = [np.zeros(shape) for shape in ((length, states), (length, lags))]
    sums += [np.zeros_like(part) for part in (initial, transitions, lag_transitions)]
    likelihood = 0
    for z in itertools.product(*(range(min(lags, max(time, 1))) for time in range(length))):
        for x in itertools.product(range(states), repeat=length):
            moves = [(z[t], x[t - z[t] - 1], x[t]) for t in range(1, length)]
            switches = [(z[t - 1], z[t]) for t in range(2, length)]
            weight = initial[x[0]] * densities[range(length), x].prod()
            weight *= np.prod([transitions[move] for move in moves])
            weight *= np.prod([lag_transitions[switch] for switch in switches])
            likelihood += weight
            events = enumerate(x), enumerate(z), [x[0]], moves, switches
            for total, places in zip(sums, events, strict=True):
                for place in places:
                    total[place] += weight
    return likelihood, [total / likelihood for total in sums]


def score(parameters, frames):
    return Bank([parameters]).score(Batch.join([frames.astype(np.float32)]))[0]


def with_gaps(random, frames):
    frames = np.where(random.random(frames.shape) < 0.35, np.nan, frames)
    frames[2:3] = np.nan
    return frames


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def every_level(request):
    before = _kernels.simd_level()
    _kernels.cap_simd_level(request.param)
    yield
    _kernels.cap_simd_level(before)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("lags", "states", "length"), [(1, 3, 5), (2, 3, 5), (3, 2, 6), (3, 3, 1), (2, 5, 3), (4, 1, 6)]
)
def test_inference_equals_enumeration_of_all_paths(lags, states, length, gaps, full):
    random = np.random.default_rng(lags)
    parameters = random_models(random, lags, states, 2, 4, full)
    frames = random.normal(size=(length, 4))
    frames = with_gaps(random, frames) if gaps else frames
    likelihood, expected = enumerate_paths(parameters, frames)

    posteriors = []
    statistics = forward_backward(parameters, [Batch.join([frames])], posteriors)
    assert statistics.log_likelihood[0] == pytest.approx(np.log(likelihood), rel=1e-12)
    assert score(parameters, frames)[0] == pytest.approx(np.log(likelihood), rel=1e-5)
    found = [*posteriors[0], *(counts[0] for counts in statistics.counts[:3])]
    for ours, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-12)


@pytest.mark.parametrize("full", [False, True])
def test_statistics_are_expectations_over_the_missing_values(full, every_level):
    random = np.random.default_rng(0)
    parameters = random_models(random, 2, 3, 2, 5, full)
    frames = with_gaps(random, random.normal(size=(11, 5)))
    posteriors = []
    statistics = forward_backward(parameters, [Batch.join([frames])], posteriors)

    weights = weighted_densities(parameters, frames)
    weights *= (posteriors[0][0] / weights.sum(2))[..., None]
    observed, first, second = (np.zeros_like(part[0]) for part in statistics[2:])
    for (time, *at), weight in np.ndenumerate(weights):
        at, seen = tuple(at), ~np.isnan(frames[time])
        if not full:
            x = np.nan_to_num(frames[time])
            count, square = seen, x**2
        elif seen.any():
            mean, covariance = parameters.mean[0][at], covariances(parameters)[0][at]
            gain = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
            x = mean + gain @ (frames[time] - mean)[seen]
            count, square = 1, np.outer(x, x) + covariance - gain @ covariance[seen]
        else:
            continue
        observed[at] += weight * count
        first[at] += weight * x
        second[at] += weight * square
    np.testing.assert_allclose(statistics.counts.weights[0], weights.sum(0), atol=1e-10)
    for ours, exact in zip(statistics[2:], (observed, first, second), strict=True):
        np.testing.assert_allclose(ours[0], exact, atol=1e-10)


@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("mixtures", [1, 3])
def test_one_lag_agrees_with_hmmlearn(covariance, mixtures, every_level):
    random = np.random.default_rng(1)
    parameters = random_models(random, 1, 11, mixtures, 5, covariance == "full")
    frames = random.normal(size=(600, 5))
    spread = covariances(parameters)[0] if covariance == "full" else 1 / parameters.precision[0]
    if mixtures == 1:
        peer = GaussianHMM(11, covariance)
        peer.means_, peer.covars_ = parameters.mean[0, :, 0], spread[:, 0]
    else:
        peer = GMMHMM(11, mixtures, covariance_type=covariance)
        peer.means_, peer.covars_ = parameters.mean[0], spread
        peer.weights_ = parameters.chain.weights[0]
    peer.startprob_, peer.transmat_ = (
        parameters.chain.initial[0],
        parameters.chain.transitions[0, 0],
    )
    log_likelihood, state_posteriors = peer.score_samples(frames)

    posteriors = []
    statistics = forward_backward(parameters, [Batch.join([frames])], posteriors)
    assert statistics.log_likelihood[0] == pytest.approx(log_likelihood, rel=1e-12)
    assert score(parameters, frames)[0] == pytest.approx(log_likelihood, rel=1e-6)
    np.testing.assert_allclose(posteriors[0][0], state_posteriors, atol=1e-9)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("lags", "states", "models"), [(1, 17, 19), (2, 9, 9), (3, 5, 7)])
def test_the_two_recursions_agree_on_many_models_of_odd_sizes(
    lags, states, models, full, every_level
):
    random = np.random.default_rng(2)
    parameters = random_models(random, lags, states, 2, 7, full, models)
    sequences = [with_gaps(random, random.normal(size=(n, 7))) for n in (0, 1, 9, 256, 257)]
    batch = Batch.join(sequences)
    statistics = forward_backward(parameters, [batch] * models)
    scores = Bank([parameters]).score(batch.with_frames(batch.frames.astype(np.float32)))
    np.testing.assert_allclose(scores.sum(0), statistics.log_likelihood, rtol=1e-6)
    np.testing.assert_allclose(statistics.counts.transitions.sum((1, 2, 3)), 8 + 255 + 256)
    assert not scores[0].any()


@pytest.mark.parametrize("lags", [1, 2, 3])
def test_100_000_frames_do_not_underflow(lags):
    random = np.random.default_rng(3)
    parameters = random_models(random, lags, 3, 1, 2, False)
    frames = random.normal(size=(100_000, 2))
    frames[50_000] = 50
    posteriors = []
    statistics = forward_backward(parameters, [Batch.join([frames])], posteriors)
    assert -1e6 < statistics.log_likelihood[0] < -1e5
    assert score(parameters, frames)[0] == pytest.approx(statistics.log_likelihood[0], rel=1e-6)
    for posterior in posteriors[0]:
        np.testing.assert_allclose(posterior.sum(1), 1, rtol=1e-9)


def test_the_extension_checks_sizes_itself():
    parameters = random_models(np.random.default_rng(0), 2, 3, 1, 2, False)
    bank, frames = Bank([parameters]), np.zeros((4, 2), np.float32)
    with pytest.raises(ValueError, match="frames has the wrong shape"):
        bank.score(Batch.join([frames[:, :1].copy()]))
    with pytest.raises(ValueError, match="offsets must rise within the frames"):
        bank.score(Batch(frames, np.array([0, 5])))
    with pytest.raises(ValueError, match="message has the wrong shape"):
        bank.advance(frames, 0, bank.message()[:, 1:].copy(), np.zeros(1))
    with pytest.raises(ValueError, match="too many lags"):
        _kernels.Shape(8, 100, 1, 1, False)
