"""The evidence lower bound."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgebayes.errors import InputError
from edgebayes_export.nn.layers import VariationalLayer


@dataclass(frozen=True)
class Elbo:
    """The negative ELBO per example: `loss = negative_log_likelihood + kl_weight * kl`.

    All three are scalars in nats per example, so `kl` is the summed KL over the data set's size.
    """

    loss: Tensor
    negative_log_likelihood: Tensor
    kl: Tensor


def kl_divergence(module: nn.Module) -> Tensor:
    """KL(posterior ‖ prior) in nats, summed over every variational parameter of `module`."""
    layers = (layer for layer in module.modules() if isinstance(layer, VariationalLayer))
    return sum((layer.kl_divergence() for layer in layers), torch.zeros(()))


def elbo(
    logits: Tensor, targets: Tensor, module: nn.Module, dataset_size: int, kl_weight: float = 1.0
) -> Elbo:
    """The loss of one batch: `logits` (batch, classes) from `module`, and class indices (batch,).

    `dataset_size` counts the whole training set. A `kl_weight` under 1 tempers the posterior.
    """
    if dataset_size < 1 or not kl_weight >= 0:
        raise InputError(
            f"The ELBO needs dataset_size >= 1 and kl_weight >= 0, "
            f"got {dataset_size} and {kl_weight}."
        )
    negative_log_likelihood = functional.cross_entropy(logits, targets)
    kl = kl_divergence(module) / dataset_size
    return Elbo(negative_log_likelihood + kl_weight * kl, negative_log_likelihood, kl)
