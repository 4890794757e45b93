"""Divides a traced pass into the backbone, which runs once, and the head, which runs T times."""

from typing import Any

from numpy.typing import NDArray

from edgebayes.bundle import Affine, Dense, Graph, Head, Layer, LayerHead
from edgebayes.compute import ov
from edgebayes.errors import ExportError
from edgebayes_export.importing import Traced
from edgebayes_export.lowering.graph_head import cut_backbone, split_graph
from edgebayes_export.lowering.patterns import (
    RESHAPES,
    Match,
    Patterns,
    descendants,
    identity,
    size,
)


def split(
    traced: Traced, example: NDArray[Any], *, needs_backbone: bool
) -> tuple[Graph | None, Head, dict[int, str]]:
    """The backbone, if anything is left for one, and the head: a chain wherever that is exact.

    Last comes the name, in the module, of each layer of a chain that draws noise, by its index.
    """
    model = traced.model.clone()
    patterns = Patterns(model, traced.draws, traced.stick_breaking)
    logits = model.get_result().input_value(0)
    if identity(logits.node) not in descendants(model, [patterns.input]):
        raise ExportError("The module's logits do not depend on its input.")

    start, chain = _trailing_chain(patterns, logits)
    if patterns.is_noisy(start):
        return *split_graph(model, patterns, example, needs_backbone=needs_backbone), {}
    is_input = identity(start.node) == identity(patterns.input)
    if is_input and start.element_type == ov.Type.f32 and not needs_backbone:
        return None, *_layer_head(start, chain)  # the native engine is quicker than a second call

    # A model without noise keeps its classifier as the head, so that it has features.
    noisy = [index for index, match in enumerate(chain) if match.draw]
    dense = [index for index, match in enumerate(chain) if isinstance(match.layer, Dense)]
    chain = chain[(noisy or dense[-1:] or [len(chain)])[0] :]
    start = chain[0].source if chain else logits
    return cut_backbone(patterns.input, [start]), *_layer_head(start, chain)


def _trailing_chain(patterns: Patterns, value: ov.Output) -> tuple[ov.Output, list[Match]]:
    """The longest chain of layers that ends in `value`, and what it starts from."""
    if value.node.get_type_name() == "LogSoftmax":  # the runtime's softmax undoes it
        value = value.node.input_value(0)
    chain: list[Match] = []
    while True:
        if value.node.get_type_name() in RESHAPES:
            value = value.node.input_value(0)
        elif match := patterns.layer(value):
            chain.insert(0, match)
            value = match.source
        else:
            return value, chain


def _layer_head(start: ov.Output, chain: list[Match]) -> tuple[LayerHead, dict[int, str]]:
    layers: list[Layer] = []
    origins = {}
    for match in chain:
        layer = match.layer
        if isinstance(layer, Affine) and layers and isinstance(before := layers[-1], Affine):
            layers[-1] = Affine(
                before.scale * layer.scale, before.shift * layer.scale + layer.shift
            )
        else:
            if match.draw:
                origins[len(layers)] = match.draw.layer
            layers.append(layer)
    return LayerHead(size(start), tuple(layers)), origins
