"""A bundle as plain values, for people and for JSON."""

import math
from typing import Any

import msgspec
import numpy as np

from edgebayes.bundle import Bundle, Graph, PackedHead
from edgebayes.bundle.packed import PackedLayer
from edgebayes.fusion import decide


def describe(bundle: Bundle) -> dict[str, Any]:
    """The manifest, with each tensor reduced to its shape and each graph to its size."""
    described = {
        "labels": bundle.labels,
        "windowing": bundle.windowing,
        "modalities": bundle.modalities,
        "calibration": bundle.calibration
        and {
            "error_rate": bundle.calibration.error_rate,
            **vars(decide(bundle.calibration, "calibrated")),
        },
        "provenance": bundle.provenance,
    }
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(described, enc_hook=_summarise))
    for name, modality in bundle.modalities.items():
        if isinstance(modality.head, PackedHead):
            layers = plain["modalities"][name]["head"]["layers"]
            for index, layer in enumerate(modality.head.layers):
                if isinstance(layer, PackedLayer):
                    layers[index] = _what_was_kept(layer)
    return plain


def _what_was_kept(layer: PackedLayer) -> dict[str, Any]:
    """Inputs and outputs are feature maps in a convolution. The bits are those of one weight."""
    outputs, inputs = layer.original
    return {
        "type": "packed_convolution" if layer.maps else "packed_dense",
        "inputs": layer.inputs_read,
        "original_inputs": inputs,
        "outputs": layer.shape[0],
        "original_outputs": outputs,
        "weights": layer.weights_in_use,
        "original_weights": outputs * inputs * math.prod(layer.shape[2:]),
        "fraction_bits": layer.fraction_bits,
        "stored_fraction_bits": -round(math.log2(layer.means.step)),
        "mean_bits": layer.means.bits,
        "std_bits": layer.log_stds.bits if layer.log_stds else 0,
        "bytes": layer.stored_bytes,
    }


def _summarise(value: Any) -> Any:
    if isinstance(value, Graph):
        return f"graph of {(len(value.xml) + len(value.weights)) / 1e6:.1f} MB"
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {'x'.join(map(str, value.shape))}"
    return value.item()
