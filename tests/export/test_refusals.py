"""What cannot be exported faithfully is refused by name, and nothing is written."""

import random

import blitz.modules as blitz
import msgspec
import numpy as np
import pytest
import torch
import torchbnn
import vbll
from torch import nn

import edgebayes_export as ebx
from edgebayes.errors import EdgeBayesError, ExportError
from edgebayes_export.checking.source import FEWEST_PASSES
from edgebayes_export.checking.statistics import find_mismatch
from edgebayes_export.exporting import modality
from export.zoo import Custom, ours


def frozen(layer):
    if isinstance(layer, torchbnn.BayesLinear):
        layer.freeze()
    else:
        layer.freeze = True
    return layer


def broken():
    layer = nn.Linear(12, 12)
    layer.weight.data[0, 0] = torch.nan
    return layer


def doing(function):
    return Custom(lambda self, x: function(x))


PRIVATE = np.random.default_rng(0)
LAYERS = {
    "numpy noise": (lambda: doing(lambda x: x + PRIVATE.normal()), "varies from call to call"),
    "rare python noise": (lambda: doing(lambda x: x * (random.random() > 1e-6)), "varies from"),
    "gamma noise": (lambda: vbll.tDiscClassification(12, 12, 0.1, "diagonal"), "varies from"),
    "alpha dropout": (lambda: nn.AlphaDropout(0.2), "varies from call to call"),
    "a branch": (lambda: doing(lambda x: x if x.sum() > -99 else -x), "value into Python"),
    "an item": (lambda: doing(lambda x: x / x.abs().max().item()), "value into Python"),
    "an unknown operation": (lambda: doing(torch.special.bessel_j0), "aten::special_bessel_j0"),
    "frozen torchbnn": (lambda: frozen(torchbnn.BayesLinear(0, 0.1, 12, 12)), "is frozen"),
    "frozen blitz": (lambda: frozen(blitz.BayesianLinear(12, 12)), "is frozen"),
    "lazy": (lambda: nn.LazyLinear(12), "has no weights yet"),
    "NaN": (broken, "holds NaN in weight"),
    "another width": (lambda: nn.Linear(7, 12), r"fails on an input of shape \(1, 12\)"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_layer_is_named(name, tmp_path):
    make, cause = LAYERS[name]
    module = nn.Sequential(ours(12, 12), nn.Sequential(make()))
    with pytest.raises(ExportError, match=rf"Layer '1\.0' .*{cause}"):
        ebx.export(module, tmp_path / "m.ebm", torch.randn(1, 12))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (lambda y: y.softmax(-1), "returns probabilities"),
        (lambda y: [y, 2 * y], "Ensemble"),
        (lambda y: torch.stack([y, y]), r"logits \(1, classes\)"),
        (lambda y: y[:, :1], "two classes or more"),
        (lambda y: None, "holds no logits"),
        (lambda y: y / 0, "NaN or infinity"),
    ],
)
def test_outputs_that_are_not_logits(ending, cause, tmp_path):
    with pytest.raises(ExportError, match=cause):
        ebx.export(nn.Sequential(ours(12, 4), doing(ending)), tmp_path / "m", torch.randn(1, 12))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"example_input": torch.zeros(12)}, "batch axis of 1"),
        ({"example_input": torch.zeros(2, 12)}, "batch axis of 1"),
        ({"example_input": "clip.mp4"}, "one tensor or array"),
        ({"example_input": torch.full((1, 12), torch.nan)}, "finite"),
        ({"labels": ["a", "b"]}, "4 outputs for 2 labels"),
        ({"labels": "abcd"}, "list of names"),
        ({"module": {}}, "torch.nn.Module, got dict"),
    ],
)
def test_bad_arguments(arguments, cause, tmp_path):
    good = {"module": ours(12, 4), "path": tmp_path / "m", "example_input": torch.zeros(1, 12)}
    with pytest.raises(EdgeBayesError, match=cause):
        ebx.export(**good | arguments)


@pytest.mark.parametrize(
    ("field", "factor"), [("weight_std", 0.0), ("weight_std", 1.5), ("weight_mean", 0.3)]
)
def test_a_faulty_lowering_is_caught_and_the_old_file_stays(field, factor, tmp_path, monkeypatch):
    def faulty(*arguments, split=modality.split, **options):
        backbone, head, origins = split(*arguments, **options)
        (layer,) = head.layers
        layer = msgspec.structs.replace(layer, **{field: getattr(layer, field) * factor})
        return backbone, msgspec.structs.replace(head, layers=(layer,)), origins

    monkeypatch.setattr(modality, "split", faulty)
    (tmp_path / "m.ebm").write_text("old")
    with pytest.raises(ExportError, match="does not match the module"):
        ebx.export(ours(12, 10), tmp_path / "m.ebm", torch.zeros(1, 12))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_graph_that_differs_from_its_module_is_caught(tmp_path):
    module = nn.Sequential(
        ours(12, 4), doing(lambda y: y * (1.01 if torch.jit.is_tracing() else 1))
    )
    with pytest.raises(ExportError, match="on the same input and noise"):
        ebx.export(module, tmp_path / "m.ebm", torch.randn(1, 12))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.normal(size=shape),
        lambda rng, shape: rng.standard_cauchy(shape),
        lambda rng, shape: 50.0 * (rng.random(shape) < 0.003),
        lambda rng, shape: rng.lognormal(0, 2, (shape[0], 1)) * np.arange(shape[1]),
    ],
    ids=["normal", "heavy tails", "rare events", "one shared factor"],
)
def test_equal_distributions_raise_no_alarm(draw):
    rng = np.random.default_rng(0)
    for _ in range(200):
        source, exported = draw(rng, (FEWEST_PASSES, 10)), draw(rng, (4 * FEWEST_PASSES, 10))
        assert find_mismatch(source, exported) is None


@pytest.mark.parametrize(
    ("passes", "shift", "scale"), [(200, 1.1, 1), (200, 0, 1.35), (1000, 0.45, 1), (1000, 0, 1.15)]
)
def test_the_power_that_the_manual_states(passes, shift, scale):
    rng = np.random.default_rng(0)
    caught = 0
    for _ in range(100):
        exported = scale * rng.normal(size=(4 * passes, 10)) + shift * np.eye(10)[0]
        caught += find_mismatch(rng.normal(size=(passes, 10)), exported) is not None
    assert caught >= 95
