import copy
import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch import nn

from edgebayes.errors import InputError
from edgebayes_export import nn as bayes
from edgebayes_export.nn import relaxations


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def kumaraswamy_density(v, a, b):
    return a * b * v ** (a - 1) * (1 - v**a) ** (b - 1)


def integrated_kl(posterior, prior, low, high):
    return integrate.quad(lambda x: posterior(x) * math.log(posterior(x) / prior(x)), low, high)[0]


def integrated_stick_kl(a, b, concentration):
    prior = stats.beta(concentration, 1).pdf
    return integrated_kl(lambda v: kumaraswamy_density(v, a, b), prior, 0, 1)


@pytest.mark.parametrize("a, b, concentration", [(1, 1, 1), (3, 1, 1), (0.7, 2.5, 1), (5, 0.8, 3)])
def test_stick_kl_equals_its_integral(a, b, concentration):
    closed = relaxations.stick_kl(*torch.tensor([a, b], dtype=torch.float64), concentration)
    assert closed.item() == pytest.approx(integrated_stick_kl(a, b, concentration), abs=1e-6)


def test_sticks_follow_kumaraswamy():
    a, b = torch.full((20_000,), 2.5), torch.full((20_000,), 0.7)
    sticks = relaxations.draw_log_sticks(a, b).exp()
    assert stats.kstest(sticks, lambda v: 1 - (1 - v**2.5) ** 0.7).statistic < 0.015


@pytest.mark.parametrize("posterior, prior", [(0.5, 0.5), (0.9, 0.02), (1e-4, 0.7), (0.3, 1e-9)])
def test_gate_kl_equals_its_sum(posterior, prior):
    q, p = torch.tensor([posterior, prior], dtype=torch.float64)
    expected = stats.entropy([posterior, 1 - posterior], [prior, 1 - prior])
    assert relaxations.gate_kl(q.logit(), p.log()).item() == pytest.approx(expected, abs=1e-9)


def test_winner_kl_equals_its_sum():
    layer = bayes.StickBreakingConv2d(2, 6, 3, units=3)
    rivals = torch.randn(4, 2, 3, 5, 5)
    layer._compete(rivals.flatten(1, 2))
    each = stats.entropy(rivals.softmax(dim=2), np.full((1, 1, 3, 1, 1), 1 / 3), axis=2)
    assert layer.winner_kl().item() == pytest.approx(each.sum() / 4, rel=1e-5)


@torch.no_grad()
def test_a_layers_whole_kl_equals_numerical_integration():
    layer = bayes.StickBreakingLinear(3, 4, units=2, prior_std=0.8, concentration=2).double()
    for parameter in layer.parameters():
        parameter.normal_(0, 0.4)
    a, b = layer.stick_log_a.exp().numpy(), layer.stick_log_b.exp().numpy()
    chances = layer.gate_probability.numpy()

    sticks = sum(integrated_stick_kl(*shape, 2) for shape in zip(a, b, strict=True))
    weights = sum(
        chances[row // 2, column]
        * integrated_kl(
            stats.norm(layer.weight_mean[row, column], layer.weight_std[row, column]).pdf,
            stats.norm(0, 0.8).pdf,
            -12,
            12,
        )
        for row, column in np.ndindex(4, 3)
    )
    quantiles = (np.arange(1000) + 0.5) / 1000
    first, second = ((1 - (1 - quantiles) ** (1 / b[k])) ** (1 / a[k]) for k in range(2))
    gates = sum(
        np.mean(q * np.log(q / prior) + (1 - q) * np.log((1 - q) / (1 - prior)))
        for block, prior in enumerate([first, np.outer(first, second)])
        for q in chances[block]
    )
    draws = np.array([layer.kl_divergence().item() for _ in range(4000)])
    assert draws.mean() == pytest.approx(sticks + weights + gates, abs=4 * stats.sem(draws))
    assert 4 * stats.sem(draws) < min(sticks, weights, gates) / 2


@pytest.mark.parametrize("units", [2, 3, 4])
@pytest.mark.parametrize("training", [False, True])
def test_one_winner_a_block_is_drawn_from_the_softmax(units, training):
    values = torch.tensor([1.0, -0.5, 0.25, 2.0])[:units]
    layer = bayes.StickBreakingLinear(1, units, units).train(training)
    kept = layer._compete(values.expand(40_000, units))
    assert ((kept != 0).sum(dim=1) == 1).all()
    assert ((kept == 0) | (kept == values)).all()
    assert torch.allclose((kept != 0).float().mean(dim=0), values.softmax(dim=0), atol=0.01)


def test_relaxed_gates_open_as_often_as_their_probability():
    gates = relaxations.draw_gates(torch.full((40_000,), 0.3).logit(), torch.tensor(0.5))
    assert (gates > 0.5).float().mean().item() == pytest.approx(0.3, abs=0.01)


def test_the_elbo_reaches_every_parameter_and_counts_every_term():
    network = convolutional()
    x, y = torch.randn(6, 1, 12, 12), torch.randint(3, (6,))
    terms = bayes.elbo(network(x), y, network, 100, kl_weight=0.5, winner_weight=1)
    assert terms.winner_kl > 0
    assert terms.loss == terms.negative_log_likelihood + 0.5 * terms.kl + terms.winner_kl
    terms.loss.backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in network.parameters())
    assert copy.deepcopy(network)[0].winner_kl() == 0


def convolutional(units=2):
    return nn.Sequential(
        bayes.StickBreakingConv2d(1, 8, 3, units=units),
        nn.MaxPool2d(2),
        bayes.StickBreakingConv2d(8, 6, 3, padding=1, units=units),
        nn.Flatten(),
        bayes.lwta_head(6 * 25, 3, (10,), units),
    )


@pytest.mark.parametrize("units", [1, 2])
@torch.no_grad()
def test_pruning_removes_what_is_dead_and_changes_no_output(units):
    network = convolutional(units).double().eval()
    first, second, hidden, last = layers = [
        layer for layer in network.modules() if isinstance(layer, bayes.StickBreakingLayer)
    ]
    for layer in layers:  # no noise, and winners so clear that no draw changes them
        layer.weight_rho.fill_(-60)
        layer.bias_mean.normal_(0, 1e6)
    first.gate_logit[1] = -5
    last.gate_logit[:, :units] = -5
    hidden.gate_logit[1:, : 25 * units] = -5  # the only block that reads these maps is itself dead

    pruned = bayes.prune(network)
    assert pruned[0].weight_mean.shape == (8 - units, 1, 3, 3)
    assert pruned[2].weight_mean.shape == (6 - units, 8 - units, 3, 3)
    assert pruned[4][0].weight_mean.shape == (10 - units, (6 - units) * 25)
    assert second.weight_mean.shape == pruned[2].unpruned_shape == (6, 8, 3, 3)
    x = 1e6 * torch.randn(5, 1, 12, 12, dtype=torch.float64)
    assert torch.allclose(pruned(x), network(x))


def test_a_limit_keeps_the_most_probable_gates():
    head = bayes.lwta_head(20, 3, (8,))
    with torch.no_grad():
        head[0].gate_logit.uniform_(-1, 1)
    likeliest = head[0].gate_logit >= head[0].gate_logit.flatten().topk(30).values[-1]
    bayes.limit_weights(head, 24 + 61)
    assert bayes.weights_in_use(head) == [60, 24]
    assert torch.equal(head[0].open_gates, likeliest)


@pytest.mark.parametrize(
    "build, cause",
    [
        (lambda: bayes.StickBreakingLinear(4, 5, units=2), "5 outputs do not divide"),
        (lambda: bayes.StickBreakingLinear(4, 4, concentration=0), "concentration"),
        (lambda: bayes.StickBreakingLinear(4, 4)(torch.zeros(2, 3, 4)), r"\(2, 3, 4\)"),
        (lambda: bayes.limit_weights(nn.Linear(2, 2), 3), "stick-breaking layers"),
    ],
)
def test_mistakes_are_named(build, cause):
    with pytest.raises(InputError, match=cause):
        build()
