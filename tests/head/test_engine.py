"""Repeatability, threads, memory and bad input."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from edgebayes.bundle import Activation, Dropout, LayerHead
from edgebayes.errors import InputError
from edgebayes.head import MAX_SAMPLES, NativeEngine, Sampling
from head.reference import RELU, make_head, make_rows

# All large enough for a single row to be shared among threads.
THREADED = {
    "16-bit": ({}, "local"),
    "uneven": ({"unevenness": 0.4}, "local"),
    "float32": ({"between": [Activation("tanh")]}, "local"),
    "dropout": ({"noise": 0, "between": [RELU, Dropout(0.2)]}, "local"),
    "drawn weights": ({}, "weights"),
}


@pytest.fixture(scope="module")
def head():
    return make_head((100, 90, 40, 5))


def run_python(script, **environment):
    preamble = "from edgebayes.head import *\nfrom head.reference import *\n"
    return subprocess.run(
        [sys.executable, "-c", preamble + textwrap.dedent(script)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize("case", THREADED)
def test_a_row_gets_one_answer_in_any_batch_on_any_threads(case, level):
    options, method = THREADED[case]
    head = make_head((1500, 700, 400, 20), **options)
    rows, samples = make_rows(head, 3), 5 if method == "weights" else 71
    expected = NativeEngine(head, Sampling(samples, method=method, threads=1)).logits(rows)
    for threads in (2, 5):
        engine = NativeEngine(head, Sampling(samples, method=method, threads=threads))
        np.testing.assert_array_equal(engine.logits(rows[::-1]), expected[::-1])
        np.testing.assert_array_equal(engine.logits(rows[1:2]), expected[1:2])


@pytest.mark.parametrize("samples", [7, 130])
@pytest.mark.parametrize(
    "options",
    [{}, {"unevenness": 0.7}, {"noise": 0.003}, {"noise": 0, "between": [RELU, Dropout(0.2)]}],
)
@pytest.mark.parametrize("projected", [False, True])
def test_rows_that_need_different_precision_share_a_batch(projected, options, samples, level):
    front = make_head((300, 300), noise=0).layers if projected else ()
    head = LayerHead(300, (*front, *make_head((300, 200, 70, 11), **options).layers))
    engine = NativeEngine(head, Sampling(samples, threads=1))
    sizes = np.random.default_rng(0).choice(np.float32([1, 1, 0, 1e-9, 1e9]), (75, 1))
    rows = make_rows(head, 75) * sizes
    rows[::7, 5] *= 1e4
    for call in (lambda it: [engine.logits(it)], engine.summarise):
        alone = zip(*(call(row[None]) for row in rows), strict=True)
        for together, parts in zip(call(rows), alone, strict=True):
            np.testing.assert_array_equal(together, np.concatenate(parts))


def test_engines_may_be_called_from_many_threads(head):
    engines = [NativeEngine(it, Sampling(threads=3)) for it in (head, make_head((1200, 900, 300)))]
    jobs = [(it, make_rows(it.head, 1 + seed % 3, seed)) for seed in range(60) for it in engines]
    expected = [engine.logits(rows) for engine, rows in jobs]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda job: job[0].logits(job[1]), jobs)
    assert all(map(np.array_equal, results, expected))


def test_seeds_and_streams_give_different_noise(head):
    rows = make_rows(head, 1)
    fresh = NativeEngine(head, Sampling(seed=None))
    settings = [Sampling(), Sampling(seed=1), Sampling(stream=1), Sampling(seed=2**64 - 1)]
    engines = [fresh, fresh, *(NativeEngine(head, sampling) for sampling in settings)]
    assert len({engine.logits(rows).tobytes() for engine in engines}) == len(engines)


def test_workers_sleep_when_idle_and_a_forked_child_gets_its_own():
    result = run_python("""
        import os, signal, time
        threads = lambda: len(os.listdir("/proc/self/task"))
        small, large = (NativeEngine(make_head(it), Sampling(threads=2))
                        for it in (TIMED_WIDTHS[1], (1200, 900, 300)))
        before = threads()
        small.logits(make_rows(small.head, 1))
        assert threads() == before
        rows = make_rows(large.head, 1)
        expected = large.logits(rows)
        assert threads() == before + 1

        start = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - start < 0.05

        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if (large.logits(rows) == expected).all() and threads() == 2 else 1)
        assert os.wait()[1] == 0
    """)
    assert result.returncode == 0, result.stderr


def test_a_summary_does_not_hold_all_the_passes():
    result = run_python("""
        from pathlib import Path
        peak = lambda: int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        engine = NativeEngine(make_head((4, 1000)), Sampling(MAX_SAMPLES))
        before = peak()
        engine.summarise(make_rows(engine.head, 5))
        print(peak() - before)
    """)
    assert int(result.stdout) < 10_000, "kilobytes; the passes of one row take 40,000"


def test_the_environment_caps_the_simd_level():
    assert run_python("print(simd_level())", EDGEBAYES_SIMD="baseline").stdout == "baseline\n"
    refusal = run_python("simd_level()", EDGEBAYES_SIMD="avx3").stderr
    assert "InputError: the SIMD level (EDGEBAYES_SIMD) must be baseline, avx2 or" in refusal


def test_subnormal_floats_work_again_after_a_call(head):
    NativeEngine(head, Sampling()).logits(make_rows(head))
    assert np.float32(1e-37) * np.float32(1e-3) > 0


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_refuses_features_that_are_not_finite(bad, head, level):
    # A ReLU in front would hide minus infinity.
    engine = NativeEngine(LayerHead(100, (RELU, *head.layers)), Sampling(threads=4))
    rows = make_rows(head, 300)
    expected = engine.logits(rows[:2])
    rows[[17, 18, 250], [99, 0, 5]] = bad
    for call in (engine.logits, engine.summarise):
        with pytest.raises(InputError, match="row 17 hold NaN or infinity"):
            call(rows)
    with pytest.raises(InputError, match="features hold NaN or infinity"):
        engine.summarise_one(rows[18])
    np.testing.assert_array_equal(engine.logits(rows[:2]), expected)


@pytest.mark.parametrize("function", ["relu", "tanh"])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_refuses_features_that_overflow(function, noise, level):
    head = make_head((100, 90, 40, 5), noise, between=[Activation(function)])
    with pytest.raises(InputError, match="so large that the head overflows"):
        NativeEngine(head, Sampling()).summarise_one(np.full(100, 3e38, np.float32))


def test_takes_any_layout_of_real_numbers(head):
    engine = NativeEngine(head, Sampling())
    rows = np.round(10 * make_rows(head, 3))
    for same in (np.asfortranarray(rows), np.float64(rows), np.int16(rows), rows.astype(">f4")):
        np.testing.assert_array_equal(engine.logits(same), engine.logits(rows))
    assert engine.logits(rows[:0]).shape == (0, 40, 5)
    assert engine.summarise(rows[:0]).probabilities.shape == (0, 5)


def test_refuses_wrong_shapes_and_types(head):
    engine = NativeEngine(head, Sampling())
    with pytest.raises(InputError, match=r"\(N, 100\), got shape \(100,\)"):
        engine.logits(np.zeros(100, np.float32))
    with pytest.raises(InputError, match=r"\(100,\), got shape \(99,\)"):
        engine.summarise_one(np.zeros(99, np.float32))
    for wrong in (np.zeros(100, complex), np.full(100, "1"), None, [[1], [1, 2]]):
        with pytest.raises(InputError, match="real numbers"):
            engine.summarise_one(wrong)


@pytest.mark.parametrize(
    "settings",
    [
        {"samples": 0},
        {"samples": MAX_SAMPLES + 1},
        {"samples": 2.0},
        {"samples": True},
        {"seed": -1},
        {"stream": -1},
        {"threads": 0},
        {"method": "flipout"},
        {"temperature": 0},
        {"temperature": 1e-60},
        {"temperature": float("nan")},
    ],
)
def test_refuses_bad_settings(settings):
    with pytest.raises(InputError, match="must be"):
        Sampling(**settings)


def test_refuses_too_many_samples_of_a_wide_head():
    with pytest.raises(InputError, match="10,000 x 7,000"):
        NativeEngine(make_head((2, 7000)), Sampling(MAX_SAMPLES))
