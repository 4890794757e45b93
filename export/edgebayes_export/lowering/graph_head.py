"""Any stochastic graph as a head: convolutions with drawn weights, residuals, ensembles."""

import math
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Dense, Floats, Graph
from edgebayes.bundle.graph_head import GraphHead, Noise
from edgebayes.compute import CompiledGraph, ops, ov, store_graph
from edgebayes.errors import EdgeBayesError, ExportError
from edgebayes.head.graph_engine import batch_passes
from edgebayes.head.graph_layers import MAX_PASSES, NoiseInputs, reshape, sample_dense
from edgebayes.head.graph_noise import draw_noise
from edgebayes_export.lowering.patterns import RESHAPES, Patterns, descendants, identity, size

_VALUES_PER_CALL = 2**20  # in the largest tensor; more would only spill out of the cache
_TRIAL_PASSES = 3
_INDICES = (ov.Type.i32, ov.Type.i64)
_BASE = np.int32(2048)  # float16 holds every whole number up to this


def split_graph(
    model: ov.Model, patterns: Patterns, example: NDArray[Any], *, needs_backbone: bool
) -> tuple[Graph | None, GraphHead]:
    """Take `model` apart. The features are all that its noisy part reads from the rest."""
    noisy = [node for node in model.get_ordered_ops() if patterns.is_noisy(node.output(0))]
    readers = _readers_by_feature(model, patterns, noisy)
    values = [inputs[0].get_source_output() for inputs in readers]
    packed = list(map(_pack, values))
    backbone = None
    if needs_backbone or not _is_input(values, patterns.input):
        backbone = cut_backbone(patterns.input, packed)

    features = ops.parameter([1, sum(map(size, packed))], np.float32)
    parts = ops.variadic_split(features, np.int64(1), np.array(list(map(size, packed))))
    for value, inputs, part in zip(values, readers, parts.outputs(), strict=True):
        restored = _unpack(part, like=value)
        for port in inputs:
            port.replace_source_output(restored.output(0))

    inputs_of_noise = NoiseInputs()
    _put_passes_on_leading_axis(noisy, patterns)
    _attach_noise(model, patterns, inputs_of_noise)
    head = inputs_of_noise.finish(features, model.get_result().input_value(0), max_passes=1)

    row = CompiledGraph(backbone)(example) if backbone else example.reshape(1, -1)
    if not _batches_correctly(head, row):
        return backbone, head
    largest = max(
        size(node.output(0))
        for node in noisy
        if node.get_type_name() != "Parameter" and _leads_with_one(node.output(0))
    )
    most = min(MAX_PASSES, max(1, _VALUES_PER_CALL // largest))
    return backbone, msgspec.structs.replace(head, max_passes=most)


def cut_backbone(source: ov.Node, values: list[ov.Output]) -> Graph:
    """The graph from the parameter `source` to `values`, flattened and joined as (1, features)."""
    rows = [ops.convert(reshape(value, 1, -1), ov.Type.f32) for value in values]
    return store_graph(ov.Model([ops.concat(rows, 1) if rows[1:] else rows[0]], [source]).clone())


def _pack(value: ov.Output) -> ov.Output:
    """Features are floats, and float16 would round an index. So it travels as two digits."""
    if value.element_type not in _INDICES:
        return value
    whole = ops.convert(reshape(value, 1, -1), ov.Type.i32)
    high = ops.divide(whole, _BASE)
    return ops.concat([high, ops.subtract(whole, ops.multiply(high, _BASE))], 1).output(0)


def _unpack(part: ov.Output, like: ov.Output) -> ov.Node:
    if like.element_type in _INDICES:
        high, low = ops.split(ops.convert(part, ov.Type.i32), np.int64(1), 2).outputs()
        part = ops.add(ops.multiply(high, _BASE), low)
    return ops.convert(reshape(part, *like.shape), like.element_type)


def _readers_by_feature(
    model: ov.Model, patterns: Patterns, noisy: list[ov.Node]
) -> list[list[ov.Input]]:
    """The inputs of noisy nodes that depend on the model's input alone, grouped by source."""
    from_input = descendants(model, [patterns.input])
    readers: dict[tuple[int, int], list[ov.Input]] = {}
    for node in noisy:
        for port in node.inputs():
            value = port.get_source_output()
            if size(value) < 0:
                raise ExportError(
                    f"The shape of a tensor at {node.get_friendly_name()} depends on the data."
                )
            if identity(value.node) in from_input and not patterns.is_noisy(value):
                readers.setdefault((identity(value.node), value.index), []).append(port)
    return list(readers.values())


def _is_input(values: list[ov.Output], source: ov.Node) -> bool:
    value, *others = values
    while value.node.get_type_name() in RESHAPES:
        value = value.node.input_value(0)
    is_float = value.element_type == ov.Type.f32
    return is_float and not others and identity(value.node) == identity(source)


def _put_passes_on_leading_axis(noisy: list[ov.Node], patterns: Patterns) -> None:
    """Free the batch axis, where tracing fixed it at 1. For a single pass nothing changes."""
    for node in noisy:
        if not _leads_with_one(result := node.output(0)):
            continue
        if node.get_type_name() == "Reshape":
            shape = ops.constant(np.array([-1, *list(result.shape)[1:]], np.int64))
            node.input(1).replace_source_output(shape.output(0))
        elif node.get_type_name() == "Concat":  # unlike arithmetic, it does not broadcast
            varying = next(filter(patterns.is_noisy, node.input_values()))
            passes = ops.gather(ops.shape_of(varying), np.array([0]), np.int64(0))
            for port in node.inputs():
                if not patterns.is_noisy(value := port.get_source_output()):
                    shape = ops.concat([passes, np.array(list(value.shape)[1:], np.int64)], 0)
                    port.replace_source_output(ops.broadcast(value, shape).output(0))


def _attach_noise(model: ov.Model, patterns: Patterns, inputs: NoiseInputs) -> None:
    """Draw dense layers by local reparameterisation where that is exact, and the rest as traced."""

    def add(layer: str, kind: Any, shape: tuple[int, ...], rate: float = 0.0) -> ov.Node:
        noise = Noise(layer, len(inputs), kind, math.prod(shape), rate)
        if shape[:1] == (1,) and shape[1:]:
            return inputs.add(noise, shape[1:])
        return reshape(inputs.add(noise), *shape)

    replaced: set[int] = set()
    for node in reversed(model.get_ordered_ops()):  # a bias comes before its product
        value = node.output(0)
        match = None if identity(node) in replaced else patterns.dense(value)
        if match and match.draw and isinstance(layer := match.layer, Dense):
            outputs, width = layer.weight_mean.shape
            noise = add(match.draw.layer, "normal", (1, outputs))
            sampled = sample_dense(reshape(match.source, -1, width), layer, noise)
            value.replace(reshape(sampled, -1, *list(value.shape)[1:]).output(0))
            if node.get_type_name() == "Add":
                replaced |= {identity(part.node) for part in node.input_values()}

    used = {
        identity(value.node) for node in model.get_ordered_ops() for value in node.input_values()
    }
    for parameter in model.get_parameters():
        if identity(parameter) in used and (draw := patterns.draws.get(identity(parameter))):
            parameter.output(0).replace(add(draw.layer, draw.kind, draw.shape, draw.rate).output(0))


def _batches_correctly(head: GraphHead, row: Floats) -> bool:
    """Whether passes give together what they give one by one. With drawn weights they cannot."""
    try:
        together = CompiledGraph(store_graph(batch_passes(head, _TRIAL_PASSES)))
    except EdgeBayesError:
        return False
    alone = CompiledGraph(head.graph)
    noise = [draw_noise(each, 0, 0, _TRIAL_PASSES) for each in head.noise]
    expected = np.hstack(
        [alone(row, *(values[:, [t]] for values in noise)) for t in range(_TRIAL_PASSES)]
    )
    tolerance = 1e-3 * expected.std(axis=1).max() + 1e-6 * np.abs(expected).max()
    return bool(np.abs(together(row, *noise) - expected).max() <= tolerance)


def _leads_with_one(value: ov.Output) -> bool:
    return size(value) > 0 and list(value.shape)[:1] == [1]
