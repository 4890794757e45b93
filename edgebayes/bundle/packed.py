"""A chain of layers stored small: only the weights in use, each in a few bits.

Every field of bits is a string of bytes that fills from the lowest bit of its first byte.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle.layers import Convolution, Dense, Layer, LayerHead, Pair
from edgebayes.bundle.record import Floats, Record, require, require_floats

MAX_CODE_BITS = 32
MAX_FRACTION_BITS = 23
# Pruned weights take no room in the file and are zeros in memory, so their number needs a limit.
FREE_WEIGHTS = 2**22
WEIGHTS_PER_BYTE = 256
MAX_WEIGHTS = 2**27

_LARGEST_MEAN = float(np.finfo(np.float32).max)
_LARGEST_LOG_STD = 80.0

Bits = NDArray[np.uint8]


def pack_bits(codes: NDArray[Any], width: int = 1) -> Bits:
    """Whole numbers from 0 to 2^width - 1, at `width` bits each."""
    words = np.ascontiguousarray(codes, "<u4").reshape(-1, 1).view(np.uint8)
    return np.packbits(np.unpackbits(words, 1, width, "little"), bitorder="little")


def unpack_bits(packed: Bits, count: int, width: int = 1) -> NDArray[np.uint32]:
    """The `count` numbers that `pack_bits` was given."""
    bits = np.unpackbits(packed, None, count * width, "little").reshape(count, width)
    codes = np.zeros(count, np.uint32)
    for place in range(width):
        codes |= bits[:, place].astype(np.uint32) << place
    return codes


class Grid(Record, frozen=True):
    """Numbers of the form `first + step * code`, whose `codes` take `bits` bits each."""

    first: float
    step: float
    bits: int
    codes: Bits

    def __post_init__(self) -> None:
        require(
            1 <= self.bits <= MAX_CODE_BITS,
            f"a packed value takes 1 to {MAX_CODE_BITS} bits, got {self.bits}",
        )
        require(self.step > 0, f"packed values need a positive step, got {self.step}")

    def check(self, name: str, count: int, largest: float) -> None:
        _require_bits(name, self.codes, count * self.bits)
        last = self.first + self.step * (2**self.bits - 1)
        require(
            -largest <= self.first <= last <= largest,
            f"{name} must lie within ±{largest:g}, got {self.first:g} to {last:g}",
        )

    def values(self, count: int) -> NDArray[np.float64]:
        return self.first + self.step * unpack_bits(self.codes, count, self.bits).astype(np.float64)


class Maps(Record, frozen=True):
    """What a `Convolution` has besides its weights."""

    height: int
    width: int
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)


class PackedLayer(Record, frozen=True, kw_only=True, tag="packed"):
    """A `Dense` whose weights have the `shape` (outputs, inputs), or with `maps`, a `Convolution`.

    `read` has a bit for each input. `gates` has a bit for each block of `units` outputs and each
    input that is read, in that order. None stands for all ones. A weight is in use if both its
    bits are set, and otherwise has a mean and a deviation of 0. `means` and `log_stds` (natural
    logarithms) hold the weights in use, in the order of the whole array.

    The rest is for the record: `fraction_bits` is the precision that the variances ask for, and
    `original` is (outputs, inputs) before pruning.
    """

    shape: tuple[int, ...]
    means: Grid
    bias_mean: Floats
    log_stds: Grid | None = None
    bias_std: Floats | None = None
    units: int = 1
    read: Bits | None = None
    gates: Bits | None = None
    maps: Maps | None = None
    fraction_bits: int | None = None
    original: Pair

    def __post_init__(self) -> None:
        shape, rank = self.shape, 4 if self.maps else 2
        require(
            len(shape) == rank and min(shape) > 0 and math.prod(shape) <= MAX_WEIGHTS,
            f"packed weights need {rank} positive lengths, and may number up to {MAX_WEIGHTS:,}, "
            f"got the shape {shape}",
        )
        require_floats("bias_mean", self.bias_mean, shape[:1])
        require(
            self.units > 0 and shape[0] % self.units == 0,
            f"{shape[0]} outputs do not divide into blocks of {self.units}",
        )
        require(
            self.original[0] >= shape[0] and self.original[1] >= shape[1],
            f"a layer of {shape[:2]} cannot have been pruned from {self.original}",
        )
        require(
            0 <= (self.fraction_bits or 0) <= MAX_FRACTION_BITS,
            f"fraction_bits must lie in 0..{MAX_FRACTION_BITS}, got {self.fraction_bits}",
        )
        if self.read is not None:
            _require_bits("read", self.read, shape[1])
        if self.gates is not None:
            _require_bits("gates", self.gates, self._blocks * self.inputs_read)
        self.means.check("the means", self.weights_in_use, _LARGEST_MEAN)
        if self.log_stds:
            self.log_stds.check("the log deviations", self.weights_in_use, _LARGEST_LOG_STD)

    @property
    def inputs_read(self) -> int:
        return _ones(self.read, self.shape[1])

    @property
    def weights_in_use(self) -> int:
        open_gates = _ones(self.gates, self._blocks * self.inputs_read)
        return open_gates * self.units * math.prod(self.shape[2:])

    @property
    def stored_bytes(self) -> int:
        return _array_bytes(self)

    def unpack(self) -> Dense | Convolution:
        read = _flags(self.read, self.shape[1])
        gates = np.zeros((self._blocks, len(read)), bool)
        gates[:, read] = _flags(self.gates, self._blocks * self.inputs_read).reshape(len(gates), -1)
        in_use, count = gates.repeat(self.units, axis=0), self.weights_in_use

        def spread_out(values: NDArray[np.float64]) -> Floats:
            weights = np.zeros(self.shape, np.float32)
            weights[in_use] = values.reshape(-1, *self.shape[2:])
            return weights

        std = spread_out(np.exp(self.log_stds.values(count))) if self.log_stds else None
        return self.with_weights(spread_out(self.means.values(count)), std)

    def with_weights(self, mean: Floats, std: Floats | None = None) -> Dense | Convolution:
        if self.maps is None:
            return Dense(mean, self.bias_mean, std, self.bias_std)
        return Convolution(
            weight_mean=mean,
            bias_mean=self.bias_mean,
            weight_std=std,
            bias_std=self.bias_std,
            height=self.maps.height,
            width=self.maps.width,
            stride=self.maps.stride,
            padding=self.maps.padding,
        )

    @property
    def _blocks(self) -> int:
        return self.shape[0] // self.units


class PackedHead(Record, frozen=True, tag="packed"):
    """A `LayerHead` in which any dense or convolutional layer may be packed."""

    features: int
    layers: tuple[Layer | PackedLayer, ...]

    def __post_init__(self) -> None:
        check_expansion([self])
        self._outline()

    @property
    def classes(self) -> int:
        return self._outline().classes

    def unpack(self) -> LayerHead:
        layers = (it.unpack() if isinstance(it, PackedLayer) else it for it in self.layers)
        return LayerHead(self.features, tuple(layers))

    def _outline(self) -> LayerHead:
        """The chain with weights that take no memory. It passes every check of the real one."""
        layers = (
            it.with_weights(np.broadcast_to(np.float32(0), it.shape))
            if isinstance(it, PackedLayer)
            else it
            for it in self.layers
        )
        return LayerHead(self.features, tuple(layers))


def check_expansion(heads: Iterable[object]) -> None:
    """Insist that the packed ones among `heads`, together, do not unpack out of proportion."""
    packed = [head for head in heads if isinstance(head, PackedHead)]
    layers = [it for head in packed for it in head.layers if isinstance(it, PackedLayer)]
    weights, stored = sum(math.prod(it.shape) for it in layers), _array_bytes(tuple(layers))
    limit = min(FREE_WEIGHTS + WEIGHTS_PER_BYTE * stored, MAX_WEIGHTS)
    require(
        weights <= limit,
        f"{stored:,} packed bytes would unpack to {weights:,} weights, over the limit of {limit:,}",
    )


def _array_bytes(part: object) -> int:
    """Of every array in a record or a tuple of them. One that is named twice is stored once."""
    return sum({id(array): array.nbytes for array in _arrays(part)}.values())


def _arrays(part: object) -> Iterable[NDArray[Any]]:
    if isinstance(part, np.ndarray):
        yield part
    elif isinstance(part, Record):
        yield from _arrays(tuple(getattr(part, name) for name in part.__struct_fields__))
    elif isinstance(part, tuple):
        for item in part:
            yield from _arrays(item)


def _require_bits(name: str, packed: Bits, count: int) -> None:
    length = -(-count // 8)
    require(
        packed.dtype == np.uint8 and packed.shape == (length,),
        f"{name} must be {length:,} bytes, got {packed.dtype} of shape {packed.shape}",
    )
    require(count % 8 == 0 or not packed[-1] >> count % 8, f"{name} has bits set past its end")


def _ones(packed: Bits | None, count: int) -> int:
    return count if packed is None else int(np.bitwise_count(packed).sum())


def _flags(packed: Bits | None, count: int) -> NDArray[np.bool_]:
    if packed is None:
        return np.ones(count, bool)
    return np.unpackbits(packed, None, count, "little").view(bool)
