"""A whole model, as it stands in memory and in the manifest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle.calibration import Calibration, Trust
from edgebayes.bundle.heads import Head
from edgebayes.bundle.inputs import AudioInput, Input, VideoInput, Windowing
from edgebayes.bundle.packed import check_expansion
from edgebayes.bundle.record import Graph, Record, require
from edgebayes.bundle.sequence import SequenceInput

MAX_MODALITIES = 64  # the limits on a head hold for each, and fusion compares every pair


class Modality(Record, frozen=True):
    """One sensor's way from input to logits. With no backbone, the input is the features."""

    input: Input
    head: Head
    backbone: Graph | None = None
    trust: Trust = Trust()

    def __post_init__(self) -> None:
        known = self.trust.familiarity
        require(
            known is None or len(known.scale) == self.head.features,
            "familiarity and head disagree on the number of features",
        )


class Bundle(Record, frozen=True):
    """`trained_on` holds a 64-bit digest of each training clip, so that calibration and evaluation
    can tell them from new ones. `provenance` is free-form JSON on how the model was made."""

    labels: tuple[str, ...]
    modalities: dict[str, Modality]
    windowing: Windowing | None = None
    calibration: Calibration | None = None
    trained_on: NDArray[np.uint64] | None = None
    provenance: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies an empty default

    def __post_init__(self) -> None:
        require(len(self.labels) >= 2, "a model needs at least two labels")
        require(len(set(self.labels)) == len(self.labels), "labels must differ from one another")
        require(self.modalities, "a model needs at least one modality")
        require(
            len(self.modalities) <= MAX_MODALITIES,
            f"a model may have up to {MAX_MODALITIES} modalities, got {len(self.modalities):,}",
        )
        digests = self.trained_on
        require(
            digests is None or (digests.dtype == np.uint64 and digests.ndim == 1),
            "trained_on must be a vector of uint64",
        )
        check_expansion(modality.head for modality in self.modalities.values())
        for name, modality in self.modalities.items():
            require(
                modality.head.classes == len(self.labels),
                f"the {name} head has {modality.head.classes} outputs "
                f"for {len(self.labels)} labels",
            )
            require(
                all(0 <= index < len(self.labels) for index in modality.trust.blind_to),
                f"the calibration of {name} refers to a label that does not exist",
            )
            if isinstance(modality.input, VideoInput | AudioInput):
                require(self.windowing, f"{name} needs windowing")
                require(modality.backbone, f"{name} needs a backbone")
            if isinstance(modality.input, SequenceInput):
                require(self.windowing, f"{name} needs windowing")
                fits = not modality.backbone and modality.head.features == modality.input.features
                require(fits, f"the {name} head does not take what its sequence model gives")

    @property
    def backbones(self) -> dict[str, tuple[Input, Graph | None]]:
        """Each modality's way from its input to its features."""
        return {name: (it.input, it.backbone) for name, it in self.modalities.items()}
