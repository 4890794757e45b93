"""The generator. Statistics are held to five standard errors, and p-values to 1e-5."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr

from edgebayes.errors import InputError
from edgebayes.head import capped_simd, draw_normal, draw_uniform, draw_weights


def assert_independent(first, second):
    """Of two arrays of uniform values, by a chi-squared test on a 32 x 32 grid."""
    cells = (first * 32).astype(int).clip(0, 31) * 32 + (second * 32).astype(int).clip(0, 31)
    assert 1e-5 < stats.chisquare(np.bincount(cells.ravel(), minlength=1024)).pvalue < 1 - 1e-5


def test_moments_and_shape(level):
    draws = np.float64(draw_normal(0, 0, 0, 1000, 2000)).ravel()
    power = np.ones_like(draws)
    for moment, variance in [(0, 1), (1, 2), (0, 15), (3, 96), (0, 945), (15, 10170)]:
        power *= draws
        assert abs(power.mean() - moment) < 5 * (variance / draws.size) ** 0.5
    assert stats.chisquare(np.histogram(ndtr(draws), 1000, (0, 1))[0]).pvalue > 1e-5


def test_tails():
    edges = np.array([3, 3.5, 4, 4.5, 5])
    seeds, shape = 100, (1000, 1000)
    batches = (draw_normal(seed, 0, 0, *shape) for seed in range(seeds))
    tails = np.concatenate([draws[np.abs(draws) > 3] for draws in batches])
    expected = seeds * np.prod(shape) * ndtr(-edges)
    for side in (tails, -tails):
        counts = (side[:, None] > edges).sum(0)
        assert (np.abs(counts - expected) < 5 * expected**0.5).all()


@pytest.mark.parametrize(
    "draw", [draw_uniform, lambda *key: ndtr(draw_normal(*key))], ids=["uniform", "normal"]
)
def test_independence(draw):
    draws = draw(0, 0, 0, 512, 4096)
    for lag in (1, 2, 3, 8, 16, 34, 256, 2048):
        runs = draws[:, : 4096 // (2 * lag) * 2 * lag].reshape(512, -1, 2, lag)
        assert_independent(runs[:, :, 0], runs[:, :, 1])
    assert_independent(draws[::2], draws[1::2])
    assert_independent(draws[::4], draws[2::4])
    for other in [(1, 0, 0), (0, 1, 0), (0, 0, 1), (2**32, 0, 0), (2**63, 0, 0)]:
        assert_independent(draws, draw(*other, 512, 4096))


def test_sums_along_either_axis_have_the_right_variance():
    draws = np.float64(draw_normal(3, 0, 0, 2000, 2000))
    for axis in (0, 1):
        assert stats.kstest(draws.sum(axis) / 2000**0.5, "norm").pvalue > 1e-5


def test_long_rows_have_a_flat_spectrum():
    row = draw_normal(0, 0, 0, 1, 2**21)[0]
    power = np.abs(np.fft.rfft(row)[1:-1]) ** 2 / row.size
    assert power.max() < np.log(power.size / 1e-5)


def test_a_draw_depends_only_on_its_position(level):
    with capped_simd("baseline"):
        normal, uniform = draw_normal(5, 1, 2, 70, 2100), draw_uniform(5, 1, 2, 70, 2100)
    for samples, width in [(1, 1), (3, 17), (69, 1025)]:
        corner = np.s_[:samples, :width]
        np.testing.assert_allclose(draw_normal(5, 1, 2, samples, width), normal[corner], atol=3e-6)
        np.testing.assert_array_equal(draw_uniform(5, 1, 2, samples, width), uniform[corner])
    assert 0 <= uniform.min() < uniform.max() < 1


def test_drawn_weights(level):
    mean, std = np.random.default_rng(0).random((2, 40, 7, 3, 3), np.float32)
    noise = draw_normal(1, 2, 3, 5, mean.size).reshape(5, *mean.shape)
    np.testing.assert_allclose(draw_weights(1, 2, 3, 5, mean, std), mean + std * noise, atol=1e-6)
    with pytest.raises(InputError, match="shape"):
        draw_weights(1, 2, 3, 5, mean, std.T)


@pytest.mark.parametrize(
    "arguments", [(-1, 0, 0, 1, 1), (0, 0, -1, 1, 1), (0, 0, 0, 0, 1), (0, 0, 0, 10_000, 10**9)]
)
def test_refuses_requests_out_of_range(arguments):
    with pytest.raises(InputError, match="must be an integer from"):
        draw_normal(*arguments)
