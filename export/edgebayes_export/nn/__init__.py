"""Mean-field variational layers for PyTorch, their loss, and the paper's head."""

from edgebayes_export.nn.conversion import make_variational
from edgebayes_export.nn.ensemble import Ensemble
from edgebayes_export.nn.heads import MonteCarloDropout, three_layer_head
from edgebayes_export.nn.layers import VariationalConv2d, VariationalLayer, VariationalLinear
from edgebayes_export.nn.loss import Elbo, elbo, kl_divergence

__all__ = [
    "Elbo",
    "Ensemble",
    "MonteCarloDropout",
    "VariationalConv2d",
    "VariationalLayer",
    "VariationalLinear",
    "elbo",
    "kl_divergence",
    "make_variational",
    "three_layer_head",
]
