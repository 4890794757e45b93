"""Takes out of a chain of layers the units and feature maps that cannot affect its logits."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from edgebayes.bundle import (
    Activation,
    Affine,
    Convolution,
    Dense,
    Layer,
    LayerHead,
    MaxPool,
    Winners,
)
from edgebayes.fusion.evidence import Flags

Weighted = Dense | Convolution


def weighted_layers(head: LayerHead) -> dict[int, Weighted]:
    return {index: it for index, it in enumerate(head.layers) if isinstance(it, Weighted)}


def connections(layer: Weighted) -> Flags:
    """(outputs, inputs): where a weight, or any weight of a kernel, is not the constant 0."""
    used = layer.weight_mean != 0
    if layer.weight_std is not None:
        used |= layer.weight_std != 0
    return np.asarray(used.reshape(*used.shape[:2], -1).any(axis=2))


def remove_dead_units(head: LayerHead) -> LayerHead:
    """A head with the same distribution of logits, whose layers keep their places.

    A block of rivals, or a unit that has none, is dead if nothing reads it or it is always zero.
    """
    layers, widths = list(head.layers), head.widths
    # Removing a unit can leave an earlier one unread, so the last go first.
    for first, last in reversed(list(pairwise(weighted_layers(head)))):
        writer, *between, reader = layers[first : last + 1]
        assert isinstance(writer, Weighted)
        assert isinstance(reader, Weighted)
        if _keeps_apart(len(writer.bias_mean), [*between, reader], widths[first + 1 : last + 1]):
            alive = _alive(writer, between, reader)
            kept = (_keep_inputs(layer, alive) for layer in (*between, reader))
            layers[first : last + 1] = _keep_outputs(writer, alive), *kept
    return LayerHead(head.features, tuple(layers))


def _keeps_apart(units: int, layers: Sequence[Layer], widths: Sequence[int]) -> bool:
    """Whether `layers`, given `widths` values, see the same `units` maps, not reshaped."""
    for layer, width in zip(layers, widths, strict=True):
        if isinstance(layer, Convolution | MaxPool) and layer.channels != units:
            return False
        if isinstance(layer, Winners) and layer.positions * units != width:
            return False
    return True


def _alive(writer: Weighted, between: Sequence[Layer], reader: Weighted) -> Flags:
    units = len(writer.bias_mean)
    speaks = connections(writer).any(axis=1) | (writer.bias_mean != 0)
    if writer.bias_std is not None:
        speaks |= writer.bias_std != 0
    for layer in between:
        if isinstance(layer, Affine):
            speaks |= layer.shift.reshape(units, -1).any(axis=1)
        elif isinstance(layer, Activation) and layer.function == "sigmoid":
            speaks[:] = True
    heard = connections(reader).any(axis=0).reshape(units, -1).any(axis=1)
    block = math.lcm(*(layer.units for layer in between if isinstance(layer, Winners)))
    alive = np.asarray((speaks & heard).reshape(-1, block).any(axis=1))
    alive[0] |= not alive.any()  # a layer cannot be empty
    return alive.repeat(block)


def _keep_outputs(layer: Weighted, kept: Flags) -> Weighted:
    names = ("weight_mean", "bias_mean", "weight_std", "bias_std")
    arrays = {name: getattr(layer, name) for name in names}
    return replace(layer, **{name: it[kept] for name, it in arrays.items() if it is not None})


def _keep_inputs(layer: Layer, kept: Flags) -> Layer:
    match layer:
        case Dense() | Convolution():
            inputs = kept.repeat(layer.weight_mean.shape[1] // len(kept))
            std = None if layer.weight_std is None else layer.weight_std.compress(inputs, axis=1)
            mean = layer.weight_mean.compress(inputs, axis=1)
            return replace(layer, weight_mean=mean, weight_std=std)
        case Affine():
            values = kept.repeat(len(layer.scale) // len(kept))
            return Affine(layer.scale[values], layer.shift[values])
        case MaxPool():
            return replace(layer, channels=int(kept.sum()))
    return layer
