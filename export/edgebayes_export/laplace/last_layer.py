"""Lays bare the last layer of a deterministic bundle."""

import numpy as np
from msgspec.structs import replace

from edgebayes.bundle import Affine, ArrayInput, Bundle, Dense, LayerHead, Modality
from edgebayes.bundle.layers import draws_noise
from edgebayes.compute import ops, ov, read_graph
from edgebayes.errors import ExportError
from edgebayes.fusion.evidence import Indices
from edgebayes.head.graph_layers import as_graph_head
from edgebayes_export.backbones.surgery import feed, store_reproducibly

MAX_WIDTH = 8192  # of features and of classes; each Kronecker factor is a square matrix


def keep_classes(bundle: Bundle, kept: Indices) -> Bundle:
    """The bundle, uncalibrated, with each head ending in one linear layer of the classes `kept`."""
    return replace(
        bundle,
        labels=tuple(bundle.labels[index] for index in kept),
        modalities={name: _keep(name, it, kept) for name, it in bundle.modalities.items()},
        calibration=None,
    )


def _keep(name: str, modality: Modality, kept: Indices) -> Modality:
    spec, head, backbone = modality.input, modality.head, modality.backbone
    if not isinstance(head, LayerHead) or any(map(draws_noise, head.layers)):
        raise ExportError(f"The {name} head is Bayesian already. Calibrate it instead.")
    match head.layers:
        case (*hidden, Dense() as last):
            weight, bias = last.weight_mean, last.bias_mean
        case (*hidden, Dense() as last, Affine(scale, shift)):
            weight, bias = last.weight_mean * scale[:, None], last.bias_mean * scale + shift
        case _:
            raise ExportError(f"The {name} head does not end in a linear layer.")
    last = Dense(weight[kept], bias[kept])
    if max(last.weight_mean.shape) > MAX_WIDTH:
        raise ExportError(
            f"A Laplace fit takes up to {MAX_WIDTH:,} classes and features, "
            f"and the last layer of {name} has the shape {last.weight_mean.shape}."
        )
    if backbone or not hidden or not isinstance(spec, ArrayInput):
        return Modality(spec, LayerHead(head.features, (*hidden, last)), backbone)
    # Familiarity is measured on a backbone's features, which tell more than the raw input does.
    layers = read_graph(as_graph_head(LayerHead(head.features, tuple(hidden))).graph)
    example = ops.parameter([1, *spec.shape], np.dtype(spec.dtype))
    features = ops.reshape(feed(layers, example), np.array([1, -1]), special_zero=False)
    backbone = store_reproducibly(ov.Model(features, [example]))
    return Modality(spec, LayerHead(weight.shape[1], (last,)), backbone)
