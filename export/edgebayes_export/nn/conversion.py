"""Variational networks that start from trained deterministic ones."""

import copy

from torch import nn

from edgebayes_export.nn.layers import VariationalConv2d, VariationalLinear

# These read their children's `weight` instead of calling them.
_READS_WEIGHTS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


def make_variational(
    module: nn.Module, relative_std: float = 0.1, prior_std: float = 1.0
) -> nn.Module:
    """A copy of `module` in which each plain `Linear` and `Conv2d` is variational.

    Each posterior is centred on the trained weight w, with standard deviation relative_std·|w|.
    Subclasses of those layers, and torch's attention blocks, stay deterministic.
    """
    replacements: dict[int, nn.Module] = {}

    def visit(layer: nn.Module) -> None:
        if type(layer) is nn.Linear:
            replacements[id(layer)] = VariationalLinear.from_deterministic(
                layer, relative_std, prior_std
            )
        elif type(layer) is nn.Conv2d:
            replacements[id(layer)] = VariationalConv2d.from_deterministic(
                layer, relative_std, prior_std
            )
        elif not isinstance(layer, _READS_WEIGHTS):
            for child in layer.children():
                visit(child)

    visit(module)
    return copy.deepcopy(module, memo=replacements)  # a layer used twice stays one layer
