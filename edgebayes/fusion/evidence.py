"""What fusion starts from: the beliefs of M modalities about N windows, over C classes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Floats
from edgebayes.head import Summary

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

TINY = 1e-12


def row_blocks(array: Floats, most_values: int) -> Iterator[slice]:
    """So few rows at a time that what is computed from them stays in the processor's cache."""
    step = max(1, most_values // math.prod(array.shape[1:]))
    return (slice(first, first + step) for first in range(0, len(array), step))


def entropy_of(probabilities: Numbers) -> Numbers:
    """In nats, over the last axis."""
    logarithms = probabilities + TINY
    return np.maximum(-np.vecdot(probabilities, np.log(logarithms, out=logarithms)), 0)


@dataclass(frozen=True)
class Evidence:
    """`probabilities` is (N, M, C) and the others (N, M). Only what is `present` counts.

    `novelty` is minus infinity for a modality that has no measure of it.
    """

    present: Flags
    probabilities: Numbers
    entropy: Numbers
    mutual_information: Numbers
    novelty: Numbers

    @classmethod
    def absent(cls, windows: int, modalities: int, classes: int) -> Self:
        """No evidence yet, ready to be entered."""
        shape = (windows, modalities)
        uniform = np.full((*shape, classes), 1 / classes)
        return cls(np.zeros(shape, bool), uniform, *np.zeros((3, *shape)))

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """The rows of each part in turn."""
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*(vars(it).values() for it in parts), strict=True)))

    def enter(
        self,
        modality: int,
        summary: Summary,
        novelty: Floats | float,
        rows: Indices | slice = slice(None),
    ) -> None:
        self.present[rows, modality] = True
        self.probabilities[rows, modality] = summary.probabilities
        self.entropy[rows, modality] = summary.entropy
        self.mutual_information[rows, modality] = summary.mutual_information
        self.novelty[rows, modality] = novelty

    def __getitem__(self, rows: Indices | Flags) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def __setitem__(self, rows: Indices, other: Self) -> None:
        for name, values in vars(self).items():
            values[rows] = getattr(other, name)

    def joined(self, other: Self, share: float) -> Self:
        """The evidence of these passes and of `other`, which are that `share` of the whole."""
        probabilities = (1 - share) * self.probabilities + share * other.probabilities
        of_a_pass = (1 - share) * (self.entropy - self.mutual_information)
        of_a_pass += share * (other.entropy - other.mutual_information)
        entropy = entropy_of(probabilities) * self.present
        information = np.maximum(entropy - of_a_pass, 0)
        return type(self)(self.present, probabilities, entropy, information, self.novelty)

    def only(self, modality: int) -> Self:
        """The same evidence with every other modality taken away."""
        return replace(self, present=self.present & (np.arange(self.present.shape[1]) == modality))
