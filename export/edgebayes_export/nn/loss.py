"""The evidence lower bound."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgebayes.errors import InputError
from edgebayes_export.nn.layers import VariationalLayer
from edgebayes_export.nn.stick_breaking import stick_breaking_layers


@dataclass(frozen=True)
class Elbo:
    """The negative ELBO and its terms, all scalars in nats per example.

    `kl` is the parameters' summed KL over the data set's size, and `winner_kl` is that of SB-LWTA's
    winners, which each example has for itself.
    """

    loss: Tensor
    negative_log_likelihood: Tensor
    kl: Tensor
    winner_kl: Tensor


def kl_divergence(module: nn.Module) -> Tensor:
    """KL(posterior ‖ prior) in nats, summed over every variational parameter of `module`."""
    layers = (layer for layer in module.modules() if isinstance(layer, VariationalLayer))
    return sum((layer.kl_divergence() for layer in layers), torch.zeros(()))


def elbo(
    logits: Tensor,
    targets: Tensor,
    module: nn.Module,
    dataset_size: int,
    kl_weight: float = 1.0,
    winner_weight: float | None = None,
) -> Elbo:
    """The loss of one batch: `logits` (batch, classes) from `module`, and class indices (batch,).

    `dataset_size` counts the whole training set. A `kl_weight` under 1 tempers the posterior.
    A `winner_weight` of 1 completes the bound, but leaves the winners to chance. The default is
    `kl_weight / dataset_size`, which scales their term as the parameters' is scaled.
    """
    if dataset_size < 1 or not kl_weight >= 0 or not (winner_weight or 0) >= 0:
        raise InputError(
            f"The ELBO needs dataset_size >= 1, kl_weight >= 0 and winner_weight >= 0, "
            f"got {dataset_size}, {kl_weight} and {winner_weight}."
        )
    if winner_weight is None:
        winner_weight = kl_weight / dataset_size
    negative_log_likelihood = functional.cross_entropy(logits, targets)
    kl = kl_divergence(module) / dataset_size
    winner_kl = sum((layer.winner_kl() for layer in stick_breaking_layers(module)), torch.zeros(()))
    loss = negative_log_likelihood + kl_weight * kl + winner_weight * winner_kl
    return Elbo(loss, negative_log_likelihood, kl, winner_kl)
