"""The discrete and bounded variables of SB-LWTA: differentiable draws, and their KL terms."""

import math

import torch
from torch import Tensor

_EULER = 0.5772156649015329
_EDGE = 1e-6  # keeps uniform draws away from 0 and 1, where their logarithms diverge


def draw_log_sticks(a: Tensor, b: Tensor) -> Tensor:
    """The logarithms of Kumaraswamy(a, b) draws, by the inverse of its distribution function."""
    return torch.log(-torch.expm1(_uniform_like(a).log() / b)).clamp(max=-_EDGE) / a


def stick_kl(a: Tensor, b: Tensor, concentration: float) -> Tensor:
    """KL(Kumaraswamy(a, b) ‖ Beta(concentration, 1)), elementwise and exact."""
    mean_log_stick = -(_EULER + torch.digamma(b) + 1 / b) / a
    return (a - concentration) * mean_log_stick + torch.log(a * b / concentration) - (b - 1) / b


def draw_gates(logits: Tensor, temperature: Tensor) -> Tensor:
    """Gumbel-softmax draws of Bernoulli(sigmoid(logits)), between 0 and 1."""
    return torch.sigmoid((logits + _logistic_like(logits)) / temperature)


def gate_kl(logits: Tensor, log_prior: Tensor) -> Tensor:
    """KL(Bernoulli(sigmoid(logits)) ‖ Bernoulli(exp(log_prior))), elementwise."""
    prior_log_closed = torch.log(-torch.expm1(log_prior))
    log_odds_ratio = logits - (log_prior - prior_log_closed)
    closed = torch.sigmoid(-logits)
    return (1 - closed) * log_odds_ratio + closed.log() - prior_log_closed


def keep_winners(rivals: Tensor) -> Tensor:
    """(batch, blocks, units, ...), zeroed but for one unit drawn from each block's softmax."""
    bounds = rivals.softmax(dim=2).cumsum(dim=2)[:, :, :-1]
    passed = (bounds <= torch.rand_like(rivals[:, :, :1])).to(rivals.dtype)
    ones = torch.ones_like(rivals[:, :, :1])
    return rivals * (torch.cat([ones, passed], dim=2) - torch.cat([passed, 0 * ones], dim=2))


def keep_relaxed_winners(rivals: Tensor, temperature: Tensor) -> Tensor:
    """`keep_winners`, with the gradient of its Gumbel-softmax relaxation.

    The losers are still exactly zero, so training meets the same noise as prediction.
    """
    if rivals.shape[2] == 2:  # a pair needs half the noise, and a sigmoid for its softmax
        first, second = rivals.unbind(dim=2)
        lead = _logistic_like(first) + first - second
        won = _straight_through(lead.detach().sign().relu_(), torch.sigmoid(lead / temperature))
        return torch.stack([first * won, second * (1 - won)], dim=2)
    scores = rivals - _uniform_like(rivals).log_().neg_().log_()
    behind = scores - scores.detach().amax(dim=2, keepdim=True)
    won = _straight_through(behind.detach().sign().add_(1), (behind / temperature).softmax(dim=2))
    return rivals * won


def winner_kl(rivals: Tensor) -> Tensor:
    """KL(softmax of each block ‖ uniform), summed over blocks and positions: (batch,)."""
    log_chances = rivals.log_softmax(dim=2)
    return (log_chances.exp() * (log_chances + math.log(rivals.shape[2]))).flatten(1).sum(dim=1)


def _straight_through(value: Tensor, relaxed: Tensor) -> Tensor:
    return (relaxed - relaxed.detach()).add_(value)


def _uniform_like(like: Tensor) -> Tensor:
    return torch.empty_like(like).uniform_(_EDGE, 1 - _EDGE)


def _logistic_like(like: Tensor) -> Tensor:
    return torch.rand_like(like).logit_(_EDGE)
