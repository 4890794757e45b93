"""The engine against float64 on the same noise, at every SIMD level."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

import edgebayes_export as ebx
from edgebayes.bundle import Activation, Affine, Dropout, LayerHead
from edgebayes.head import SIMD_LEVELS, NativeEngine, Sampling, capped_simd, simd_level
from edgebayes_export.lowering import lower_head
from head.reference import (
    FUNCTIONS,
    RELU,
    TIMED_WIDTHS,
    dense,
    exact_logits,
    make_head,
    make_rows,
    tolerance_used,
)

WIDTHS = (500, 256, 96, 40)


def check(head, rows, **settings):
    """Returns the share of the tolerance used at each level."""
    sampling = Sampling(**settings)
    exact = exact_logits(head, rows, sampling)
    used = {}
    for level in SIMD_LEVELS:
        with capped_simd(level):
            used[simd_level()] = tolerance_used(NativeEngine(head, sampling).logits(rows), exact)
    assert max(used.values()) < 1, used
    return used


def changed(head, index, **arrays):
    layers = list(head.layers)
    layers[index] = replace(layers[index], **{k: np.float32(v) for k, v in arrays.items()})
    return LayerHead(head.features, tuple(layers))


@pytest.mark.parametrize("samples", [10, 40, 200])
@pytest.mark.parametrize("widths", TIMED_WIDTHS)
def test_timed_heads(widths, samples):
    head = make_head(widths)
    used = check(head, make_rows(head, 4), samples=samples)
    assert used.pop("baseline") < 0.005
    assert all(share > 0.005 for share in used.values()), "the 16-bit kernels did not run"


@pytest.mark.parametrize("unevenness", [0, 0.1, 0.5, 2])
@pytest.mark.parametrize("noise", [1e-9, 1e-4, 0.01, 0.03, 0.1, 0.3, 1, 30, 1e3])
def test_variances_of_any_size(noise, unevenness):
    head = make_head(WIDTHS, noise, unevenness)
    check(head, 10 * make_rows(head, 8))


FEATURES = {
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "log-normal": lambda rng, shape: rng.lognormal(0, 3, shape),
    "one outlier": lambda rng, shape: rng.normal(size=shape) + 1e3 * np.eye(*shape),
    "offset": lambda rng, shape: rng.normal(100, 1, shape),
    "sparse": lambda rng, shape: rng.normal(0, 30, shape) * (rng.random(shape) < 0.02),
    "constant": lambda rng, shape: np.ones(shape) * rng.normal(0, 9, (shape[0], 1)),
    "zero": lambda _, shape: np.zeros(shape),
    "huge": lambda rng, shape: rng.normal(0, 1e12, shape),
    "tiny": lambda rng, shape: rng.normal(0, 1e-25, shape),
}
WEIGHTS = {
    "gaussian": None,
    "heavy-tailed": lambda rng, shape: rng.standard_t(1.5, shape),
    "pruned": lambda rng, shape: rng.normal(0, 3, shape) * (rng.random(shape) < 0.05),
    "all alike": lambda _, shape: np.full(shape, 0.3),
    "low rank": lambda rng, shape: rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])),
    "uneven rows": lambda rng, shape: rng.normal(size=shape) * rng.lognormal(0, 2, (shape[0], 1)),
}


@pytest.mark.parametrize("noise", [0.05, 0.5])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_awkward_weights_and_features(weights, noise):
    head = make_head(WIDTHS, noise, draw=WEIGHTS[weights])
    rng = np.random.default_rng(2)
    check(head, np.float32(np.vstack([draw(rng, (3, 500)) for draw in FEATURES.values()])))


def test_logits_that_cancel_the_noise_of_earlier_layers():
    head = make_head((200, 256, 128, 2), 0.3)
    twins = np.repeat(head.layers[2].weight_mean[::2], 2, axis=0)
    twins = twins * np.random.default_rng(0).normal(1, 1e-3, twins.shape)
    head = changed(head, 2, weight_mean=twins, weight_std=np.full_like(twins, 3e-5))
    head = changed(head, 2, bias_mean=np.zeros(128), bias_std=np.zeros(128))
    differences = dense(np.tile([100, -100], (2, 64)), np.zeros(2))
    check(LayerHead(200, (*head.layers[:4], differences)), make_rows(head, 8))


@pytest.mark.parametrize("weights", ["heavy-tailed", "pruned"])
@pytest.mark.parametrize("noise", [0.1, 1.5])
def test_a_last_layer_without_noise(weights, noise):
    head = make_head((500, 64, 500, 256), noise, draw=WEIGHTS[weights])
    last = replace(head.layers[-1], weight_std=None, bias_std=None)
    check(LayerHead(500, (*head.layers[:-1], last)), 10 * make_rows(head, 16))


@pytest.mark.parametrize("seed", range(8))
def test_a_few_logits_hang_on_one_unit_each(seed):
    head = make_head((200, 256, 256, 256), 0.3, seed=seed)
    last = head.layers[-1]
    mean = last.weight_mean + 1e3 * np.diag(np.arange(256) < 128)
    std = last.weight_std * np.where(np.arange(256) < 128, 1, 1e3)[:, None]
    check(changed(head, -1, weight_mean=mean, weight_std=std), make_rows(head, 16))


def test_units_that_hardly_ever_fire():
    head = changed(make_head((300, 256, 8), 0.3), 0, bias_mean=np.full(256, -4.5))
    last = dense(1e3 * head.layers[2].weight_mean, np.zeros(8))
    check(LayerHead(300, (*head.layers[:2], last)), make_rows(head, 64))


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_activations_between_noisy_layers(function, scale):
    head = make_head(WIDTHS, between=[Activation(function, 0.2)])
    check(head, scale * make_rows(head, 4))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_activations_have_float32_accuracy(function, level):
    sizes = np.geomspace(1e-6, 1e30, 2000)
    row = np.float32([*sizes, *-sizes, *np.linspace(-12, 12, 2001)])
    engine = NativeEngine(LayerHead(len(row), (Activation(function, 1.5),)), Sampling(1))
    exact = FUNCTIONS[function](np.float64(row), 1.5)
    floor = 5e-7 if function == "gelu" else 1e-30
    np.testing.assert_allclose(engine.logits(row[None])[0, 0], exact, rtol=2e-6, atol=floor)


@pytest.mark.parametrize("seed", range(40))
def test_any_sizes_and_order_of_layers(seed):
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 2, 15, 16, 17, 31, 33, 63, 65, 97, 129, 257, 300], rng.integers(2, 6))
    layers = []
    for layer in make_head(widths.tolist(), between=(), seed=seed).layers:
        width = layer.weight_mean.shape[1]
        affine = Affine(*np.float32(rng.normal(size=(2, width))))
        choices = [RELU, RELU, Activation("silu"), Dropout(0.3), Dropout(0), affine]
        layers += [choices[index] for index in rng.integers(6, size=rng.integers(3))]
        dropped = rng.choice(["weight_std", "bias_std"], rng.integers(3))
        layers.append(replace(layer, **dict.fromkeys(map(str, dropped))))
    head = LayerHead(int(widths[0]), tuple(layers))
    samples = int(rng.choice([9, 40, 65, 131]))
    check(head, make_rows(head), samples=samples, seed=seed, stream=seed % 3, temperature=1.7)
    drawn = check(head, make_rows(head), samples=9, method="weights")
    assert max(drawn.values()) < 0.02


@pytest.mark.parametrize("between", [(RELU,), (RELU, Dropout(0.5)), (Dropout(0.01), RELU)])
def test_point_weights(between):
    head = make_head(WIDTHS, noise=0, between=between)
    assert max(check(head, make_rows(head)).values()) < 0.01


def test_projection_before_the_noise():
    head = make_head((256, 256, 128, 7))
    projection = make_head((3840, 256), noise=0).layers
    head = LayerHead(3840, (*projection, *head.layers))
    check(head, make_rows(head))


@pytest.mark.parametrize("kind", ["tempered", "untempered", "converted", "dropout"])
def test_trained_heads(kind):
    torch.manual_seed(0)
    labels = torch.randint(10, (600,))
    rows = (torch.randn(10, 96)[labels] + 2 * torch.randn(600, 96)).relu()
    method = {"converted": "deterministic", "dropout": "dropout"}.get(kind, "variational")
    module = ebx.nn.three_layer_head(96, 10, (128, 64), method)
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for batch in torch.randint(500, (250, 32)):
        optimiser.zero_grad()
        weight = 1 if kind == "untempered" else 0.01
        ebx.nn.elbo(module(rows[batch]), labels[batch], module, 500, weight).loss.backward()
        optimiser.step()
    if kind == "converted":
        module = ebx.nn.make_variational(module)
    check(lower_head(module.eval(), 96), rows[500:].numpy())
