"""Cuts and joins OpenVINO graphs that have one input."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edgebayes.bundle import Dense, Graph
from edgebayes.compute import CompiledGraph, ops, ov, store_graph
from edgebayes_export.importing.folding import fold_constants

_CHANNEL_AXES = {"MatMul": -1, "Convolution": 1}
_ARITHMETIC = {"Add", "Subtract", "Multiply", "Divide", "BatchNormInference"}
_MOVES = {"Reshape", "Squeeze", "Unsqueeze", "Transpose"}
_ROUNDING = {"FakeQuantize", "Convert"}
_SQUASHING = {"Softmax", "LogSoftmax", "Sigmoid", "Log"}


def store_reproducibly(model: ov.Model) -> Graph:
    """The same bytes for the same graph, so that features cached for it are found again."""
    model = model.clone()
    for position, node in enumerate(model.get_ordered_ops()):
        node.friendly_name = f"node{position}"
        for value in node.outputs():
            value.set_names({f"value{position}_{value.index}"})
    graph = store_graph(model)
    return Graph(re.sub(rb'<net name="[^"]*"', b'<net name="backbone"', graph.xml), graph.weights)


def fix_shapes(model: ov.Model) -> ov.Model:
    """Write in the shapes that the graph asks for. Unlike folding, this keeps INT8 weights."""
    for node in model.get_ordered_ops():
        if node.get_type_name() == "ShapeOf" and node.input_value(0).partial_shape.is_static:
            shape = np.array(list(node.input_value(0).shape), node.get_element_type().to_dtype())
            node.output(0).replace(ops.constant(shape).output(0))
    return fold_constants(model) if model.is_dynamic() else model.clone()


def feed(model: ov.Model, value: ov.Node | ov.Output) -> ov.Output:
    """A copy of `model`'s operations on `value`, which has as many elements as it takes."""
    copy = model.clone()
    port = copy.get_parameters()[0].output(0)
    value = ops.reshape(value, np.array(list(port.shape)), special_zero=False)
    if port.element_type.is_integral() and value.get_element_type().is_real():
        value = ops.round(value)
    port.replace(ops.convert(value, port.element_type).output(0))
    return copy.get_result().input_value(0)


def split_at(model: ov.Model, value: ov.Output) -> tuple[ov.Model, ov.Model] | None:
    """The parts before and after `value`, if nothing goes around it."""
    before = ov.Model([value], model.get_parameters()).clone()
    middle, readers = ops.parameter(value.shape, value.element_type), value.get_target_inputs()
    for reader in readers:
        reader.replace_source_output(middle.output(0))
    try:
        return before, ov.Model([model.get_result().input_value(0)], [middle]).clone()
    except RuntimeError:  # it still reads the first input
        return None
    finally:
        for reader in readers:
            reader.replace_source_output(value)


@dataclass(frozen=True)
class Cut:
    """`embedding` gives features (1, F), and `classifier`, if there is one, their logits."""

    embedding: ov.Model
    classifier: ov.Model | None

    def weights(self) -> Dense | None:
        """The classifier as one layer. It is affine, so it shows its weights on unit vectors,
        however the file has transposed, quantized or normalised them."""
        if self.classifier is None:
            return None
        classify = CompiledGraph(store_graph(self.classifier))
        width = self.classifier.input().shape[1]
        size = np.float32(1024)  # keeps small weights clear of the bias's rounding
        bias = classify(np.zeros((1, width), np.float32))[0]
        units = (size * np.eye(1, width, index, np.float32) for index in range(width))
        weight = np.stack([classify(unit)[0] - bias for unit in units], axis=1) / size
        return Dense(weight, bias)


def cut_classifier(model: ov.Model) -> Cut:
    """Cut before the last linear layer, where only a softmax or the like follows that.

    Features at several positions or times are averaged, which averages their logits.
    """
    sources, logits = model.get_parameters(), model.get_result().input_value(0)
    output, is_in_classifier = logits, False
    for node, source in _last_steps(model):
        kind = node.get_type_name()
        if kind in _SQUASHING or (kind in _ROUNDING and not is_in_classifier):
            logits, is_in_classifier = source, False
        elif kind in _ARITHMETIC:
            is_in_classifier = True
        elif _is_dense(node, source):
            axis = _CHANNEL_AXES[kind]
            embedding = ov.Model([_pooled(source, axis)], sources).clone()
            return Cut(embedding, _classifier(model, source, logits, axis, node.shape[axis]))
        elif kind not in _MOVES | _ROUNDING:
            break
    axis = 1 if len(output.shape) > 3 else -1  # maps have their channels first, sequences last
    return Cut(ov.Model([_pooled(output, axis)], sources).clone(), None)


def _last_steps(model: ov.Model) -> Iterator[tuple[ov.Node, ov.Output]]:
    """From the output backwards, each node that reads one computed value, with that value."""
    computed = {model.get_parameters()[0].get_instance_id()}
    for node in model.get_ordered_ops():
        if any(it.node.get_instance_id() in computed for it in node.input_values()):
            computed.add(node.get_instance_id())
    node = model.get_result().input_value(0).node
    while True:
        values = [it for it in node.input_values() if it.node.get_instance_id() in computed]
        if len(values) != 1:
            return
        if node.get_type_name() == "Divide" and values[0] != node.input_value(0):
            return
        yield node, values[0]
        node = values[0].node


def _is_dense(node: ov.Node, source: ov.Output) -> bool:
    axis = _CHANNEL_AXES.get(node.get_type_name())
    if axis is None or source != node.input_value(0) or node.get_attributes().get("transpose_a"):
        return False
    return bool(np.prod(node.input_value(1).shape) == source.shape[axis] * node.shape[axis])


def _pooled(value: ov.Output, axis: int) -> ov.Output:
    """The mean (1, F) over all axes but `axis`."""
    shape, value = list(value.shape), ops.convert(value, ov.Type.f32).output(0)
    if np.prod(shape) > shape[axis]:
        value = ops.reduce_mean(value, np.delete(np.arange(len(shape)), axis)).output(0)
    return ops.reshape(value, np.array([1, -1]), special_zero=False).output(0)


def _classifier(
    model: ov.Model, source: ov.Output, logits: ov.Output, axis: int, classes: int
) -> ov.Model | None:
    """From features (1, F), shown at each position of `source`, to logits (1, classes)."""
    parts = split_at(ov.Model([logits], model.get_parameters()), source)
    class_axes = [index for index, length in enumerate(logits.shape) if length == classes]
    if parts is None or not class_axes or classes < 2:
        return None
    shape, column = list(source.shape), [1] * len(source.shape)
    column[axis] = shape[axis]
    features = ops.parameter([1, shape[axis]], np.float32)
    spread = ops.broadcast(ops.reshape(features, np.array(column), False), np.array(shape))
    _remove_rounding(parts[1])
    return ov.Model([_pooled(feed(parts[1], spread), class_axes[-1])], [features])


def _remove_rounding(model: ov.Model) -> None:
    """A quantized classifier rounds between its product and its bias. Keep only the scaling."""
    for node, _ in list(_last_steps(model)):
        if node.get_type_name() in _ROUNDING:
            x, *limits = node.input_values()
            if limits:
                low, high, new_low, new_high = limits
                gain = ops.divide(ops.subtract(new_high, new_low), ops.subtract(high, low))
                x = ops.add(ops.multiply(ops.subtract(x, low), gain), new_low).output(0)
            node.output(0).replace(x)
