"""Chooses each layer's precision, and packs a head at it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from edgebayes.bundle import Convolution, Floats, LayerHead, PackedHead, Winners
from edgebayes.bundle.layers import Pair
from edgebayes.bundle.packed import Bits, Maps, PackedLayer, pack_bits
from edgebayes.errors import ExportError
from edgebayes.fusion.evidence import Flags
from edgebayes_export.compression.damage import Damage, Reference, affordable
from edgebayes_export.compression.precision import Precision
from edgebayes_export.compression.pruning import (
    Weighted,
    connections,
    remove_dead_units,
    weighted_layers,
)

# Rounding may move the probabilities this far, or by this share of what another seed does.
_HARMLESS_DISTANCE = 0.002
_HARMLESS_SHARE_OF_CHANCE = 0.5

Part = tuple[int, str]  # a layer's index, and "weight_mean" or "weight_std"


@dataclass(frozen=True)
class Compressed:
    """A packed `head`, each packed layer's precision by its index, and what `rounding` did to the
    predictions for so many `inputs`, beside what `chance`, another seed, does."""

    head: PackedHead
    precisions: dict[int, Precision]
    inputs: int
    rounding: Damage
    chance: Damage

    def report(self) -> dict[str, Any]:
        """For a bundle's provenance. `added_bits` are those beyond the rule, layer by layer."""
        ruled = [(it.rule, it.places) for it in self.precisions.values() if it.rule is not None]
        return {
            "inputs": self.inputs,
            "rounding": asdict(self.rounding),
            "another_seed": asdict(self.chance),
            "added_bits": [max(places - rule, 0) for rule, places in ruled],
        }


def summarise_report(report: Mapping[str, Any]) -> str:
    """`Compressed.report`, with what an export adds to it, in words."""
    causes = {"pruning": "pruning", "rounding": "rounding", "another_seed": "another seed"}
    effects = ", ".join(
        f"{title} {report[key]['distance']:.4f} ({report[key]['changed']:.1%})"
        for key, title in causes.items()
        if key in report
    )
    inputs = f"{report['inputs']} inputs"
    if made_up := report.get("made_up_inputs"):
        inputs += f", {made_up} of them made up"
    text = f"Packed. Shift in probabilities (labels changed) on {inputs}: {effects}."
    if any(added := report["added_bits"]):
        text += f" The variances asked for too few bits, so the layers got {added} more."
    return text


def compress(
    head: LayerHead,
    features: Floats,
    *,
    originals: Mapping[int, Pair] | None = None,
    point_weights: bool = False,
) -> Compressed:
    """Prune `head`, and pack it at a precision that does no harm on `features` (N, F).

    `originals` has the (outputs, inputs) of layers that were pruned before. Weights that have no
    variance stay in float32, unless `point_weights` asks for those too.
    """
    shapes = {index: it.weight_mean.shape[:2] for index, it in weighted_layers(head).items()}
    shapes |= originals or {}
    head = remove_dead_units(head)
    layouts = {
        index: _Layout.of(head, index)
        for index, layer in weighted_layers(head).items()
        if point_weights or layer.weight_std is not None
    }
    precisions = {index: Precision.of(it.means, it.stds) for index, it in layouts.items()}
    precisions = _add_bits(head, precisions, Reference(head, affordable(head, features)))
    layers = (
        layouts[index].pack(precisions[index], shapes[index]) if index in layouts else layer
        for index, layer in enumerate(head.layers)
    )
    packed = PackedHead(head.features, tuple(layers))
    unpacked = packed.unpack()
    _check_unpacking(unpacked, _rounded(head, precisions, _parts(precisions)))
    whole = Reference(head, features)
    return Compressed(packed, precisions, len(features), whole.damage(unpacked), whole.chance())


def _add_bits(
    head: LayerHead, precisions: dict[int, Precision], reference: Reference
) -> dict[int, Precision]:
    """Give one more bit to whatever does most harm when rounded alone, until all do little."""
    precisions, parts = dict(precisions), _parts(precisions)
    harmless = max(_HARMLESS_DISTANCE, _HARMLESS_SHARE_OF_CHANCE * reference.chance().distance)

    def harm(chosen: Iterable[Part]) -> float:
        return reference.damage(_rounded(head, precisions, chosen)).distance

    alone: dict[Part, float] = {}
    while (together := harm(parts)) > harmless:
        finer = {part: it for part in parts if (it := precisions[part[0]].finer(part[1]))}
        if not finer:
            raise ExportError(
                f"Even at full precision, packing moves the probabilities by {together:.3g}."
            )
        alone |= {part: harm([part]) for part in finer if part not in alone}
        worst = max(finer, key=alone.__getitem__)
        precisions[worst[0]] = finer[worst]
        del alone[worst]
    return precisions


def _parts(precisions: dict[int, Precision]) -> list[Part]:
    stds = [(index, "weight_std") for index, it in precisions.items() if it.rule is not None]
    return [(index, "weight_mean") for index in precisions] + stds


def _check_unpacking(unpacked: LayerHead, rounded: LayerHead) -> None:
    """Winners are noisy, so a check on passes alone would miss a few misplaced weights."""
    found = weighted_layers(unpacked)
    for index, layer in weighted_layers(rounded).items():
        for name in ("weight_mean", "weight_std"):
            expected = getattr(layer, name)
            if expected is not None and not np.allclose(
                getattr(found[index], name), expected, 1e-6, 0
            ):
                raise ExportError(f"Layer {index} does not unpack to its rounded weights.")


def _rounded(head: LayerHead, precisions: dict[int, Precision], parts: Iterable[Part]) -> LayerHead:
    layers = list(head.layers)
    for index, name in parts:
        precision = precisions[index]
        rounding = precision.round_means if name == "weight_mean" else precision.round_stds
        layers[index] = replace(layers[index], **{name: rounding(getattr(layers[index], name))})
    return LayerHead(head.features, tuple(layers))


@dataclass(frozen=True)
class _Layout:
    """The weights of `layer` that are in use: `gates` (blocks, inputs) over blocks of `units`."""

    layer: Weighted
    units: int
    gates: Flags

    @classmethod
    def of(cls, head: LayerHead, index: int) -> "_Layout":
        layer, *after = head.layers[index : index + 2]
        assert isinstance(layer, Weighted)
        used = connections(layer)
        units = after[0].units if after and isinstance(after[0], Winners) else 1
        if len(used) % units or (used[::units].repeat(units, axis=0) != used).any():
            units = 1
        gates = used[::units]
        # A point weight that happens to be 0 is not worth a bit for every other.
        return cls(layer, units, gates | (layer.weight_std is None))

    @property
    def means(self) -> Floats:
        return self._in_use(self.layer.weight_mean)

    @property
    def stds(self) -> Floats | None:
        return None if self.layer.weight_std is None else self._in_use(self.layer.weight_std)

    def pack(self, precision: Precision, original: Pair) -> PackedLayer:
        layer, stds, read = self.layer, self.stds, np.asarray(self.gates.any(axis=0))
        return PackedLayer(
            shape=layer.weight_mean.shape,
            means=precision.pack_means(self.means),
            log_stds=None if stds is None else precision.pack_stds(stds),
            bias_mean=layer.bias_mean,
            bias_std=layer.bias_std,
            units=self.units,
            read=_unless_all(read),
            gates=_unless_all(self.gates[:, read]),
            maps=Maps(layer.height, layer.width, layer.stride, layer.padding)
            if isinstance(layer, Convolution)
            else None,
            fraction_bits=precision.rule,
            original=original,
        )

    def _in_use(self, weights: Floats) -> Floats:
        return weights[self.gates.repeat(self.units, axis=0)].ravel()


def _unless_all(flags: Flags) -> Bits | None:
    return None if flags.all() else pack_bits(flags)
