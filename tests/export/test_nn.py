import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from edgebayes.bundle import Dense, Dropout
from edgebayes.errors import InputError
from edgebayes_export import nn as ebnn
from edgebayes_export.lowering import lower_head


@pytest.mark.parametrize("estimator", ["local", "flipout", "weights"])
def test_each_estimator_has_the_moments_of_drawn_weights(estimator):
    layer = ebnn.VariationalLinear.from_deterministic(nn.Linear(6, 3), 0.8, estimator=estimator)
    x = torch.randn(1, 6)
    with torch.no_grad():
        passes = torch.cat([layer.eval()(x) for _ in range(4000)])
        mean = x @ layer.weight_mean.T + layer.bias_mean
        std = (x**2 @ layer.weight_std.T**2 + layer.bias_std**2).sqrt()
    assert ((passes.mean(0) - mean).abs() < 0.07 * std).all()
    torch.testing.assert_close(passes.std(0), std[0], rtol=0.05, atol=0)


def test_flipout_convolution_shares_weights_across_positions_but_not_examples():
    layer = ebnn.VariationalConv2d.from_deterministic(nn.Conv2d(8, 2, 1), 0.8)
    x = torch.ones(2, 8, 1, 2)
    with torch.no_grad():
        passes = torch.stack([layer(x)[:, 0, 0] for _ in range(3000)])
        std = (layer.weight_std[0].square().sum() + layer.bias_std[0] ** 2).sqrt()
    torch.testing.assert_close(passes[..., 0], passes[..., 1])
    assert abs(torch.corrcoef(passes[..., 0].T)[0, 1]) < 0.1
    torch.testing.assert_close(passes[:, 0, 0].std(), std, rtol=0.05, atol=0)


def test_the_elbo_sums_the_kl_and_spreads_it_over_the_data_set():
    layer = ebnn.VariationalLinear(5, 3, prior_std=0.5)
    posteriors = (
        Normal(layer.weight_mean, layer.weight_std),
        Normal(layer.bias_mean, layer.bias_std),
    )
    total = sum(kl_divergence(posterior, Normal(0, 0.5)).sum() for posterior in posteriors)
    logits, targets = layer(torch.randn(4, 5)), torch.tensor([0, 1, 2, 0])
    elbo = ebnn.elbo(logits, targets, nn.Sequential(layer), dataset_size=50, kl_weight=0.1)
    torch.testing.assert_close(elbo.kl, total / 50)
    torch.testing.assert_close(
        elbo.loss, nn.functional.cross_entropy(logits, targets) + total / 500
    )


def test_an_input_of_zeros_has_finite_gradients():
    layer = ebnn.VariationalLinear(5, 3, bias=False)
    layer(torch.zeros(2, 5)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_conversion_keeps_the_function_and_the_original():
    shared = nn.Linear(8, 8)
    original = nn.Sequential(nn.Conv2d(1, 2, 3, stride=2, padding=1), nn.Flatten(), shared, shared)
    converted = ebnn.make_variational(original, relative_std=1e-5)
    assert isinstance(converted[0], ebnn.VariationalConv2d)
    assert converted[2] is converted[3]
    assert type(original[2]) is nn.Linear
    x = torch.randn(3, 1, 4, 4)
    torch.testing.assert_close(converted(x), original(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("method", "gaussian", "dropouts"),
    [("variational", 3, 0), ("dropout", 0, 2), ("deterministic", 0, 0)],
)
def test_the_three_forms_of_the_head(method, gaussian, dropouts):
    head, x = ebnn.three_layer_head(8, 3, method=method).eval(), torch.ones(1, 8)
    assert torch.equal(head(x), head(x)) == (method == "deterministic")
    layers = lower_head(head, 8).layers
    assert sum(isinstance(it, Dense) and it.weight_std is not None for it in layers) == gaussian
    assert sum(isinstance(it, Dropout) for it in layers) == dropouts


def test_unknown_options_list_the_known_ones():
    with pytest.raises(InputError, match="'local', 'flipout', 'weights'"):
        ebnn.VariationalLinear(2, 2, estimator="exact")
    with pytest.raises(InputError, match="'variational', 'dropout', 'deterministic'"):
        ebnn.three_layer_head(2, 2, method="bayes")


def test_importing_the_package_is_light_and_silences_telemetry():
    program = """
import sys, edgebayes_export
assert "torch" not in sys.modules
from huggingface_hub.constants import HF_HUB_DISABLE_TELEMETRY
from openvino_telemetry import Telemetry
assert HF_HUB_DISABLE_TELEMETRY and Telemetry.opted_out_by_env()
"""
    subprocess.run([sys.executable, "-c", program], check=True, env={})
