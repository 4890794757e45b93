"""Winners, convolutions, pools and pruned layers, in both engines."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from scipy.special import softmax
from scipy.stats import chisquare, entropy

from edgebayes.bundle import (
    MaxPool,
    Winners,
)
from edgebayes.errors import BundleError, InputError
from edgebayes.head import NativeEngine, Sampling
from edgebayes.head.graph_engine import GraphEngine
from head.reference import exact_passes, make_head, make_rows, tolerance_used
from head.zoo import HEADS, chain, convolution


def check(engine, rows):
    """Every pass must match, but for the few in which a draw all but ties."""
    exact, margins = exact_passes(engine.head, rows, engine.sampling)
    clear = margins > 2e-6
    assert clear.mean() > 0.9
    np.testing.assert_allclose(engine.logits(rows)[clear], exact[clear], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", ["local", "weights"])
@pytest.mark.parametrize("name", HEADS)
def test_the_native_engine_matches_float64(name, method, level):
    for samples in (1, 7, 40, 101 if method == "local" else 19):
        sampling = Sampling(samples, seed=3, stream=1, method=method, temperature=2)
        check(NativeEngine(HEADS[name], sampling), make_rows(HEADS[name], 2))


@pytest.mark.parametrize("name", HEADS)
def test_the_graph_engine_matches_float64(name):
    check(GraphEngine(HEADS[name], Sampling(21, seed=3, stream=1)), make_rows(HEADS[name], 3))


@pytest.mark.parametrize("name", ["pruned fours", "nothing left", "LeNet"])
def test_the_graph_engine_draws_the_weights_of_a_single_pass(name):
    check(GraphEngine(HEADS[name], Sampling(1, method="weights")), make_rows(HEADS[name], 3))


@pytest.mark.parametrize("samples", [1, 21, 130])
@pytest.mark.parametrize("name", ["pruned pairs", "pruned fours", "threes", "odd windows"])
def test_a_summary_is_that_of_the_logits(name, samples, level):
    engine = NativeEngine(HEADS[name], Sampling(samples, temperature=0.5))
    rows = make_rows(engine.head, 3) * np.float32([[1], [0], [300]])
    passes = softmax(np.float64(engine.logits(rows)), axis=2)
    mean = passes.mean(axis=1)
    total, each = entropy(mean, axis=1), entropy(passes, axis=2).mean(axis=1)
    for result, expected in zip(engine.summarise(rows), (mean, total, total - each), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_the_reference_matches_torch():
    first = convolution((5, 3, 4, 2), 11, 9, (2, 1), (3, 0), noise=0)
    head = chain(297, first, MaxPool(5, 7, 8, (3, 2), (2, 1), (1, 1)))
    rows = make_rows(head)
    arrays = map(torch.from_numpy, (rows.reshape(2, 3, 11, 9), first.weight_mean, first.bias_mean))
    maps = torch.max_pool2d(torch.conv2d(*arrays, (2, 1), (3, 0)), (3, 2), (2, 1), (1, 1))
    logits, _ = exact_passes(head, rows, Sampling(1))
    np.testing.assert_allclose(logits[:, 0], maps.flatten(1), atol=1e-5)


@pytest.mark.parametrize("name", HEADS)
def test_a_row_gets_one_answer_in_any_batch_on_any_threads(name, level):
    rows = make_rows(HEADS[name], 37)
    alone, shared = (NativeEngine(HEADS[name], Sampling(50, threads=it)) for it in (1, 3))
    expected = np.concatenate([alone.logits(row[None]) for row in rows])
    np.testing.assert_array_equal(alone.logits(rows), expected)
    np.testing.assert_array_equal(shared.logits(rows[::-1]), expected[::-1])


def test_threads_share_the_convolution_of_one_row(level):
    head = chain(4096, convolution((14, 16, 3, 3), 16, 16), Winners(2, 196), MaxPool(14, 14, 14))
    alone, shared = (NativeEngine(head, Sampling(threads=it)) for it in (1, 3))
    rows = make_rows(head, 1)
    np.testing.assert_array_equal(shared.logits(rows), alone.logits(rows))


@pytest.mark.parametrize("name", ["pairs", "pruned fours", "LeNet"])
def test_draws_made_in_the_call_equal_those_that_a_seed_keeps(name, level, monkeypatch):
    kept, fresh = (NativeEngine(HEADS[name], Sampling(101, seed=it)) for it in (5, None))
    rows = make_rows(HEADS[name], 3)
    assert not np.array_equal(fresh.logits(rows), fresh.logits(rows))
    monkeypatch.setattr(fresh, "_next_key", kept._next_key)
    np.testing.assert_array_equal(fresh.logits(rows), kept.logits(rows))


def test_a_new_thread_has_room_for_layers_wider_than_the_first(level):
    head = make_head((20, 20, 3000, 64, 5))
    engine, rows = NativeEngine(head, Sampling(threads=1)), make_rows(head, 1)
    with ThreadPoolExecutor(1) as pool:  # whose workspace no larger head has grown
        logits = pool.submit(engine.logits, rows).result()
    assert tolerance_used(logits, exact_passes(head, rows, Sampling())[0]) < 1


@pytest.mark.parametrize("units", [2, 3, 4, 16])
def test_units_win_as_often_as_their_softmax_says(units, level):
    order = np.random.default_rng(0).permutation(3 * units)
    values = np.float32(np.linspace(-2, 1.7, 3 * units)[order])
    head = chain(3 * units, Winners(units, 3))
    kept = NativeEngine(head, Sampling(10_000)).logits(values[None]).reshape(-1, units, 3) != 0
    assert (kept.sum(axis=1) == 1).all()
    expected = 10_000 * softmax(np.float64(values).reshape(units, 3), axis=0)
    assert chisquare(kept.sum(axis=0), expected).pvalue.min() > 1e-4


@pytest.mark.parametrize("engine", [NativeEngine, GraphEngine])
@pytest.mark.parametrize("units", [2, 4])
def test_a_clear_leader_always_wins(engine, units):
    rows = np.float32(np.where(np.eye(units), 1e30, -1e30))
    logits = engine(chain(units, Winners(units)), Sampling(200)).logits(rows)
    assert (logits == np.maximum(rows, 0)[:, None]).all()


def test_only_layers_after_the_last_winners_use_16_bits(level):
    front, back = make_head((200, 256, 512)), make_head((512, 384, 256, 40))
    rows = make_rows(front, 4)
    check(NativeEngine(chain(200, *front.layers, Winners(2)), Sampling()), rows)
    head = chain(200, *front.layers, Winners(2), *back.layers)
    exact, _ = exact_passes(head, rows, Sampling())
    used = tolerance_used(NativeEngine(head, Sampling()).logits(rows), exact)
    assert used < 0.005 if level == "baseline" else 0.005 < used < 1


@pytest.mark.parametrize("name", ["pruned pairs", "pruned fours", "pruned ReLU", "LeNet"])
def test_refuses_features_that_overflow(name, level):
    rows = make_rows(HEADS[name], 3)
    rows[1] = np.copysign(3e38, rows[1])
    with pytest.raises(InputError, match="row 1 are so large"):
        NativeEngine(HEADS[name], Sampling()).logits(rows)


KERNEL = convolution((2, 1, 3, 3), 6, 6)
BLUR = MaxPool(1, 2000, 2000, (3, 3), (1, 1), (1, 1))
REFUSED = {
    "2 to 16 units, got 1": lambda: Winners(1),
    "2 to 16 units, got 17": lambda: Winners(17),
    "at least one position": lambda: Winners(2, 0),
    "multiple of 6 values but is given 8": lambda: chain(8, Winners(2, 3)),
    "winners take up to": lambda: chain(2**23, Winners(2)),
    "takes 36 values but is given 35": lambda: chain(35, KERNEL),
    "weight_mean must have shape": lambda: replace(KERNEL, weight_mean=KERNEL.weight_mean[0]),
    "weight_std holds a negative": lambda: replace(KERNEL, weight_std=-KERNEL.weight_std),
    "does not fit its padded maps": lambda: replace(KERNEL, height=2),
    "strides must lie in": lambda: replace(KERNEL, stride=(0, 1)),
    "stride must be a pair": lambda: replace(KERNEL, stride=2),
    "padding cannot be negative": lambda: replace(KERNEL, padding=(-1, 0)),
    "convolution's maps hold": lambda: replace(KERNEL, padding=(10**9, 10**9)),
    "up to 256 long and wide": lambda: convolution((1, 1, 1, 257), 1, 300),
    "patches hold": lambda: convolution((1, 1, 9, 9), 2000, 2000),
    "positive shape": lambda: MaxPool(0, 4, 4),
    "at most half its size": lambda: MaxPool(1, 4, 4, padding=(2, 0)),
    "pool's maps hold": lambda: MaxPool(10**6, 10**6, 10**6),
    "operations a pass": lambda: chain(4 * 10**6, MaxPool(1, 2000, 2000, (99, 99), (1, 1))),
    "values a pass": lambda: chain(4 * 10**6, *[BLUR] * 17),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refuses_bad_records(message):
    with pytest.raises(BundleError, match=message):
        REFUSED[message]()


def test_refuses_passes_that_need_too_much_memory():
    with pytest.raises(InputError, match="this head draws 10485760"):
        NativeEngine(chain(2**22, *[Winners(2)] * 5), Sampling(1))
    with pytest.raises(InputError, match="40 x 4,000,000"):
        NativeEngine(chain(4 * 10**6, BLUR), Sampling())
