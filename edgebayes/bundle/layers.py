"""The description of a Monte Carlo head as a chain of layers, which every engine can run.

Activations are flat vectors. Feature maps lie in them in the order (channels, height, width).
"""

import math
from typing import Literal

from edgebayes.bundle.record import Floats, Record, require, require_floats

MAX_UNITS = 16  # in a block of winners
MAX_STRIDE = 16
MAX_KERNEL = 256
# A few numbers describe any amount of work on feature maps, so the file's size does not bound it.
MAX_MAP_VALUES = 2**22  # in the padded input, and in the output, of one layer
MAX_MAP_OPERATIONS = 2**30  # multiplications and comparisons in one pass, over all such layers
MAX_PASS_VALUES = 2**26  # the outputs of all layers in one pass

Pair = tuple[int, int]  # (vertical, horizontal)


class Dense(Record, frozen=True, tag="dense"):
    """`x @ weight.T + bias`, for independent Gaussian weights (outputs, inputs) and biases.

    A standard deviation of None makes that parameter a point value.
    """

    weight_mean: Floats
    bias_mean: Floats
    weight_std: Floats | None = None
    bias_std: Floats | None = None

    def __post_init__(self) -> None:
        _check_gaussians(self, rank=2)


class Convolution(Record, frozen=True, kw_only=True, tag="convolution"):
    """Torch's `conv2d` on maps of `height` x `width`, padded with zeros.

    The weights (outputs, inputs, kernel height, kernel width) and biases are as in `Dense`. A pass
    draws them once, and uses them at every position.
    """

    weight_mean: Floats
    bias_mean: Floats
    weight_std: Floats | None = None
    bias_std: Floats | None = None
    height: int
    width: int
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)

    def __post_init__(self) -> None:
        _check_gaussians(self, rank=4)
        _check_window("a convolution", self)
        require(
            max(self.size) <= MAX_KERNEL,
            f"a kernel may be up to {MAX_KERNEL} long and wide, got {self.size}",
        )
        require(
            self.patches <= MAX_PASS_VALUES,
            f"a convolution's patches hold {self.patches:,} values, "
            f"over the limit of {MAX_PASS_VALUES:,}",
        )

    @property
    def channels(self) -> int:
        """The number of input maps."""
        return int(self.weight_mean.shape[1])

    @property
    def size(self) -> Pair:
        return self.weight_mean.shape[2], self.weight_mean.shape[3]

    @property
    def output_shape(self) -> tuple[int, int, int]:
        return len(self.bias_mean), *_places(self)

    @property
    def patches(self) -> int:
        """The values under the kernel, summed over its positions."""
        return math.prod((self.channels, *self.size, *_places(self)))

    @property
    def operations(self) -> int:
        return self.patches * len(self.bias_mean)


class MaxPool(Record, frozen=True, tag="max_pool"):
    """Torch's `max_pool2d` on `channels` maps of `height` x `width`. Padding never wins."""

    channels: int
    height: int
    width: int
    size: Pair = (2, 2)
    stride: Pair = (2, 2)
    padding: Pair = (0, 0)

    def __post_init__(self) -> None:
        _check_window("a pool", self)
        require(
            all(2 * pad <= size for pad, size in zip(self.padding, self.size, strict=True)),
            f"a pool's padding {self.padding} may be at most half its size {self.size}",
        )

    @property
    def output_shape(self) -> tuple[int, int, int]:
        return self.channels, *_places(self)

    @property
    def operations(self) -> int:
        return math.prod((*self.output_shape, *self.size))


class Winners(Record, frozen=True, tag="winners"):
    """Stochastic local winner-takes-all, on a vector of shape (blocks, units, positions).

    In each block and position, one unit is drawn from the softmax of the block's values. It keeps
    its value, and the others become 0.
    """

    units: int
    positions: int = 1

    def __post_init__(self) -> None:
        require(
            2 <= self.units <= MAX_UNITS,
            f"a block of winners has 2 to {MAX_UNITS} units, got {self.units}",
        )
        require(self.positions > 0, f"winners need at least one position, got {self.positions}")


class Activation(Record, frozen=True, tag="activation"):
    """An elementwise function. `slope` is leaky ReLU's negative slope, or ELU's alpha."""

    function: Literal["relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid"]
    slope: float = 0.0

    def __post_init__(self) -> None:
        require(math.isfinite(self.slope), "an activation's slope must be finite")


class Dropout(Record, frozen=True, tag="dropout"):
    """Zeroes each unit with probability `rate` and divides the others by `1 - rate`."""

    rate: float

    def __post_init__(self) -> None:
        require(0 <= self.rate < 1, f"a dropout rate must lie in [0, 1), got {self.rate}")


class Affine(Record, frozen=True, tag="affine"):
    """`x * scale + shift`, unit by unit: standardisation, or batch normalisation at inference."""

    scale: Floats
    shift: Floats

    def __post_init__(self) -> None:
        require_floats("scale", self.scale, (None,))
        require_floats("shift", self.shift, self.scale.shape)


Layer = Dense | Convolution | MaxPool | Winners | Activation | Dropout | Affine


def draws_noise(layer: Layer) -> bool:
    if isinstance(layer, Dense | Convolution):
        return layer.weight_std is not None or layer.bias_std is not None
    return isinstance(layer, Dropout | Winners)


class LayerHead(Record, frozen=True, tag="layers"):
    """Layers applied in order to a vector of `features` values. The last one gives logits."""

    features: int
    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        require(self.features > 0, "a head needs at least one feature")
        values = sum(self.widths[1:])
        require(
            values <= MAX_PASS_VALUES,
            f"a head's layers give {values:,} values a pass, over the limit of {MAX_PASS_VALUES:,}",
        )
        work = sum(it.operations for it in self.layers if isinstance(it, Convolution | MaxPool))
        require(
            work <= MAX_MAP_OPERATIONS,
            f"a head's convolutions and pools take {work:,} operations a pass, "
            f"over the limit of {MAX_MAP_OPERATIONS:,}",
        )

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of values that each layer is given, and then the number of logits."""
        widths = [self.features]
        for index, layer in enumerate(self.layers):
            widths.append(_width_after(index, layer, widths[-1]))
        return tuple(widths)

    @property
    def classes(self) -> int:
        return self.widths[-1]


def _width_after(index: int, layer: Layer, width: int) -> int:
    takes = gives = width
    match layer:
        case Dense():
            gives, takes = layer.weight_mean.shape
        case Convolution() | MaxPool():
            takes = layer.channels * layer.height * layer.width
            gives = math.prod(layer.output_shape)
        case Affine():
            takes = len(layer.scale)
        case Winners():
            block = layer.units * layer.positions
            require(
                width % block == 0,
                f"layer {index} takes a multiple of {block} values but is given {width}",
            )
            require(
                width <= MAX_MAP_VALUES,
                f"winners take up to {MAX_MAP_VALUES:,} values, but layer {index} gets {width:,}",
            )
    require(takes == width, f"layer {index} takes {takes} values but is given {width}")
    return gives


def _check_gaussians(layer: Dense | Convolution, rank: int) -> None:
    require_floats("weight_mean", layer.weight_mean, (None,) * rank)
    require_floats("bias_mean", layer.bias_mean, layer.weight_mean.shape[:1])
    for name, std, mean in (
        ("weight_std", layer.weight_std, layer.weight_mean),
        ("bias_std", layer.bias_std, layer.bias_mean),
    ):
        if std is not None:
            require_floats(name, std, mean.shape)
            require(std.min() >= 0, f"{name} holds a negative value")


def _padded(layer: Convolution | MaxPool) -> Pair:
    return layer.height + 2 * layer.padding[0], layer.width + 2 * layer.padding[1]


def _places(layer: Convolution | MaxPool) -> Pair:
    """How often the window fits, down and across."""
    down, across = (
        (length - size) // stride + 1
        for length, size, stride in zip(_padded(layer), layer.size, layer.stride, strict=True)
    )
    return down, across


def _check_window(name: str, layer: Convolution | MaxPool) -> None:
    for field, pair in (("size", layer.size), ("stride", layer.stride), ("padding", layer.padding)):
        require(
            isinstance(pair, tuple) and len(pair) == 2,
            f"{name}'s {field} must be a pair (vertical, horizontal), got {pair!r}",
        )
    shape = layer.channels, layer.height, layer.width
    require(min(shape) > 0, f"{name} needs maps of a positive shape, got {shape}")
    require(min(layer.padding) >= 0, f"{name}'s padding cannot be negative, got {layer.padding}")
    require(
        all(1 <= stride <= MAX_STRIDE for stride in layer.stride),
        f"{name}'s strides must lie in 1..{MAX_STRIDE}, got {layer.stride}",
    )
    padded = _padded(layer)
    require(
        all(1 <= size <= length for size, length in zip(layer.size, padded, strict=True)),
        f"{name}'s window {layer.size} does not fit its padded maps {padded}",
    )
    values = max(layer.channels * math.prod(padded), math.prod(layer.output_shape))
    require(
        values <= MAX_MAP_VALUES,
        f"{name}'s maps hold {values:,} values, over the limit of {MAX_MAP_VALUES:,}",
    )
