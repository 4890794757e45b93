"""Each OpenVINO operation in ONNX's terms. A form that has none raises NotImplementedError."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from edgebayes.compute import ov

Write = Callable[..., str]


class Operation:
    """A node with static shapes. Each of its `inputs` is an ONNX name, or an array if constant."""

    def __init__(self, node: ov.Node, inputs: list[Any]) -> None:
        self.node, self.inputs = node, inputs
        self.x = inputs[0]
        self.options: dict[str, Any] = node.get_attributes()
        self.shape = _integers(list(node.output(0).shape))
        self.dtype = node.output(0).element_type.to_dtype()

    def input_shape(self, index: int = 0) -> list[int]:
        return list(self.node.input_value(index).shape)

    def integers(self, index: int) -> NDArray[np.int64]:
        if isinstance(self.inputs[index], str):
            raise NotImplementedError
        return _integers(self.inputs[index]).ravel()

    def scalar(self, value: float) -> NDArray[Any]:
        return np.array(value, self.dtype)


Translation = Callable[[Write, Operation], str | list[str]]


def _integers(values: Any) -> NDArray[np.int64]:
    return np.asarray(values, np.int64)


def _renamed(kind: str) -> Translation:
    return lambda write, op: write(kind, *op.inputs)


def _reduction(kind: str) -> Translation:
    return lambda write, op: write(kind, op.x, op.integers(1), keepdims=op.options["keep_dims"])


def _logical(kind: str) -> Translation:
    """For OpenVINO's logical operations, and its bitwise ones, which torch uses on booleans."""
    return lambda write, op: write(kind if op.dtype == bool else f"Bitwise{kind}", *op.inputs)


def _reshape(write: Write, op: Operation) -> str:
    return write("Reshape", op.x, op.shape)


def _cast(write: Write, op: Operation) -> str:
    return write("Cast", op.x, to=helper.np_dtype_to_tensor_dtype(op.dtype))


def _swap_last_axes(write: Write, op: Operation, index: int) -> Any:
    value, rank = op.inputs[index], len(op.input_shape(index))
    if rank < 2:
        return value
    if not isinstance(value, str):
        return value.swapaxes(-1, -2)
    return write("Transpose", value, perm=[*range(rank - 2), rank - 1, rank - 2])


def _matrix_product(write: Write, op: Operation) -> str:
    left, right = (
        _swap_last_axes(write, op, index) if op.options[flag] else op.inputs[index]
        for index, flag in enumerate(("transpose_a", "transpose_b"))
    )
    return write("MatMul", left, right)


def _window(op: Operation) -> dict[str, Any]:
    """The attributes that convolutions and pools share. A static graph has explicit pads."""
    options = op.options
    window = {"strides": options["strides"], "pads": options["pads_begin"] + options["pads_end"]}
    return window | ({"dilations": options["dilations"]} if "dilations" in options else {})


def _convolution(write: Write, op: Operation) -> str:
    kernel, shape, groups = op.inputs[1], op.input_shape(1), 1
    if op.node.get_type_name() == "GroupConvolution":
        groups, shape = shape[0], [-1, *shape[2:]]
        is_drawn = isinstance(kernel, str)
        kernel = write("Reshape", kernel, _integers(shape)) if is_drawn else kernel.reshape(shape)
    return write("Conv", op.x, kernel, group=groups, kernel_shape=shape[2:], **_window(op))


def _pool(write: Write, op: Operation) -> str:
    options = op.options
    window = _window(op) | {"kernel_shape": options["kernel"]}
    window["ceil_mode"] = options["rounding_type"] != "floor"
    if op.node.get_type_name() == "AvgPool":
        return write("AveragePool", op.x, count_include_pad=not options["exclude-pad"], **window)
    if any(indices.get_target_inputs() for indices in op.node.outputs()[1:]):
        raise NotImplementedError
    return write("MaxPool", op.x, **window)


def _adaptive_average(write: Write, op: Operation) -> str:
    kernel, remainder = np.divmod(op.input_shape()[2:], op.shape[2:])
    if remainder.any():
        raise NotImplementedError
    return write("AveragePool", op.x, kernel_shape=kernel.tolist(), strides=kernel.tolist())


def _leaky(write: Write, op: Operation) -> str:
    slope = op.inputs[1]
    if len(op.shape) > 1 and op.input_shape(1) == [op.shape[1]]:  # one for each channel
        slope = write("Reshape", slope, _integers([-1] + [1] * (len(op.shape) - 2)))
    return write("PRelu", op.x, slope)


def _swish(write: Write, op: Operation) -> str:
    scaled = write("Mul", *op.inputs) if op.inputs[1:] else op.x
    return write("Mul", op.x, write("Sigmoid", scaled))


def _standardise(write: Write, x: str, axes: Any, epsilon: NDArray[Any]) -> str:
    centred = write("Sub", x, write("ReduceMean", x, axes))
    variance = write("ReduceMean", write("Mul", centred, centred), axes)
    return write("Div", centred, write("Sqrt", write("Add", variance, epsilon)))


def _mean_variance_normalisation(write: Write, op: Operation) -> str:
    if not op.options["normalize_variance"] or op.options["eps_mode"].lower() != "inside_sqrt":
        raise NotImplementedError
    return _standardise(write, op.x, op.integers(1), op.scalar(op.options["eps"]))


def _group_normalisation(write: Write, op: Operation) -> str:
    groups = write("Reshape", op.x, _integers([op.shape[0], op.options["num_groups"], -1]))
    groups = _standardise(write, groups, _integers([2]), op.scalar(op.options["epsilon"]))
    by_channel = _integers([-1] + [1] * (len(op.shape) - 2))
    scale, shift = (write("Reshape", value, by_channel) for value in op.inputs[1:])
    return write("Add", write("Mul", write("Reshape", groups, op.shape), scale), shift)


def _batch_normalisation(write: Write, op: Operation) -> str:
    return write("BatchNormalization", *op.inputs, epsilon=op.options["epsilon"])


def _attention(write: Write, op: Operation) -> str:
    if op.options["causal"] or len(op.inputs) > 5:
        raise NotImplementedError
    scale = op.inputs[4] if op.inputs[4:] else op.scalar(op.input_shape()[-1] ** -0.5)
    scores = write("Mul", write("MatMul", op.x, _swap_last_axes(write, op, 1)), scale)
    if op.inputs[3:] and op.node.input_value(3).element_type == ov.Type.boolean:
        scores = write("Where", op.inputs[3], scores, op.scalar(-np.inf))
    elif op.inputs[3:]:
        scores = write("Add", scores, op.inputs[3])
    return write("MatMul", write("Softmax", scores, axis=-1), op.inputs[2])


def _split(write: Write, op: Operation) -> list[str]:
    axis = op.integers(1)
    edges = np.cumsum([0] + [list(part.shape)[axis[0]] for part in op.node.outputs()])
    return [write("Slice", op.x, [start], [end], axis) for start, end in itertools.pairwise(edges)]


def _slice(write: Write, op: Operation) -> str:
    starts, ends, steps = map(op.integers, (1, 2, 3))
    axes = op.integers(4) if op.inputs[4:] else np.arange(len(starts))
    return write("Slice", op.x, starts, ends, axes, steps)


def _strided_slice(write: Write, op: Operation) -> str:
    starts, ends, steps = (op.integers(index).copy() for index in (1, 2, 3))
    if any(op.options["ellipsis_mask"] + op.options["new_axis_mask"]) or (steps < 0).any():
        raise NotImplementedError
    last = np.iinfo(np.int64).max
    starts[np.flatnonzero(op.options["begin_mask"])] = 0
    ends[np.flatnonzero(op.options["end_mask"])] = last
    for axis in np.flatnonzero(op.options["shrink_axis_mask"]):
        ends[axis] = starts[axis] + 1 or last
    sliced = write("Slice", op.x, starts, ends, np.arange(len(starts)), steps)
    return write("Reshape", sliced, op.shape)


def _gather(write: Write, op: Operation) -> str:
    if op.options.get("batch_dims"):
        raise NotImplementedError
    return write("Gather", op.x, op.inputs[1], axis=int(op.integers(2)[0]))


def _broadcast(write: Write, op: Operation) -> str:
    if op.options["mode"] == "explicit":
        raise NotImplementedError
    return write("Expand", op.x, op.shape)


def _pad(write: Write, op: Operation) -> str:
    if op.options["pad_mode"] == "symmetric":
        raise NotImplementedError
    pads = np.concatenate([op.integers(1), op.integers(2)])
    return write("Pad", op.x, pads, *op.inputs[3:], mode=op.options["pad_mode"])


_SAME_NAME = """Abs Add Cos Equal Erf Exp Floor Greater Less Log Mish Relu Sigmoid Sign Sin Sqrt
Tanh"""
_OTHER_NAME = {
    "Ceiling": "Ceil",
    "Divide": "Div",
    "GreaterEqual": "GreaterOrEqual",
    "HSwish": "HardSwish",
    "LessEqual": "LessOrEqual",
    "Maximum": "Max",
    "Minimum": "Min",
    "Multiply": "Mul",
    "Negative": "Neg",
    "Power": "Pow",
    "Select": "Where",
    "SoftPlus": "Softplus",
    "Subtract": "Sub",
}
_REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"

TRANSLATIONS: dict[str, Translation] = {
    **{kind: _renamed(kind) for kind in _SAME_NAME.split()},
    **{kind: _renamed(other) for kind, other in _OTHER_NAME.items()},
    **{kind: _reduction(kind) for kind in _REDUCTIONS.split()},
    **{
        family + kind: _logical(kind)
        for family, kind in itertools.product(("Logical", "Bitwise"), ("And", "Not", "Or"))
    },
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Convert", "ConvertLike"), _cast),
    **dict.fromkeys(("Convolution", "GroupConvolution"), _convolution),
    **dict.fromkeys(("AvgPool", "MaxPool"), _pool),
    **dict.fromkeys(("Split", "VariadicSplit"), _split),
    "AdaptiveAvgPool": _adaptive_average,
    "BatchNormInference": _batch_normalisation,
    "Broadcast": _broadcast,
    "Clamp": lambda write, op: write(
        "Clip", op.x, op.scalar(op.options["min"]), op.scalar(op.options["max"])
    ),
    "Concat": lambda write, op: write("Concat", *op.inputs, axis=op.options["axis"]),
    "Elu": lambda write, op: write("Elu", op.x, alpha=op.options["alpha"]),
    "Gather": _gather,
    "GatherElements": lambda write, op: write(
        "GatherElements", *op.inputs, axis=op.options["axis"]
    ),
    "Gelu": lambda write, op: write(
        "Gelu", op.x, approximate="tanh" if op.options["approximation_mode"] == "TANH" else "none"
    ),
    "GroupNormalization": _group_normalisation,
    "HSigmoid": lambda write, op: write("HardSigmoid", op.x, alpha=1 / 6, beta=0.5),
    "LogSoftmax": lambda write, op: write("LogSoftmax", op.x, axis=op.options["axis"]),
    "MatMul": _matrix_product,
    "MVN": _mean_variance_normalisation,
    "NotEqual": lambda write, op: write("Not", write("Equal", *op.inputs)),
    "Pad": _pad,
    "PRelu": _leaky,
    "ScaledDotProductAttention": _attention,
    "Slice": _slice,
    "Softmax": lambda write, op: write("Softmax", op.x, axis=op.options["axis"]),
    "StridedSlice": _strided_slice,
    "Swish": _swish,
    "Transpose": lambda write, op: write("Transpose", op.x, perm=op.integers(1).tolist()),
}
