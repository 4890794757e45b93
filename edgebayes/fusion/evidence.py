"""What fusion starts from: the beliefs of M modalities about N windows, over C classes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Floats
from edgebayes.head import Summary

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]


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

    def enter(
        self,
        modality: int,
        summary: Summary,
        novelty: Floats | float,
        rows: NDArray[np.intp] | slice = slice(None),
    ) -> None:
        self.present[rows, modality] = True
        self.probabilities[rows, modality] = summary.probabilities
        self.entropy[rows, modality] = summary.entropy
        self.mutual_information[rows, modality] = summary.mutual_information
        self.novelty[rows, modality] = novelty

    def only(self, modality: int) -> Self:
        """The same evidence with every other modality taken away."""
        return replace(self, present=self.present & (np.arange(self.present.shape[1]) == modality))
