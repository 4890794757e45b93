"""The three-layer head of Subedar et al. (2019), its two baselines, and an SB-LWTA head."""

import itertools
from collections.abc import Sequence
from typing import Literal, get_args

from torch import Tensor, nn
from torch.nn import functional

from edgebayes.errors import InputError
from edgebayes_export.nn.layers import VariationalLinear
from edgebayes_export.nn.stick_breaking import StickBreakingLinear

Method = Literal["variational", "dropout", "deterministic"]


class MonteCarloDropout(nn.Dropout):
    """Dropout that stays on in eval mode."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, training=True)


class TrainingDropout(nn.Dropout):
    """Dropout as a regulariser only. Export drops it, where it would sample `torch.nn.Dropout`."""


def three_layer_head(
    features: int,
    classes: int,
    hidden: Sequence[int] = (256, 128),
    method: Method = "variational",
    dropout: float = 0.5,
) -> nn.Sequential:
    """Dense layers with ReLU between them, from (batch, features) to logits (batch, classes).

    `"variational"` has Gaussian weights and no dropout. The other two have point weights and
    train with `dropout` after each hidden layer; only `"dropout"` keeps it on when predicting.
    """
    if method not in get_args(Method):
        raise InputError(f"method must be one of {get_args(Method)}, got {method!r}.")
    dense = VariationalLinear if method == "variational" else nn.Linear
    widths = (features, *hidden)
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [dense(inputs, outputs), nn.ReLU()]
        if method != "variational":
            layers.append((MonteCarloDropout if method == "dropout" else TrainingDropout)(dropout))
    return nn.Sequential(*layers, dense(widths[-1], classes))


def lwta_head(
    features: int, classes: int, hidden: Sequence[int] = (256, 128), units: int = 2
) -> nn.Sequential:
    """SB-LWTA layers from (batch, features) to logits (batch, classes). `units=1` is SB-ReLU."""
    widths = (features, *hidden)
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers.append(StickBreakingLinear(inputs, outputs, units))
        if units == 1:
            layers.append(nn.ReLU())
    return nn.Sequential(*layers, StickBreakingLinear(widths[-1], classes, units=1))
