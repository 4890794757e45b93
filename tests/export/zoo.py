"""Modules as users write them, each with its input's shape and the head it should become."""

import bayesian_torch.layers as bt
import blitz.modules as blitz
import torch
import torchbnn
import vbll
from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from edgebayes_export import nn as ebnn

FLAT, IMAGE, TOKENS = (12,), (1, 8, 8), (5, 12)


class Custom(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.function = forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


def ours(inputs, outputs, **options):
    return ebnn.VariationalLinear.from_deterministic(nn.Linear(inputs, outputs), 0.7, **options)


def trained_batch_norm(kind, width):
    layer = kind(width)
    layer.running_mean.normal_()
    layer.running_var.uniform_(0.3, 2)
    return layer


def convolutions():
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), trained_batch_norm(nn.BatchNorm2d, 4), nn.ReLU(), nn.MaxPool2d(2)
    )


def bayesian_torch_hybrid(kind):
    def forward(self, x):
        x, first = self.hidden(self.backbone(x).view(x.size(0), -1))
        x, second = self.out(F.relu(x))
        return F.log_softmax(x, dim=1), first + second

    return Custom(forward, backbone=convolutions(), hidden=kind(36, 16), out=kind(16, 4))


def bayesian_torch_convolution(kind):
    def forward(self, x):
        x, _ = self.convolution(x)
        return self.out(F.relu(x).mean((2, 3)))

    return Custom(forward, convolution=kind(1, 6, 3, posterior_rho_init=-1), out=nn.Linear(6, 4))


def converted_by_bayesian_torch():
    module = two_layers(nn.Linear)
    prior = {"prior_mu": 0, "prior_sigma": 1, "posterior_mu_init": 0, "posterior_rho_init": -3}
    dnn_to_bnn(module, prior | {"type": "Flipout", "moped_enable": True, "moped_delta": 0.5})
    return module


def two_layers(kind, *prior):
    return nn.Sequential(kind(*prior, 12, 16), nn.ReLU(), kind(*prior, 16, 4))


def blitz_linear(*sizes):
    return blitz.BayesianLinear(*sizes, posterior_rho_init=-2)


def last_layer(**options):
    return nn.Sequential(nn.Linear(12, 8), nn.ELU(), vbll.DiscClassification(8, 4, 0.1, **options))


def residual(self, x):
    x = self.first(x)
    x = x + self.second(F.gelu(self.norm(x)))
    return {"logits": self.out(x)}


def hand_written(self, x):
    weight = self.mean.weight + 0.3 * torch.randn(self.mean.weight.shape)
    return x @ weight.t() + self.mean.bias


def one_draw_used_twice(self, x):
    weight = torch.distributions.Normal(self.mean.weight, 0.3).rsample()
    return F.linear(F.linear(x, weight).tanh(), weight)[:, :4]


def guarded(self, x):
    assert x.isfinite().all()
    return self.out(x)


CHAINS = {
    "variational": (lambda: two_layers(ours), FLAT),
    "flipout estimator": (lambda: ours(12, 4, estimator="flipout"), FLAT),
    "dropout head": (lambda: ebnn.three_layer_head(12, 4, (16, 8), "dropout"), FLAT),
    "every activation": (
        lambda: nn.Sequential(
            *(ours(12, 12), trained_batch_norm(nn.BatchNorm1d, 12), nn.LeakyReLU(0.2)),
            *(nn.Linear(12, 12, bias=False), nn.SiLU(), nn.ELU(0.7), nn.GELU(), nn.Tanh()),
            *(nn.Sigmoid(), ours(12, 4)),
        ),
        FLAT,
    ),
    "bayesian-torch": (lambda: bayesian_torch_hybrid(bt.LinearReparameterization), IMAGE),
    "bayesian-torch flipout": (lambda: bayesian_torch_hybrid(bt.LinearFlipout), IMAGE),
    "dnn_to_bnn": (converted_by_bayesian_torch, FLAT),
    "blitz": (lambda: two_layers(blitz_linear), FLAT),
    "blitz without bias": (lambda: blitz.BayesianLinear(12, 4, False, posterior_rho_init=-2), FLAT),
    "torchbnn": (lambda: two_layers(torchbnn.BayesLinear, 0, 0.2), FLAT),
    "vbll diagonal": (lambda: last_layer(parameterization="diagonal"), FLAT),
    "dropout in eval mode": (
        lambda: nn.Sequential(
            convolutions(), nn.Flatten(), nn.Dropout(0.3, True), nn.Linear(36, 4)
        ),
        IMAGE,
    ),
    "functional dropout": (
        lambda: Custom(
            lambda self, x: self.out(F.dropout(x, 0.4, self.training)), out=nn.Linear(12, 4)
        ),
        FLAT,
    ),
    "one layer called twice": (lambda: nn.Sequential(*[ours(12, 12), nn.Tanh()] * 2), FLAT),
    "hand-written": (lambda: Custom(hand_written, mean=nn.Linear(12, 4)), FLAT),
    "scripted backbone": (
        lambda: nn.Sequential(torch.jit.script(convolutions()), nn.Flatten(), ours(36, 4)),
        IMAGE,
    ),
    "spectral norm": (lambda: nn.Sequential(spectral_norm(nn.Linear(12, 8)), ours(8, 4)), FLAT),
    "an assertion": (lambda: Custom(guarded, out=ours(12, 4)), FLAT),
}

GRAPHS = {
    "residual": (
        lambda: Custom(
            residual, first=ours(12, 8), norm=nn.LayerNorm(8), second=ours(8, 8), out=ours(8, 4)
        ),
        FLAT,
    ),
    "skip connection": (
        lambda: Custom(
            lambda self, x: self.out(torch.cat([x, self.hidden(x).relu()], 1)),
            hidden=ours(12, 6),
            out=ours(18, 4),
        ),
        FLAT,
    ),
    "shared over tokens": (
        lambda: Custom(lambda self, x: self.out(x).mean(1), out=blitz_linear(12, 4)),
        TOKENS,
    ),
    "one draw used twice": (lambda: Custom(one_draw_used_twice, mean=nn.Linear(12, 12)), FLAT),
    "variational convolution": (
        lambda: ebnn.make_variational(
            nn.Sequential(convolutions(), nn.Flatten(), nn.Linear(36, 4)), 0.5
        ),
        IMAGE,
    ),
    "bayesian-torch convolution": (
        lambda: bayesian_torch_convolution(bt.Conv2dReparameterization),
        IMAGE,
    ),
    "bayesian-torch flipout convolution": (
        lambda: bayesian_torch_convolution(bt.Conv2dFlipout),
        IMAGE,
    ),
    "blitz convolution": (
        lambda: nn.Sequential(
            blitz.BayesianConv2d(1, 2, (3, 3), posterior_rho_init=-2),
            *(nn.ReLU(), nn.Flatten(), blitz_linear(72, 4)),
        ),
        IMAGE,
    ),
    "torchbnn batch norm": (
        lambda: nn.Sequential(
            *(torchbnn.BayesConv2d(0, 0.2, 1, 2, 3), torchbnn.BayesBatchNorm2d(0, 0.2, 2)),
            *(nn.Flatten(), nn.Linear(72, 4)),
        ),
        IMAGE,
    ),
    "vbll dense": (lambda: last_layer(parameterization="dense"), FLAT),
    "vbll low rank": (lambda: last_layer(parameterization="lowrank", cov_rank=2), FLAT),
    "dropout between blocks": (
        lambda: nn.Sequential(
            *(convolutions(), nn.Dropout2d(0.3), nn.Conv2d(4, 4, 2), nn.ReLU()),
            *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(16, 4)),
        ),
        IMAGE,
    ),
    "blitz LSTM": (
        lambda: Custom(
            lambda self, x: self.lstm(x)[0][:, -1],
            lstm=blitz.BayesianLSTM(12, 4, posterior_rho_init=-2),
        ),
        TOKENS,
    ),
    "ensemble": (
        lambda: nn.Sequential(
            convolutions(), nn.Flatten(), ebnn.Ensemble(nn.Linear(36, 4) for _ in range(5))
        ),
        IMAGE,
    ),
    "ensemble of Bayesian heads": (lambda: ebnn.Ensemble(ours(12, 4) for _ in range(2)), FLAT),
}
