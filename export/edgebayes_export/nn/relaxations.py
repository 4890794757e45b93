"""The discrete and bounded variables of SB-LWTA: differentiable draws, and their KL terms."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_EULER = 0.5772156649015329
_EDGE = 1e-6  # keeps uniform draws away from 0 and 1, where their logarithms diverge


def draw_log_sticks(a: Tensor, b: Tensor) -> Tensor:
    """The logarithms of Kumaraswamy(a, b) draws, by the inverse of its distribution function."""
    return torch.log(-torch.expm1(_uniform_like(a).log() / b)).clamp(max=-_EDGE) / a


def stick_kl(a: Tensor, b: Tensor, concentration: float) -> Tensor:
    """KL(Kumaraswamy(a, b) ‖ Beta(concentration, 1)), elementwise. Against this prior it is exact."""
    mean_log_stick = -(_EULER + torch.digamma(b) + 1 / b) / a
    return (a - concentration) * mean_log_stick + torch.log(a * b / concentration) - (b - 1) / b


def draw_gates(logits: Tensor, temperature: Tensor) -> Tensor:
    """Gumbel-softmax draws of Bernoulli(sigmoid(logits)), between 0 and 1."""
    return torch.sigmoid((logits + _uniform_like(logits).logit()) / temperature)


def gate_kl(logits: Tensor, log_prior: Tensor) -> Tensor:
    """KL(Bernoulli(sigmoid(logits)) ‖ Bernoulli(exp(log_prior))), elementwise."""
    prior_log_closed = torch.log(-torch.expm1(log_prior))
    log_odds_ratio = logits - (log_prior - prior_log_closed)
    return logits.sigmoid() * log_odds_ratio - functional.softplus(logits) - prior_log_closed


def draw_winners(rivals: Tensor) -> Tensor:
    """One-hot draws from the softmax of (batch, blocks, units, ...) over its units."""
    bounds = rivals.softmax(dim=2).cumsum(dim=2)[:, :, :-1]
    passed = (bounds <= torch.rand_like(rivals[:, :, :1])).to(rivals.dtype)
    ones = torch.ones_like(rivals[:, :, :1])
    return torch.cat([ones, passed], dim=2) - torch.cat([passed, 0 * ones], dim=2)


def draw_relaxed_winners(rivals: Tensor, temperature: Tensor) -> Tensor:
    """`draw_winners`, with the gradient of its Gumbel-softmax relaxation.

    The values stay one-hot, so training meets the same noise as prediction.
    """
    scores = rivals - (-_uniform_like(rivals).log()).log()
    shifted = scores - scores.detach().amax(dim=2, keepdim=True)
    relaxed = (shifted / temperature).softmax(dim=2)
    return (shifted == 0).to(relaxed.dtype) + (relaxed - relaxed.detach())


def winner_kl(rivals: Tensor) -> Tensor:
    """KL(softmax of each block ‖ uniform), summed over blocks and positions: (batch,)."""
    log_chances = rivals.log_softmax(dim=2)
    return (log_chances.exp() * (log_chances + math.log(rivals.shape[2]))).flatten(1).sum(dim=1)


def _uniform_like(like: Tensor) -> Tensor:
    return torch.rand_like(like).clamp(_EDGE, 1 - _EDGE)
