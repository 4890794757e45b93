"""A chain of layers as OpenVINO operations that stay right in float16."""

import functools
import itertools
import math

import numpy as np

from edgebayes.bundle import (
    Activation,
    Affine,
    Convolution,
    Dense,
    Dropout,
    Floats,
    Head,
    LayerHead,
    MaxPool,
    Winners,
    unpacked,
)
from edgebayes.bundle.graph_head import GraphHead, Noise
from edgebayes.compute import ops, ov, store_graph

MAX_PASSES = 256
_VALUES_AT_ONCE = 2**26

# Squared inputs reach 16², and a unit's variances add up to 128: their product fits in float16.
_INPUT_PEAK = 16.0
_VARIANCE_SUM = 128.0
_SMALLEST_PEAK = 2.0**-10


class NoiseInputs:
    """Collects the noise inputs of a graph head while its operations are being built."""

    def __init__(self) -> None:
        self._noise: list[Noise] = []
        self._parameters: list[ov.Node] = []

    def __len__(self) -> int:
        return len(self._noise)

    def add(self, noise: Noise, shape: tuple[int, ...] = ()) -> ov.Node:
        """A new input, as (passes, width) or (passes, *shape)."""
        parameter = ops.parameter([1, 1, noise.width], np.float32)
        self._noise.append(noise)
        self._parameters.append(parameter)
        return reshape(parameter, -1, *(shape or (noise.width,)))

    def finish(self, features: ov.Node, logits: ov.Node, max_passes: int) -> GraphHead:
        """The head from the parameter `features` (1, F) to `logits` (passes, classes)."""
        width, classes = features.shape[-1], logits.shape[-1]
        model = ov.Model([reshape(logits, 1, -1, classes)], [features, *self._parameters])
        return GraphHead(width, classes, store_graph(model), tuple(self._noise), max_passes)


def as_graph_head(head: Head, method: str = "local") -> GraphHead:
    """The same head as a graph. A chain takes the noise that the native engine would draw.

    `method` is that of `Sampling`. A graph head had its method fixed when it was exported.
    """
    head = unpacked(head)
    if isinstance(head, GraphHead):
        return head
    inputs = NoiseInputs()
    x = features = ops.parameter([1, head.features], np.float32)
    for index, layer in enumerate(head.layers):
        name = f"layer{index}"
        match layer:
            case Dense(weight_std=None, bias_std=None):
                x = _product(x, layer.weight_mean, layer.bias_mean)
            case Dense(weight_std=std) if method == "weights" and std is not None and std.any():
                noise = Noise(name, index, "normal", layer.weight_mean.size + len(layer.bias_mean))
                x = _sample_weights(x, layer, inputs.add(noise))
            case Dense():
                noise = Noise(name, index, "normal", len(layer.bias_mean))
                x = sample_dense(x, layer, inputs.add(noise))
            case Convolution(weight_std=None, bias_std=None):
                x = _convolve(x, layer, None)
            case Convolution():
                noise = Noise(name, index, "normal", layer.weight_mean.size + len(layer.bias_mean))
                x = _convolve(x, layer, inputs.add(noise))
            case MaxPool():
                x = _pool(x, layer)
            case Winners():
                noise = Noise(name, index, "uniform", x.shape[1] // layer.units)
                x = _keep_winners(x, layer, inputs.add(noise))
            case Dropout():
                x = ops.multiply(x, inputs.add(Noise(name, index, "mask", x.shape[1], layer.rate)))
            case Affine():
                x = ops.add(ops.multiply(x, layer.scale[None]), layer.shift[None])
            case Activation():
                x = _activate(x, layer)
    return inputs.finish(features, x, _max_passes(head))


def _max_passes(head: LayerHead) -> int:
    """Large maps take fewer passes. Their patches repeat each input once per weight of a kernel."""
    patches = [it.patches for it in head.layers if isinstance(it, Convolution)]
    return min(max(_VALUES_AT_ONCE // max([1, *head.widths[1:], *patches]), 1), MAX_PASSES)


def sample_dense(x: ov.Node, layer: Dense, noise: ov.Node) -> ov.Node:
    """Local reparameterisation, for `x` (1 or passes, inputs) and `noise` (passes, outputs)."""
    mean = _product(x, layer.weight_mean, layer.bias_mean)
    if layer.weight_std is None:
        assert layer.bias_std is not None
        return ops.add(mean, ops.multiply(noise, layer.bias_std[None]))
    return ops.add(mean, ops.multiply(noise, _spread(x, layer.weight_std, layer.bias_std)))


def reshape(x: ov.Node, *shape: int) -> ov.Node:
    return ops.reshape(x, np.array(shape, np.int64), special_zero=False)


def _weights_and_biases(noise: ov.Node, layer: Dense | Convolution) -> tuple[ov.Node, ov.Node]:
    lengths = np.array([layer.weight_mean.size, len(layer.bias_mean)])
    weights, biases = ops.variadic_split(noise, np.int64(1), lengths).outputs()
    return weights, biases


def _sample_weights(x: ov.Node, layer: Dense, noise: ov.Node) -> ov.Node:
    """`noise` is (passes, weights + biases). Deviations stay apart, or float16 would lose them."""
    outputs, width = layer.weight_mean.shape
    weights, biases = _weights_and_biases(noise, layer)
    deviations = ops.multiply(reshape(weights, -1, outputs, width), layer.weight_std)
    deviation = ops.matmul(reshape(x, -1, 1, width), deviations, False, True)
    if layer.bias_std is not None:  # after the reshape, the CPU plugin fails on a single pass
        deviation = ops.add(
            deviation, ops.multiply(reshape(biases, -1, 1, outputs), layer.bias_std)
        )
    deviation = reshape(deviation, -1, outputs)
    return ops.add(_product(x, layer.weight_mean, layer.bias_mean), deviation)


def _convolve(x: ov.Node, layer: Convolution, noise: ov.Node | None) -> ov.Node:
    """`noise` is (passes, weights + biases). A convolution operation takes one kernel for its whole
    batch, so drawn kernels multiply the image's patches instead.
    """
    outputs, down, across = layer.output_shape
    maps = reshape(x, -1, layer.channels, layer.height, layer.width)
    bias = layer.bias_mean[None, :, None]
    if noise is not None:
        weights, biases = _weights_and_biases(noise, layer)
        if layer.bias_std is not None:
            bias = ops.add(
                ops.multiply(reshape(biases, -1, outputs, 1), layer.bias_std[:, None]), bias
            )
    if noise is None or layer.weight_std is None:
        pads = layer.padding
        y = ops.convolution(maps, layer.weight_mean, layer.stride, pads, pads, (1, 1))
        y = reshape(y, -1, outputs, down * across)
    else:
        drawn = ops.multiply(weights, layer.weight_std.reshape(1, -1))
        drawn = ops.add(drawn, layer.weight_mean.reshape(1, -1))
        drawn = reshape(drawn, -1, outputs, layer.weight_mean[0].size)
        y = ops.matmul(drawn, _patches(maps, layer), False, False)
    return reshape(ops.add(y, bias), -1, outputs * down * across)


def _patches(maps: ov.Node, layer: Convolution) -> ov.Node:
    """What the kernel covers at each position: (passes, channels x kernel, positions)."""
    if any(layer.padding):
        pads = np.array([0, 0, *layer.padding])
        maps = ops.pad(maps, pads, pads, "constant", np.float32(0))
    (_, down, across), (rows, columns) = layer.output_shape, layer.size
    # One axis at a time takes rows + columns slices, where both at once would take their product.
    maps = ops.concat(_shifts(maps, 3, columns, across, layer.stride[1]), 2)
    maps = reshape(maps, -1, columns, layer.height + 2 * layer.padding[0], across)
    maps = ops.concat(_shifts(maps, 2, rows, down, layer.stride[0]), 1)
    return reshape(maps, -1, layer.channels * rows * columns, down * across)


def _shifts(x: ov.Node, axis: int, count: int, places: int, step: int) -> list[ov.Node]:
    span = (places - 1) * step + 1
    return [ops.slice(x, [first], [first + span], [step], [axis]) for first in range(count)]


def _pool(x: ov.Node, layer: MaxPool) -> ov.Node:
    maps = reshape(x, -1, layer.channels, layer.height, layer.width)
    pads = layer.padding
    pooled = ov.opset1.max_pool(maps, layer.stride, pads, pads, layer.size)
    return reshape(pooled, -1, math.prod(layer.output_shape))


def _keep_winners(x: ov.Node, layer: Winners, draws: ov.Node) -> ov.Node:
    """The winner is the first unit whose running sum of the softmax exceeds the uniform draw."""
    width, positions = x.shape[1], layer.positions
    blocks = width // (layer.units * positions)
    draws = reshape(draws, -1, blocks, 1, positions)
    parts = ops.split(reshape(x, -1, blocks, layer.units, positions), np.int64(2), layer.units)
    units = parts.outputs()
    peak = functools.reduce(ops.maximum, units)
    sums = list(itertools.accumulate((ops.exp(ops.subtract(it, peak)) for it in units), ops.add))
    target = ops.multiply(draws, sums[-1])
    # The last unit takes what is left, so a block has one winner even if a draw rounds to 1.
    reached = [ops.convert(ops.less(target, it), ov.Type.f32) for it in sums[:-1]]
    won = [reached[0], *map(ops.subtract, [*reached[1:], np.float32(1)], reached)]
    return reshape(ops.concat(list(map(ops.multiply, units, won)), 2), -1, width)


def _spread(x: ov.Node, weight_std: Floats, bias_std: Floats | None) -> ov.Node:
    """sqrt(x² · weight_std² + bias_std²).

    In float16, x² overflows from 256 and a variance underflows from a deviation of 0.008. So the
    scales of each input, each unit and each pass are taken out before squaring, and put back after.
    """
    std = weight_std.astype(np.float64)
    if bias_std is not None:  # a bias is the weight of an input that is always 1
        std = np.column_stack([std, bias_std])
        ends = np.array([0, 0]), np.array([0, 1])
        x = ops.pad(x, *ends, "constant", np.float32(1))
    input_scale = _or_one(std.max(axis=0)) * std.any(axis=0)
    input_scale /= _or_one(input_scale.max())
    variance = (std / _or_one(input_scale)) ** 2
    unit_scale = variance.sum(axis=1) / _VARIANCE_SUM
    variance /= _or_one(unit_scale)[:, None]

    x = ops.multiply(x, _row(input_scale))
    peak = ops.reduce_max(ops.absolute(x), np.array([1]), keep_dims=True)
    peak = ops.maximum(peak, np.float32(_SMALLEST_PEAK))
    x = ops.divide(x, ops.multiply(peak, np.float32(1 / _INPUT_PEAK)))
    root = ops.sqrt(ops.matmul(ops.multiply(x, x), variance.astype(np.float32), False, True))
    return ops.multiply(ops.multiply(root, _row(np.sqrt(unit_scale) / _INPUT_PEAK)), peak)


def _or_one(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1.0)


def _row(values: np.ndarray) -> Floats:
    return values.astype(np.float32)[None]


def _product(x: ov.Node, weight: Floats, bias: Floats) -> ov.Node:
    return ops.add(ops.matmul(x, weight, False, True), bias[None])


def _activate(x: ov.Node, layer: Activation) -> ov.Node:
    match layer.function:
        case "relu":
            return ops.relu(x)
        case "leaky_relu":
            return ops.prelu(x, np.array([layer.slope], np.float32))
        case "elu":
            return ops.elu(x, layer.slope)
        case "gelu":
            return ops.gelu(x, "erf")
        case "silu":
            return ops.swish(x)
        case "tanh":
            return ops.tanh(x)
        case "sigmoid":
            return ops.sigmoid(x)
