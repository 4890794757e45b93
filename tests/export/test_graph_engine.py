"""The graph engine on every device present, against the native engine and in float16."""

from concurrent.futures import ThreadPoolExecutor

import blitz.modules as blitz
import msgspec
import numpy as np
import pytest
import torch
from torch import nn

from edgebayes.bundle import Activation, Affine, Dense, Dropout, LayerHead
from edgebayes.compute import CompiledGraph, available_devices, ov, read_graph
from edgebayes.errors import BundleError, InputError
from edgebayes.head import NativeEngine, Sampling, graph_engine
from edgebayes.head.graph_engine import GraphEngine, graph_for
from edgebayes.head.graph_layers import as_graph_head
from edgebayes.head.graph_noise import draw_noise
from edgebayes_export.exporting import Source, build_bundle
from export.zoo import GRAPHS
from head import zoo
from head.reference import exact_passes, make_rows

RANDOM = np.random.default_rng(0)


def floats(*shape, scale=1.0):
    return (scale * RANDOM.standard_normal(shape)).astype(np.float32)


def dense(inputs, outputs, std=0.3, scale=1.0):
    scale /= inputs**0.5
    return Dense(
        floats(outputs, inputs, scale=scale),
        floats(outputs, scale=0.1),
        np.abs(floats(outputs, inputs, scale=std * scale)),
        np.abs(floats(outputs, scale=0.1 * std)),
    )


def without(layer, *fields):
    return msgspec.structs.replace(layer, **dict.fromkeys(fields))


FUNCTIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid")
HEADS = {
    "variational": LayerHead(37, (dense(37, 19), Activation("relu"), dense(19, 5))),
    "every layer": LayerHead(
        37,
        (
            *(Affine(floats(37), floats(37)), Dropout(0.3), without(dense(37, 19), "bias_std")),
            *(Activation(function, 0.2) for function in FUNCTIONS),
            *(without(dense(19, 19), "weight_std"), Dropout(0.5), dense(19, 5)),
        ),
    ),
    "deterministic": LayerHead(37, (without(dense(37, 5), "weight_std", "bias_std"),)),
}


def rms(values):
    return np.sqrt(np.square(values).mean(axis=-2))


def assert_close_for_its_spread(actual, expected, rounding=1e-3):
    assert actual.shape == expected.shape
    assert (rms(actual - expected) <= 0.02 * expected.std(axis=-2) + rounding).all()


@pytest.mark.parametrize("device", available_devices())
@pytest.mark.parametrize("method", ["local", "weights"])
@pytest.mark.parametrize("samples", [40, 259])
@pytest.mark.parametrize("name", HEADS)
def test_one_seed_gives_both_engines_the_same_passes(name, samples, method, device):
    sampling = Sampling(samples, seed=2**64 - 1, stream=3, method=method, temperature=1.5)
    graph, native = GraphEngine(HEADS[name], sampling, device), NativeEngine(HEADS[name], sampling)
    rows = floats(3, 37)
    rounding = 1e-3 if device == "CPU" else 1e-2
    assert_close_for_its_spread(graph.logits(rows), native.logits(rows), rounding)
    for ours, theirs in zip(
        graph.summarise_one(rows[0]), native.summarise_one(rows[0]), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=2 * rounding)


def run_in_float16(graph, inputs):
    """Evaluate operation by operation, rounding every input, constant and result."""
    model = read_graph(graph)
    values = dict(zip((it.get_instance_id() for it in model.get_parameters()), inputs, strict=True))
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Constant":
            results = [node.get_data()]
        elif node.get_type_name() == "Parameter":
            results = [values[node.get_instance_id()]]
        else:
            given = [values[it.node.get_instance_id()][it.index] for it in node.input_values()]
            outputs = [ov.Tensor(it.element_type, it.shape) for it in node.outputs()]
            if not node.evaluate(outputs, [ov.Tensor(np.array(it)) for it in given]):
                for port, value in zip(node.inputs(), given, strict=True):
                    port.replace_source_output(ov.opset13.constant(value).output(0))
                settings = {"INFERENCE_PRECISION_HINT": "f32"}
                run = ov.compile_model(ov.Model(node.outputs(), []), "CPU", settings)
                outputs = [ov.Tensor(it) for it in run().values()]
            results = [it.data for it in outputs]
        values[node.get_instance_id()] = [
            it.astype(np.float16).astype(np.float32) if it.dtype == np.float32 else it
            for it in results
        ]
    return values[model.get_result().get_instance_id()][0]


def assert_right_in_float16(head, row):
    expected = GraphEngine(head, Sampling(40)).logits(row)
    head = as_graph_head(head)
    noise = [draw_noise(each, 0, 0, 40) for each in head.noise]
    step = min(40, head.max_passes)
    graph = graph_for(head, step)
    calls = ([values[:, start : start + step] for values in noise] for start in range(0, 40, step))
    actual = np.hstack([run_in_float16(graph, [row, *part]) for part in calls])
    assert_close_for_its_spread(actual, expected, rounding=2e-3 * np.abs(expected).max())
    np.testing.assert_allclose(actual.std(axis=1), expected.std(axis=1), rtol=0.05)


@pytest.mark.parametrize(
    ("scale", "std", "tails"),
    [(1, 0.3, 30), (1, 0.01, 30), (1, 5, 30), (3000, 0.1, 30), (0.01, 0.1, 30), (1, 0.3, 1)],
    ids=["usual", "tiny variances", "large variances", "large features", "small", "heavy tails"],
)
def test_dense_layers_stay_right_in_float16(scale, std, tails):
    first = dense(512, 128, std, scale=1 / scale)
    head = LayerHead(512, (first, Activation("relu"), dense(128, 10, std)))
    row = scale * np.random.default_rng(1).standard_t(tails, (1, 512))
    assert_right_in_float16(head, row.astype(np.float32))


@pytest.mark.parametrize("name", ["threes", "LeNet"])
def test_float16_changes_only_passes_whose_winners_nearly_tie(name):
    head, sampling = zoo.HEADS[name], Sampling(40)
    row = make_rows(head, 1)
    graph = as_graph_head(head)
    noise = [draw_noise(each, 0, 0, 40) for each in graph.noise]
    actual = run_in_float16(graph_for(graph, 40), [row, *noise])
    expected, margins = exact_passes(head, row, sampling)
    clear = margins > 1e-3
    assert clear.sum() >= 8
    np.testing.assert_allclose(actual[clear], expected[clear], atol=0.01)


def graph_head(name):
    make, shape = GRAPHS[name]
    source = Source(make().eval(), torch.randn(1, *shape))
    return build_bundle({"input": source}).modalities["input"].head


@pytest.mark.parametrize(
    "name", ["residual", "dropout between blocks", "bayesian-torch convolution"]
)
def test_graph_heads_stay_right_in_float16(name):
    head = graph_head(name)
    assert (head.max_passes > 1) == ("convolution" not in name)
    assert_right_in_float16(head, floats(1, head.features))


def test_large_token_ids_survive_float16():
    module = nn.Sequential(blitz.BayesianEmbedding(70_000, 2, posterior_rho_init=-3), nn.Flatten())
    tokens = np.array([[69_999, 4097]])
    modality = build_bundle({"input": Source(module, tokens)}).modalities["input"]
    assert_right_in_float16(modality.head, CompiledGraph(modality.backbone)(tokens))


def test_passes_stay_off_the_leading_axis_of_a_static_graph():
    model = read_graph(graph_for(as_graph_head(HEADS["variational"]), 40))
    assert not model.is_dynamic()
    assert [list(port.shape) for port in model.inputs] == [[1, 37], [1, 40, 19], [1, 40, 5]]


def test_noise_too_large_for_memory_is_drawn_in_distinct_blocks(monkeypatch):
    row = floats(1, 37)
    expected = GraphEngine(HEADS["variational"], Sampling(3001)).logits(row)[0]
    monkeypatch.setattr(graph_engine, "_NOISE_AT_ONCE", 1000)
    engine = GraphEngine(HEADS["variational"], Sampling(3001))
    actual = engine.logits(row)[0]
    assert len(np.unique(actual, axis=0)) == 3001
    np.testing.assert_array_equal(actual, engine.logits(row)[0])
    np.testing.assert_allclose(actual.std(axis=0), expected.std(axis=0), rtol=0.1)


def test_threads_share_an_engine_and_no_seed_means_fresh_noise():
    rows = floats(32, 1, 37)
    engine = GraphEngine(HEADS["every layer"], Sampling())
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(engine.logits, rows)), [*map(engine.logits, rows)]
        )
    fresh = GraphEngine(HEADS["variational"], Sampling(seed=None))
    assert not np.allclose(fresh.logits(rows[0]), fresh.logits(rows[0]))


def test_bad_features_and_false_manifests_are_refused():
    engine = GraphEngine(HEADS["variational"], Sampling())
    for features, cause in ((floats(1, 36), "shape"), (floats(1, 37) * np.nan, "NaN")):
        with pytest.raises(InputError, match=cause):
            engine.logits(features)
    head = graph_head("bayesian-torch convolution")
    for change in ({"features": 3}, {"classes": 3}, {"noise": ()}, {"max_passes": 40}):
        with pytest.raises(BundleError, match="A head's graph"):
            GraphEngine(msgspec.structs.replace(head, **change), Sampling())
