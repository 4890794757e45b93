"""Variational and SB-LWTA layers for PyTorch, their loss, and the papers' heads."""

from edgebayes_export.nn.conversion import make_variational
from edgebayes_export.nn.ensemble import Ensemble
from edgebayes_export.nn.heads import MonteCarloDropout, lwta_head, three_layer_head
from edgebayes_export.nn.layers import VariationalConv2d, VariationalLayer, VariationalLinear
from edgebayes_export.nn.loss import Elbo, elbo, kl_divergence
from edgebayes_export.nn.pruning import limit_weights, prune, prune_like, weights_in_use
from edgebayes_export.nn.stick_breaking import (
    StickBreakingConv2d,
    StickBreakingLayer,
    StickBreakingLinear,
    anneal,
)

__all__ = [
    "Elbo",
    "Ensemble",
    "MonteCarloDropout",
    "StickBreakingConv2d",
    "StickBreakingLayer",
    "StickBreakingLinear",
    "VariationalConv2d",
    "VariationalLayer",
    "VariationalLinear",
    "anneal",
    "elbo",
    "kl_divergence",
    "limit_weights",
    "lwta_head",
    "make_variational",
    "prune",
    "prune_like",
    "three_layer_head",
    "weights_in_use",
]
