"""Recognises a bundle's layers among the operations of a traced graph."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import (
    Activation,
    Affine,
    Convolution,
    Dense,
    Dropout,
    Floats,
    Layer,
    MaxPool,
    Winners,
)
from edgebayes.bundle.layers import MAX_STRIDE, MAX_UNITS, Pair
from edgebayes.compute import ov
from edgebayes_export.importing import Draw

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")

_ACTIVATIONS = {
    "Relu": Activation("relu"),
    "Tanh": Activation("tanh"),
    "Sigmoid": Activation("sigmoid"),
    "Swish": Activation("silu"),
}


@dataclass(frozen=True)
class Match:
    """`layer` applied to the values of `source`, flattened. `draw` is its noise, if it has any."""

    layer: Layer
    source: ov.Output
    draw: Draw | None = None


@dataclass(frozen=True)
class _Gaussian:
    """Independent Gaussians, or without a `draw`, constants."""

    mean: NDArray[Any]
    std: NDArray[Any]
    draw: Draw | None

    @property
    def spread(self) -> Floats | None:
        return _floats(np.abs(self.std)) if self.draw else None


class Patterns:
    """Reads `model`, whose inputs after the first are `draws`.

    Winners and feature maps are looked for only where some layers, by name, are `stick_breaking`.
    """

    def __init__(
        self, model: ov.Model, draws: Iterable[Draw], stick_breaking: Collection[str]
    ) -> None:
        self._stick_breaking = stick_breaking
        self.input, *parameters = model.get_parameters()
        self.draws = dict(zip(map(identity, parameters), draws, strict=True))
        self._noisy = descendants(model, parameters)

    def is_noisy(self, value: ov.Output) -> bool:
        return identity(value.node) in self._noisy

    def layer(self, value: ov.Output) -> Match | None:
        """The layer that computes `value`, if it is one."""
        if value.partial_shape.is_dynamic or value.element_type != ov.Type.f32:
            return None
        if self._stick_breaking and self.is_noisy(value):
            node = value.node
            if match := self._winners(node) or self._convolution(node) or _max_pool(value):
                return match
        return self.dense(value) or self._elementwise(value.node) or _activation(value.node)

    def dense(self, value: ov.Output) -> Match | None:
        """A product with one vector, with its bias, whose weights nothing else shares."""
        node = value.node
        if node.get_type_name() == "MatMul":
            return self._product(node, None)
        if node.get_type_name() == "Add":
            for product, other in _both_orders(node):
                if product.node.get_type_name() == "MatMul" and _has_one_reader(product):
                    bias = self._gaussian(other)
                    if bias and bias.mean.size == size(product) == size(value):
                        return self._product(product.node, bias)
        return None

    def _product(self, node: ov.Node, bias: _Gaussian | None) -> Match | None:
        x, options = node.input_value(0), node.get_attributes()
        weight = self._gaussian(node.input_value(1))
        if not weight or weight.mean.ndim != 2 or options["transpose_a"]:
            return None
        if not options["transpose_b"]:
            weight = _Gaussian(weight.mean.T, weight.std.T, weight.draw)
        outputs, inputs = weight.mean.shape
        if size(x) != inputs:  # several vectors share this draw, so their outputs are correlated
            return None
        bias = bias or _Gaussian(np.zeros(outputs), np.zeros(outputs), None)
        bias = _Gaussian(bias.mean.ravel(), bias.std.ravel(), bias.draw)
        layer = Dense(_floats(weight.mean), _floats(bias.mean), weight.spread, bias.spread)
        return Match(layer, x, weight.draw or bias.draw)

    def _convolution(self, node: ov.Node) -> Match | None:
        bias = None
        if step := _affine_step(node):
            product, scale, shift = step
            per_map = shift.ndim == 4 and (shift == shift[..., :1, :1]).all()
            if not (per_map and (scale == 1).all() and _has_one_reader(product)):
                return None
            node, bias = product.node, shift[0, :, 0, 0]
        if node.get_type_name() != "Convolution":
            return None
        x, weight = node.input_value(0), self._gaussian(node.input_value(1))
        if not weight or not (window := _window(node)):
            return None
        stride, padding = window
        layer = Convolution(
            weight_mean=_floats(weight.mean),
            bias_mean=_floats(np.zeros(len(weight.mean)) if bias is None else bias),
            weight_std=weight.spread,
            height=x.shape[2],
            width=x.shape[3],
            stride=stride,
            padding=padding,
        )
        return Match(layer, x, weight.draw)

    def _winners(self, node: ov.Node) -> Match | None:
        """Rivals times a mask, which a stick-breaking layer makes of them and one uniform draw."""
        if node.get_type_name() != "Multiply":
            return None
        for rivals, mask in _both_orders(node):
            shape = list(rivals.shape) if size(rivals) == size(node.output(0)) else []
            match [self.draws.get(it) for it in _parameters_behind(mask, rivals.node)]:
                case [Draw(kind="uniform") as draw] if (
                    draw.layer in self._stick_breaking
                    and shape[2:]
                    and shape[2] <= MAX_UNITS
                    and draw.shape == (1, shape[1], 1, *shape[3:])
                ):
                    return Match(Winners(shape[2], math.prod(shape[3:])), rivals, draw)
        return None

    def _gaussian(self, value: ov.Output) -> _Gaussian | None:
        node, kind = value.node, value.node.get_type_name()
        if (fixed := constant(value)) is not None:
            return _Gaussian(fixed, np.zeros_like(fixed), None)
        if not self.is_noisy(value) or not _has_one_reader(value):
            return None
        if draw := self.draws.get(identity(node)):
            standard = _Gaussian(np.zeros(draw.shape), np.ones(draw.shape), draw)
            return standard if draw.kind == "normal" else None
        if kind in ("Add", "Multiply"):
            step = _affine_step(node)
            if step and (inner := self._gaussian(step[0])):
                _, scale, shift = step
                mean, std = (part.reshape(scale.shape) for part in (inner.mean, inner.std))
                return _Gaussian(mean * scale + shift, std * scale, inner.draw)
        elif kind in (*RESHAPES, "Transpose") and (inner := self._gaussian(node.input_value(0))):
            order = constant(node.input_value(1)) if kind == "Transpose" else None
            mean, std = (
                part.reshape(value.shape) if order is None else part.transpose(order)
                for part in (inner.mean, inner.std)
            )
            return _Gaussian(mean, std, inner.draw)
        return None

    def _elementwise(self, node: ov.Node) -> Match | None:
        if step := _affine_step(node):
            source, scale, shift = step
            if np.isfinite(scale).all() and np.isfinite(shift).all():
                return Match(Affine(_floats(scale.ravel()), _floats(shift.ravel())), source)
        elif node.get_type_name() == "Multiply":
            for source, mask in _both_orders(node):
                draw = self.draws.get(identity(mask.node))
                if draw and draw.kind == "mask" and _has_one_reader(mask):
                    one_each = size(mask) == size(source) == size(node.output(0))
                    return Match(Dropout(draw.rate), source, draw) if one_each else None
        return None


def identity(node: ov.Node) -> int:
    return node.get_instance_id()


def size(value: ov.Output) -> int:
    """The number of elements, or -1 if that depends on the data."""
    return math.prod(value.shape) if value.partial_shape.is_static else -1


def constant(value: ov.Output) -> NDArray[Any] | None:
    return value.node.get_data() if value.node.get_type_name() == "Constant" else None


def descendants(model: ov.Model, sources: Iterable[ov.Node]) -> set[int]:
    """The identities of `sources` and of every node that depends on one of them."""
    found = set(map(identity, sources))
    for node in model.get_ordered_ops():
        if any(identity(value.node) in found for value in node.input_values()):
            found.add(identity(node))
    return found


def _affine_step(node: ov.Node) -> tuple[ov.Output, NDArray[Any], NDArray[Any]] | None:
    """The source, scale and shift of arithmetic with a constant, in the shape of the result."""
    kind, result = node.get_type_name(), node.output(0)
    if kind not in ("Add", "Multiply", "Subtract", "Divide"):
        return None
    for source, other in _both_orders(node)[: 2 if kind in ("Add", "Multiply") else 1]:
        fixed = constant(other)
        if fixed is not None and size(source) == size(result) > 0:
            fixed = np.broadcast_to(fixed, result.shape)
            if kind in ("Add", "Subtract"):
                return source, np.ones_like(fixed), fixed if kind == "Add" else -fixed
            return source, fixed if kind == "Multiply" else 1 / fixed, np.zeros_like(fixed)
    return None


def _parameters_behind(value: ov.Output, boundary: ov.Node) -> list[int]:
    """The identities of the inputs that reach `value` by a way that avoids `boundary`."""
    seen, waiting, found = {identity(boundary)}, [value.node], []
    while waiting:
        if identity(node := waiting.pop()) not in seen:
            seen.add(identity(node))
            waiting += [source.node for source in node.input_values()]
            if node.get_type_name() == "Parameter":
                found.append(identity(node))
    return found


def _window(node: ov.Node) -> tuple[Pair, Pair] | None:
    """The stride and padding of a convolution or pool over one image, if they are plain."""
    options, x = node.get_attributes(), node.input_value(0)
    is_plain = (
        size(x) > 0
        and len(x.shape) == 4
        and x.shape[0] == 1
        and options["pads_begin"] == options["pads_end"]
        and set(options.get("dilations", [1])) == {1}
        and options.get("rounding_type", "floor") == "floor"
        and max(options["strides"]) <= MAX_STRIDE
    )
    return (tuple(options["strides"]), tuple(options["pads_begin"])) if is_plain else None


def _max_pool(value: ov.Output) -> Match | None:
    node = value.node
    if node.get_type_name() != "MaxPool" or not (window := _window(node)):
        return None
    _, channels, height, width = (x := node.input_value(0)).shape
    kernel = tuple(node.get_attributes()["kernel"])
    return Match(MaxPool(channels, height, width, kernel, *window), x)


def _activation(node: ov.Node) -> Match | None:
    kind, inputs = node.get_type_name(), node.input_values()
    layer = None
    if kind in _ACTIVATIONS and len(inputs) == 1:
        layer = _ACTIVATIONS[kind]
    elif kind == "Gelu" and node.get_attributes()["approximation_mode"] == "ERF":
        layer = Activation("gelu")
    elif kind == "Elu":
        layer = Activation("elu", node.get_attributes()["alpha"])
    elif kind == "PRelu" and (slope := constant(inputs[1])) is not None and slope.size == 1:
        layer = Activation("leaky_relu", slope.item())
    return Match(layer, inputs[0]) if layer else None


def _both_orders(node: ov.Node) -> list[tuple[ov.Output, ov.Output]]:
    left, right = node.input_values()
    return [(left, right), (right, left)]


def _has_one_reader(value: ov.Output) -> bool:
    return len(value.get_target_inputs()) == 1


def _floats(values: NDArray[Any]) -> Floats:
    return np.array(values, np.float32, order="C")
