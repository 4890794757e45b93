"""Every kind of module, through `export` and `load`, against the module's own passes."""

import copy
import warnings

import numpy as np
import pytest
import timm
import torch
from torch import nn

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes.bundle import Dropout, LayerHead, read_bundle
from export.zoo import CHAINS, FLAT, GRAPHS, Custom, convolutions, ours

PASSES = 600


def own_probabilities(module, x):
    output = module(x)
    if hasattr(output, "predictive"):
        return module[-1].logit_predictive(module[:-1](x)).sample().softmax(-1)
    output = output["logits"] if isinstance(output, dict) else output
    return (output[0] if isinstance(output, tuple) else output).softmax(-1)


def exported_head(module, path, shape=FLAT, **options):
    ebx.export(module, path, example_input=torch.randn(1, *shape), **options)
    return read_bundle(path).modalities["input"].head


@pytest.mark.parametrize("name", [*CHAINS, *GRAPHS])
def test_mean_and_spread_match_on_an_input_that_export_never_saw(name, tmp_path):
    make, shape = (CHAINS | GRAPHS)[name]
    module = make().eval()
    head = exported_head(module, tmp_path / "m.ebm", shape)
    assert isinstance(head, LayerHead) == (name in CHAINS)

    for layer in module.modules():
        layer.training = "dropout" in name and not hasattr(layer, "running_mean")
    x = torch.randn(1, *shape)
    with torch.no_grad():
        expected = torch.cat([own_probabilities(module, x) for _ in range(PASSES)]).numpy()
    actual = eb.load(tmp_path / "m.ebm", samples=4000).sample(input=x[0].numpy())["input"]
    spread = expected.std(axis=0)
    assert spread.max() > 1e-3
    assert (np.abs(actual.mean(0) - expected.mean(0)) < 5 * spread / PASSES**0.5).all()
    assert actual.std(axis=0).sum() == pytest.approx(spread.sum(), rel=0.15)


def test_a_timm_backbone_runs_once_before_a_native_head(tmp_path):
    backbone = timm.create_model("test_vit", num_classes=0, img_size=32, drop_rate=0.2)
    module = nn.Sequential(backbone, ours(backbone.num_features, 4)).eval()
    head = exported_head(module, tmp_path / "m.ebm", (3, 32, 32))
    assert (head.features, len(head.layers)) == (backbone.num_features, 1)


def test_dropout_inside_a_transformer_is_sampled(tmp_path):
    encoder = nn.TransformerEncoderLayer(12, 2, 16, batch_first=True)
    module = Custom(lambda self, x: self.encoder(x)[:, 0].squeeze(), encoder=encoder).eval()
    head = exported_head(module, tmp_path / "m.ebm", (5, 12))
    assert [noise.name for noise in head.noise] == [f"encoder.dropout{n}" for n in ("1", "", "2")]
    assert head.max_passes > 1


def test_token_ids_stay_integers(tmp_path):
    module = nn.Sequential(nn.Embedding(20, 4), nn.Flatten(), ours(12, 4))
    ebx.export(module, tmp_path / "m.ebm", np.array([[3, 19, 0]]))
    model = eb.load(tmp_path / "m.ebm")
    assert model.labels == ["0", "1", "2", "3"]
    assert model.predict(input=np.array([1, 2, 3])).mutual_information > 0


@pytest.mark.parametrize(
    ("training", "dropout", "sampled"),
    [(False, None, False), (True, None, True), (False, True, True), (True, False, False)],
)
def test_dropout_beside_bayesian_layers_follows_the_module(training, dropout, sampled, tmp_path):
    module = nn.Sequential(nn.Dropout(0.3), ours(12, 4)).train(training)
    head = exported_head(module, tmp_path / "m.ebm", dropout=dropout)
    assert isinstance(head.layers[0], Dropout) == sampled


def test_only_the_dropout_that_was_switched_on_is_sampled(tmp_path):
    module = nn.Sequential(nn.Dropout(0.1), nn.Linear(12, 8), nn.Dropout(0.4), nn.Linear(8, 4))
    module.eval()[2].train()
    head = exported_head(module, tmp_path / "m.ebm")
    assert [layer.rate for layer in head.layers if isinstance(layer, Dropout)] == [0.4]


def test_a_layer_that_samples_only_in_training_keeps_its_noise(tmp_path):
    def forward(self, x):
        return self.out(x + torch.randn_like(x) if self.training else x)

    assert exported_head(Custom(forward, out=nn.Linear(12, 4)), tmp_path / "m.ebm").noise


def test_a_module_without_noise_exports_with_a_warning(tmp_path):
    head = ebx.nn.three_layer_head(36, 4, method="deterministic")
    module = nn.Sequential(convolutions(), nn.Flatten(), head)
    x = torch.randn(1, 1, 8, 8)
    with pytest.warns(UserWarning, match="draws no noise"):
        ebx.export(module, tmp_path / "m.ebm", x)
    prediction = eb.load(tmp_path / "m.ebm").predict(input=x[0].numpy())
    expected = module.eval()(x).softmax(-1)[0].detach()
    np.testing.assert_allclose(prediction.probabilities, expected, atol=1e-3)
    assert prediction.mutual_information < 1e-6


def test_ensemble_members_take_equal_turns(tmp_path):
    members = [nn.Linear(12, 4) for _ in range(5)]
    x = torch.randn(1, 12)
    ebx.export(ebx.nn.Ensemble(members), tmp_path / "m.ebm", x)
    expected = torch.cat([member(x).softmax(-1) for member in members]).mean(0).detach()
    for seed in (0, None):
        prediction = eb.load(tmp_path / "m.ebm", seed=seed).predict(input=x[0].numpy())
        np.testing.assert_allclose(prediction.probabilities, expected, atol=1e-6)


def test_the_callers_module_and_generator_are_left_alone(tmp_path):
    make, shape = GRAPHS["blitz convolution"]
    module = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(0.1), make()).double()
    x = torch.randn(1, *shape, dtype=torch.float64)
    module(x)  # blitz now holds tensors that a plain deepcopy refuses
    state, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    with warnings.catch_warnings(action="error"):
        ebx.export(module, tmp_path / "m.ebm", x)
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(layer.training and "forward" not in vars(layer) for layer in module.modules())
    assert all(p.requires_grad and p.dtype == torch.float64 for p in module.parameters())
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
