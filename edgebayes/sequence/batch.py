"""Sequences of unequal length, checked and laid end to end."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgebayes.bundle.sequence import Doubles
from edgebayes.errors import InputError

Indices = NDArray[np.int64]
Sequences = Iterable[ArrayLike]


@dataclass(frozen=True)
class Batch:
    """Sequence i is `frames[offsets[i]:offsets[i + 1]]`, of shape (frames, channels)."""

    frames: NDArray[Any]
    offsets: Indices

    @classmethod
    def of(cls, sequences: Sequences, channels: int | None = None) -> Self:
        """Check and join sequences. By default each must be as wide as the first."""
        if isinstance(sequences, str | bytes) or not isinstance(sequences, Iterable):
            raise InputError(f"expected a list of sequences, got {type(sequences).__name__}")
        arrays = []
        for index, sequence in enumerate(sequences):
            arrays.append(as_frames(sequence, channels, f"sequence {index}"))
            channels = arrays[0].shape[1]
        if not arrays:
            raise InputError("expected at least one sequence, got none")
        return cls.join(arrays)

    @classmethod
    def join(cls, arrays: list[NDArray[Any]]) -> Self:
        if len(arrays) == 1:
            return cls(arrays[0], np.array([0, len(arrays[0])], np.int64))
        return cls(np.concatenate(arrays), np.cumsum([0, *map(len, arrays)], dtype=np.int64))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.frames[begin:end] for begin, end in pairwise(self.offsets))

    @property
    def lengths(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def times(self) -> Indices:
        """Each frame's position in its own sequence."""
        return np.arange(len(self.frames)) - np.repeat(self.offsets[:-1], self.lengths)

    def with_frames(self, frames: NDArray[Any]) -> Self:
        return type(self)(frames, self.offsets)

    def take(self, indices: Iterable[int]) -> Self:
        chosen = [self.frames[self.offsets[i] : self.offsets[i + 1]] for i in indices]
        return self.join(chosen or [self.frames[:0]])


def as_frames(sequence: ArrayLike, channels: int | None, name: str = "the sequence") -> Doubles:
    """A sequence as (frames, channels).

    (frames,) is a single channel, and (frames, joints, coordinates) is flattened.
    """
    try:
        array = np.asanyarray(sequence)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {array.dtype}")
        array = np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a rectangular array of numbers: {error}") from None
    shape = array.shape
    if array.ndim == 1:
        array = array.reshape(len(array), 1 if len(array) else channels or 1)
    elif array.ndim == 3:
        array = array.reshape(len(array), shape[1] * shape[2])
    if array.ndim != 2 or array.shape[1] == 0 or channels not in (None, array.shape[1]):
        hint = ""
        if shape == (channels,):
            hint = " If that is one frame, an enclosing list is missing."
        elif shape[:1] == (channels,):
            hint = " Transpose it if the first axis is channels."
        raise InputError(
            f"{name} must have shape (frames, {channels or 'channels'}), got {shape}.{hint}"
        )
    if np.isinf(array).any():
        raise InputError(f"{name} holds infinity. Mark a missing value with NaN.")
    return array
