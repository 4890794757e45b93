"""Makes a network of stick-breaking layers smaller, during training or after it."""

import copy
from collections.abc import Iterator, Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from edgebayes.errors import InputError
from edgebayes_export.nn.stick_breaking import (
    StickBreakingConv2d,
    StickBreakingLayer,
    StickBreakingLinear,
    stick_breaking_layers,
)

# These act on each unit or map alone, and leave zero at zero.
_TRANSPARENT = (nn.ReLU, nn.LeakyReLU, nn.MaxPool2d, nn.AvgPool2d, nn.Identity)
_CLOSED_FOR_GOOD = -30.0  # a logit at which no gradient is left to open the gate again


def prune(module: nn.Module) -> nn.Module:
    """A copy without the dead blocks of each `nn.Sequential` in it, nor the weights that read them.

    A block is dead when no open gate reads it, or when it is a pruned kernel. In eval mode the
    copy has exactly the module's distribution, and it can be trained further.
    """
    pruned = copy.deepcopy(module)
    for writer, reader in _prunable_pairs(pruned):
        _keep_blocks(writer, reader, _alive(writer, reader))
    return pruned


def prune_like(module: nn.Module, state_dict: Mapping[str, Tensor]) -> None:
    """Shrink `module` in place, so that it can load a `state_dict` that was saved after `prune`.

    Only the widths that pruning could have lowered change. Any other misfit still fails to load.
    """
    names = {layer: name for name, layer in module.named_modules()}
    for writer, reader in _prunable_pairs(module):
        biases = state_dict.get(f"{names[writer]}.bias_mean", writer.bias_mean)
        blocks, kept = len(writer.gate_logit), biases.numel() // writer.units
        if 0 < kept < blocks:
            first = torch.arange(blocks, device=writer.gate_logit.device) < kept
            _keep_blocks(writer, reader, first)


@torch.no_grad()
def limit_weights(module: nn.Module, weights: int) -> None:
    """Close the least probable gates of `module`, until at most `weights` weights are in use.

    Lower the limit gradually during training, so that the rest of the network can make up for it.
    """
    layers = stick_breaking_layers(module)
    if not layers or weights < 1:
        raise InputError("limit_weights needs stick-breaking layers, and a limit of at least 1.")
    logits = torch.cat([layer.gate_logit.flatten() for layer in layers])
    counts = [layer.gate_logit.numel() for layer in layers]
    sizes = torch.cat([_weights_behind_each_gate(layer) for layer in layers])
    order = logits.argsort(descending=True, stable=True)
    logits[order[sizes[order].cumsum(dim=0) > weights]] = _CLOSED_FOR_GOOD
    for layer, limited in zip(layers, logits.split(counts), strict=True):
        layer.gate_logit.copy_(limited.view_as(layer.gate_logit))


def weights_in_use(module: nn.Module) -> list[int]:
    """For each stick-breaking layer, the weights behind the open gates that `prune` leaves."""
    layers = stick_breaking_layers(prune(module))
    return [int(layer.posterior()[1].count_nonzero()) for layer in layers]


def _weights_behind_each_gate(layer: StickBreakingLayer) -> Tensor:
    gates = layer.gate_logit.flatten()
    return torch.full_like(gates, layer.weight_mean.numel() // len(gates), dtype=torch.long)


def _prunable_pairs(module: nn.Module) -> Iterator[tuple[StickBreakingLayer, StickBreakingLayer]]:
    """Removing a block can leave an earlier one unread, so the last pair of a chain comes first."""
    for chain in module.modules():
        if type(chain) is nn.Sequential:
            for writer, reader in reversed(list(_neighbours(chain))):
                if _uses(module, writer) == _uses(module, reader) == 1:
                    yield writer, reader


def _flatten(chain: nn.Module) -> Iterator[nn.Module]:
    if type(chain) is not nn.Sequential:
        yield chain
        return
    for child in chain:
        yield from _flatten(child)


def _neighbours(chain: nn.Sequential) -> Iterator[tuple[StickBreakingLayer, StickBreakingLayer]]:
    """Pairs in which the second layer reads the outputs of the first, in their order."""
    layers = [layer for layer in _flatten(chain) if not _keeps_units_apart(layer)]
    for writer, reader in pairwise(layers):
        if isinstance(writer, StickBreakingLayer) and isinstance(reader, StickBreakingLayer):
            yield writer, reader


def _keeps_units_apart(layer: nn.Module) -> bool:
    return type(layer) in _TRANSPARENT or (type(layer) is nn.Flatten and layer.start_dim == 1)


def _uses(module: nn.Module, layer: nn.Module) -> int:
    return sum(other is layer for _, other in module.named_modules(remove_duplicate=False))


def _alive(writer: StickBreakingLayer, reader: StickBreakingLayer) -> Tensor:
    blocks = len(writer.gate_logit)
    alive = writer.gate_logit.new_ones(blocks, dtype=torch.bool)
    if isinstance(writer, StickBreakingConv2d):
        alive &= writer.open_gates[:, 0]
    if isinstance(reader, StickBreakingLinear):
        alive &= reader.open_gates.any(dim=0).view(blocks, -1).any(dim=1)
    alive[0] |= not alive.any()  # a layer cannot be empty
    return alive


def _keep_blocks(writer: StickBreakingLayer, reader: StickBreakingLayer, alive: Tensor) -> None:
    outputs = alive.repeat_interleave(writer.units)
    _keep(writer, ("gate_logit", "stick_log_a", "stick_log_b"), alive)
    _keep(writer, ("weight_mean", "weight_rho", "bias_mean"), outputs)
    inputs = alive.repeat_interleave(reader.weight_mean.shape[1] // len(alive))
    _keep(reader, ("weight_mean", "weight_rho"), inputs, axis=1)
    if isinstance(reader, StickBreakingLinear):
        _keep(reader, ("gate_logit",), inputs, axis=1)


def _keep(layer: nn.Module, names: tuple[str, ...], chosen: Tensor, axis: int = 0) -> None:
    for name in names:
        old = layer.get_parameter(name)
        kept = old.detach().index_select(axis, chosen.nonzero()[:, 0])
        layer.register_parameter(name, nn.Parameter(kept, old.requires_grad))
