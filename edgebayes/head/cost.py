"""A measure of what one pass costs, which depends on the head alone and not on the machine."""

import math

from edgebayes.bundle import Convolution, Dense, Head, LayerHead, unpacked
from edgebayes.bundle.graph_head import GraphHead
from edgebayes.bundle.layers import draws_noise
from edgebayes.compute import read_graph

_PRODUCTS_A_VALUE = 32


def values_per_pass(head: Head, method: str) -> int:
    """How many values each pass has to itself: the weights that it draws, and all that follows.

    A value takes roughly half a nanosecond.
    """
    head = unpacked(head)
    return _in_layers(head, method) if isinstance(head, LayerHead) else _in_graph(head)


def _in_layers(head: LayerHead, method: str) -> int:
    values = 0
    for layer, width in zip(head.layers, head.widths[1:], strict=True):
        if values or draws_noise(layer):
            values += width
            values += layer.operations // _PRODUCTS_A_VALUE if isinstance(layer, Convolution) else 0
        if method == "weights" and isinstance(layer, Dense) and layer.weight_std is not None:
            values += layer.weight_std.size
    return values


def _in_graph(head: GraphHead) -> int:
    model = read_graph(head.graph)
    noisy = {parameter.get_instance_id() for parameter in model.get_parameters()[1:]}
    values = 0
    for operation in model.get_ordered_ops():
        if any(it.get_node().get_instance_id() in noisy for it in operation.input_values()):
            noisy.add(operation.get_instance_id())
            shapes = (output.partial_shape for output in operation.outputs())
            values += sum(math.prod(it.to_shape()) for it in shapes if it.is_static)
    return values
