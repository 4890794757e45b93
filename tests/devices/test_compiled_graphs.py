import errno
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

import edgebayes as eb
from edgebayes import compiled_cache, compute
from edgebayes.bundle import ArrayInput, Bundle, Graph, LayerHead, Modality
from edgebayes.compute import CompiledGraph, ov, store_graph
from edgebayes.head import Sampling
from edgebayes.head.graph_engine import GraphEngine
from live import toy

ops = ov.opset13
ROW = np.linspace(-1, 1, 8, dtype=np.float32)[None]


def deep_graph(seed=0):
    """Enough operations to be worth caching."""
    x = source = ops.parameter([1, 8], np.float32)
    for weight in np.random.default_rng(seed).normal(size=(80, 8, 8)).astype(np.float32):
        x = ops.tanh(ops.matmul(x, weight, False, False))
    return store_graph(ov.Model(x, [source]))


def run(graph):
    compiled = CompiledGraph(graph)
    return compiled.from_cache, compiled(ROW).tolist()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEBAYES_CACHE", str(tmp_path))
    return tmp_path / "compiled"


def test_a_second_load_comes_from_the_cache(folder):
    cached, first = run(deep_graph())
    assert not cached
    assert run(deep_graph()) == (True, first)
    cached, other = run(deep_graph(seed=1))  # the same operations, with other weights
    assert not cached
    assert other != first


@pytest.mark.parametrize("damage", [lambda it: b"", lambda it: it[:-9], lambda it: it[::-1]])
def test_a_damaged_entry_is_replaced(folder, damage):
    _, first = run(deep_graph())
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert run(deep_graph()) == (False, first)
    assert run(deep_graph()) == (True, first)


def test_an_entry_that_the_device_refuses_is_replaced(folder):
    _, first = run(deep_graph())
    (entry,) = folder.iterdir()
    compiled_cache.remember(entry.name, bytes(100))
    assert run(deep_graph()) == (False, first)


@pytest.mark.parametrize("fault", ["no folder", "read-only", "full"])
def test_an_unusable_cache_does_not_stop_a_load(folder, monkeypatch, fault):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "no folder":
        folder.write_text("a file is in the way")
    elif fault == "read-only":
        monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    else:
        monkeypatch.setattr(os, "fsync", full)
    cached, first = run(deep_graph())
    assert not cached
    assert run(deep_graph()) == (False, first)
    assert not list(folder.glob("*"))


def test_the_cache_drops_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setattr(compiled_cache, "MAX_CACHE_BYTES", 250)
    for age, key in enumerate("ab"):
        compiled_cache.remember(key, bytes(100))
        os.utime(folder / key, (age, age))
    assert compiled_cache.recall("a") == bytes(100)
    compiled_cache.remember("c", bytes(100))
    assert sorted(path.name for path in folder.iterdir()) == ["a", "c"]


def graph(shape, dtype=np.float32, gives=np.float32, inputs=1):
    sources = [ops.parameter(shape, dtype) for _ in range(inputs)]
    return store_graph(ov.Model(ops.convert(sources[0], gives), sources))


def array_bundle(backbone, shape=(3,), dtype="float32"):
    modality = Modality(ArrayInput(shape, dtype), LayerHead(3, ()), backbone)
    return Bundle(toy.LABELS, {"input": modality})


def media_bundle(name, **changes):
    bundle = toy.bundle(names=(name,))
    modality = bundle.modalities[name]
    return replace(
        bundle, modalities={name: replace(modality, input=replace(modality.input, **changes))}
    )


@pytest.mark.parametrize(
    ("bundle", "message"),
    [
        (array_bundle(graph([1, 4])), r"takes \[\(\(1, 4\)"),
        (array_bundle(graph([1, -1])), r"takes \[\(\(1, -1\)"),
        (array_bundle(graph([1, 3], np.int64)), "int64"),
        (array_bundle(graph([1, 3], inputs=2)), "backbone takes"),
        (array_bundle(graph([1, 3], gives=np.int32)), "must give float32"),
        (array_bundle(graph([1, 4]), (4,)), "takes 3 features but gets 4"),
        (array_bundle(None, (2, 2)), "takes 3 features but gets 4"),
        (array_bundle(Graph(b"<net", b"")), "cannot read"),
        (array_bundle(Graph(deep_graph().xml, b"short"), (8,)), "cannot read"),
        (media_bundle("video", height=17), "video backbone takes"),
        (media_bundle("video", per_frame=True), "video backbone takes"),
        (media_bundle("audio", sample_rate=16_000), "audio backbone takes"),
        (media_bundle("audio", front_end=graph([1, 5])), "audio front end takes"),
    ],
)
def test_a_graph_that_does_not_fit_its_manifest_is_refused_on_loading(bundle, message):
    with pytest.raises(eb.BundleError, match=message):
        eb.Model(bundle)


def test_a_failed_call_is_a_bundle_error_and_the_graph_lives_on():
    compiled = CompiledGraph(graph([1, 8]))
    with pytest.raises(eb.BundleError, match=r"given \(1, 7\)"):
        compiled(ROW[:, 1:])
    np.testing.assert_array_equal(compiled(ROW), ROW)


def test_a_head_that_is_built_at_each_load_is_found_in_the_cache(folder, monkeypatch):
    monkeypatch.setattr(compute, "_is_worth_caching", lambda *_: True)  # as on an accelerator
    head = toy.bundle().modalities["audio"].head
    found = [GraphEngine(head, Sampling(samples))._compiled.from_cache for samples in (8, 8, 9)]
    assert found == [False, True, False]


def test_only_a_graph_that_allows_it_runs_in_bfloat16(folder, monkeypatch):
    def precision(graph):
        return CompiledGraph(graph)._pool.compiled.get_property("INFERENCE_PRECISION_HINT")

    plain, tolerant = deep_graph(), compute.allow_bfloat16(deep_graph())
    has_bfloat16 = ov.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") == ov.Type.bf16
    assert precision(plain) == ov.Type.f32
    assert precision(tolerant) == (ov.Type.bf16 if has_bfloat16 else ov.Type.f32)
    monkeypatch.setenv("EDGEBAYES_FLOAT32", "1")
    assert run(tolerant)[1] == run(plain)[1]  # though the cache holds the other compilation


def test_a_second_caller_does_not_wait_while_a_core_is_free(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    compiled = CompiledGraph(graph([1, 8]), threads=1)
    with ThreadPoolExecutor() as pool:
        in_use = compiled._pool.take()  # as a first caller holds it
        try:
            np.testing.assert_array_equal(pool.submit(compiled, ROW).result(timeout=60), ROW)
        finally:
            compiled._pool.idle.put(in_use)
