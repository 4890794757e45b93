"""Compresses the head of an exported module, and gives the module the same rounded weights."""

import warnings
from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from edgebayes.bundle import Floats, Head, LayerHead, Modality
from edgebayes.bundle.layers import MAX_UNITS
from edgebayes.compute import CompiledGraph
from edgebayes.errors import ExportError
from edgebayes_export.checking import check_passes
from edgebayes_export.compression import Compressed, compress, remove_dead_units
from edgebayes_export.compression.damage import Reference, with_variations
from edgebayes_export.compression.precision import Precision
from edgebayes_export.compression.pruning import connections, weighted_layers
from edgebayes_export.importing import Traced
from edgebayes_export.importing.probe import describe_layer
from edgebayes_export.nn import StickBreakingLayer, VariationalLinear
from edgebayes_export.nn.layers import inverse_softplus

_NOTABLE_DISTANCE = 0.02


def shrink(
    modality: Modality,
    traced: Traced,
    origins: dict[int, str],
    examples: list[Tensor],
    inputs: Tensor | None,
    pack: bool | None,
) -> tuple[Modality, dict[str, Any] | None]:
    """The modality to write, after its self-check, and what compression did to it, if anything.

    `origins` names the layer of the module behind each noisy layer of the head. The damage is
    measured on `inputs`, or else on the first example. This changes `traced.module`.
    """
    head, gated = modality.head, bool(traced.stick_breaking)
    packs = (gated if pack is None else pack) and _can_pack(head, insist=bool(pack))
    if not (isinstance(head, LayerHead) and (gated or packs)):
        check_passes(modality, traced, examples[-1])
        return modality, None

    pruned = remove_dead_units(head)
    origins = {index: origins[index] for index in weighted_layers(head) if index in origins}
    _refuse_empty_layers(pruned, traced.module, origins)
    written = checked = replace(modality, head=pruned)
    report = None
    if packs:
        layers = {index: traced.module.get_submodule(name) for index, name in origins.items()}
        features = _features(modality, examples[0] if inputs is None else inputs)
        compressed, report = _pack(head, layers, features)
        written = replace(modality, head=compressed.head)
        # Another library's layers cannot be given rounded weights, so they vouch for the unrounded.
        if _round_module(layers, compressed.precisions):
            checked = written
    check_passes(checked, traced, examples[-1])
    return written, report


def _pack(
    head: LayerHead, layers: dict[int, nn.Module], given: Floats
) -> tuple[Compressed, dict[str, Any]]:
    """Compress `head`, which was made from `layers`, and report on features `given` (N, F)."""
    features = with_variations(given)
    sticks = {index: it for index, it in layers.items() if isinstance(it, StickBreakingLayer)}
    originals = {i: (it.unpruned_shape[0], it.unpruned_shape[1]) for i, it in sticks.items()}
    compressed = compress(head, features, originals=originals)
    report = compressed.report() | {"made_up_inputs": len(features) - len(given)}
    if sticks:
        report["pruning"] = _pruning_damage(head, sticks, features)
    return compressed, report


def _can_pack(head: Head, *, insist: bool) -> bool:
    if isinstance(head, LayerHead):
        if any(layer.weight_std is not None for layer in weighted_layers(head).values()):
            return True
        cause = "it has no Gaussian weights, whose variances set the precision"
    else:
        cause = (
            "it is not a chain of dense layers, stick-breaking convolutions, max pools without "
            "ceil_mode or dilation, batch norm, dropout and activations, "
            f"with up to {MAX_UNITS} units a block"
        )
    if insist:
        raise ExportError(f"The head cannot be packed: {cause}.")
    warnings.warn(f"The head is stored at full size, as {cause}.", stacklevel=2)
    return False


def _refuse_empty_layers(head: LayerHead, module: nn.Module, origins: dict[int, str]) -> None:
    for index, layer in weighted_layers(head).items():
        if index in origins and not connections(layer).any():
            raise ExportError(
                f"{describe_layer(module, origins[index])} has every gate closed that leads to the "
                "logits, so they do not depend on the input. Train with a lower KL weight."
            )


def _features(modality: Modality, inputs: Tensor) -> Floats:
    rows = inputs.numpy()
    if modality.backbone:
        backbone = CompiledGraph(modality.backbone)
        rows = np.concatenate([backbone(row[None]).copy() for row in rows])
    return rows.reshape(len(rows), -1)


def _pruning_damage(
    head: LayerHead, sticks: dict[int, StickBreakingLayer], features: Floats
) -> dict[str, float]:
    """Of `head`, against the same with every gate at its posterior mean."""
    layers = list(head.layers)
    for index, layer in sticks.items():
        mean, std, bias = (part.numpy() for part in layer.gated(layer.gate_probability))
        # The head's bias may include what the module adds after the layer.
        bias = weighted_layers(head)[index].bias_mean + (bias - layer.posterior()[2].numpy())
        layers[index] = replace(layers[index], weight_mean=mean, weight_std=std, bias_mean=bias)
    damage = Reference(LayerHead(head.features, tuple(layers)), features).damage(head)
    if damage.distance > _NOTABLE_DISTANCE:
        warnings.warn(
            f"Pruning moves the probabilities by {damage.distance:.3f}: many gates are nearly "
            "closed but still matter. Train for longer.",
            stacklevel=2,
        )
    return asdict(damage)


def _round_module(layers: dict[int, nn.Module], precisions: dict[int, Precision]) -> bool:
    """Round the posteriors of the module's own layers, if that can be done for all of them."""
    uses = Counter(layers[index] for index in precisions)
    if not all(
        isinstance(layer, StickBreakingLayer | VariationalLinear) and count == 1
        for layer, count in uses.items()
    ):
        return False
    for index, precision in precisions.items():
        if isinstance(layer := layers[index], StickBreakingLayer):
            mean, std, bias = layer.posterior()
            rounded = *_rounded(precision, mean, std), bias
            vars(layer)["posterior"] = lambda rounded=rounded: rounded
        elif isinstance(layer, VariationalLinear):
            mean, std = _rounded(precision, layer.weight_mean, layer.weight_std)
            layer.weight_mean.copy_(mean)
            layer.weight_rho.copy_(inverse_softplus(std))
    return True


def _rounded(precision: Precision, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    means, stds = precision.round_means(mean.numpy()), precision.round_stds(std.numpy())
    return torch.from_numpy(means), torch.from_numpy(stds)
