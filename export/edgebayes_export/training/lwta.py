"""The SB-LWTA head of `train`: its size, where it starts, and how its gates are closed.

The settings were chosen on ucf7's training clips, on folds by group.
"""

import math

import numpy as np
import torch
from torch import nn

from edgebayes_export.nn import anneal, limit_weights, lwta_head
from edgebayes_export.nn.stick_breaking import stick_breaking_layers

_KEPT_SHARE = 0.5  # of the weights, at most
_THINNING = (0.15, 0.65)  # the part of the training over which the limit falls to that
_STEPS_A_THINNING = 10


def components(classes: int) -> int:
    """How many the projection keeps. It is nearly all of the head's bytes."""
    return max(classes, 128)


@torch.no_grad()
def untrained_head(features: int, classes: int) -> nn.Module:
    """One hidden layer, since a second one's winners only add noise on so few clips.

    Half-open gates and wide posteriors regularise it, and small means leave little of their random
    start in the result.
    """
    head = lwta_head(features, classes, [2 * int(np.clip(classes, 32, 256))])
    for layer in stick_breaking_layers(head):
        layer.prior_std = math.sqrt(2 / layer.weight_mean.shape[1])
        layer.weight_mean.mul_(0.3)
        layer.weight_rho.fill_(math.log(0.7 * layer.prior_std))
        layer.gate_logit.zero_()
    return head


def advance(head: nn.Module, step: int, steps: int) -> None:
    """Prepare `head` for this step. In so few, the KL term alone would close hardly a gate."""
    anneal(head, step / steps)
    if step % _STEPS_A_THINNING == 0:
        weights = sum(layer.weight_mean.numel() for layer in stick_breaking_layers(head))
        progress = float(np.interp(step / steps, _THINNING, (0, 1)))
        limit_weights(head, math.ceil(weights * _KEPT_SHARE**progress))
