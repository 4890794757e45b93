"""The description of a Monte Carlo head as a chain of layers, which every engine can run."""

import math
from typing import Literal

from edgebayes.bundle.record import Floats, Record, require, require_floats


class Dense(Record, frozen=True, tag="dense"):
    """`x @ weight.T + bias`, for independent Gaussian weights (outputs, inputs) and biases.

    A standard deviation of None makes that parameter a point value.
    """

    weight_mean: Floats
    bias_mean: Floats
    weight_std: Floats | None = None
    bias_std: Floats | None = None

    def __post_init__(self) -> None:
        require_floats("weight_mean", self.weight_mean, (None, None))
        require_floats("bias_mean", self.bias_mean, self.weight_mean.shape[:1])
        for name, std, mean in (
            ("weight_std", self.weight_std, self.weight_mean),
            ("bias_std", self.bias_std, self.bias_mean),
        ):
            if std is not None:
                require_floats(name, std, mean.shape)
                require(std.min() >= 0, f"{name} holds a negative value")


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


Layer = Dense | Activation | Dropout | Affine


class LayerHead(Record, frozen=True, tag="layers"):
    """Layers applied in order to a vector of `features` values. The last one gives logits."""

    features: int
    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        require(self.features > 0, "a head needs at least one feature")
        width = self.features
        for index, layer in enumerate(self.layers):
            takes = gives = width
            if isinstance(layer, Dense):
                gives, takes = layer.weight_mean.shape
            elif isinstance(layer, Affine):
                takes = len(layer.scale)
            require(takes == width, f"layer {index} takes {takes} values but is given {width}")
            width = gives

    @property
    def classes(self) -> int:
        widths = [len(layer.bias_mean) for layer in self.layers if isinstance(layer, Dense)]
        return widths[-1] if widths else self.features
