"""What a model answers.

These are msgspec structs because a frozen dataclass takes longer to build than a small head takes
to run.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from edgebayes.bundle import Floats
from edgebayes.fusion.decisions import label_sets


class Belief(msgspec.Struct, frozen=True, eq=False, gc=False):
    """One modality's own answer. Its values are None where the sensor gave no evidence.

    `reason` says why it was not `used`. `weight` is its say in the fused answer. `familiarity`
    falls from 1 to 0 as its input leaves the training data, and is None before calibration.
    """

    used: bool
    reason: str | None
    label: str | None = None
    confidence: float | None = None
    entropy: float | None = None
    mutual_information: float | None = None
    probabilities: Floats | None = None
    weight: float = 0.0
    familiarity: float | None = None

    def to_dict(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        del fields["probabilities"]
        return fields


class Prediction(msgspec.Struct, frozen=True, eq=False, gc=False):
    """The fused answer about one example, clip or window.

    `probabilities` is in the order of `labels`, and entropies are in nats. `uncertainty`, from 0
    to 1, is the score that `certain` is decided on. With no evidence at all, `label` is None.
    `start` and `end` are in seconds. `passes` is how many Monte Carlo passes it rests on.
    """

    label: str | None
    confidence: float
    certain: bool
    uncertainty: float
    entropy: float
    mutual_information: float
    probabilities: Floats
    modalities: Mapping[str, Belief]
    labels: tuple[str, ...]
    label_floor: float
    source: str | None = None
    start: float | None = None
    end: float | None = None
    passes: int = 0

    @property
    def label_set(self) -> tuple[str, ...]:
        """The labels that cannot be ruled out at the model's coverage, the likeliest first."""
        if self.label is None:
            return self.labels
        floor = np.array([self.label_floor], np.float32)
        (kept,) = label_sets(self.probabilities[None], floor)[0].nonzero()
        order = np.argsort(-self.probabilities[kept], kind="stable")
        return tuple(self.labels[index] for index in kept[order].tolist())

    def to_dict(self) -> dict[str, Any]:
        """The prediction as plain values, ready for JSON."""
        return {
            "source": self.source,
            "start": self.start,
            "end": self.end,
            "label": self.label,
            "confidence": self.confidence,
            "certain": self.certain,
            "uncertainty": self.uncertainty,
            "entropy": self.entropy,
            "mutual_information": self.mutual_information,
            "passes": self.passes,
            "probabilities": dict(zip(self.labels, self.probabilities.tolist(), strict=True)),
            "label_set": list(self.label_set),
            "modalities": {name: belief.to_dict() for name, belief in self.modalities.items()},
        }

    def __repr__(self) -> str:
        return (
            f"Prediction(label={self.label!r}, confidence={self.confidence:.3f}, "
            f"certain={self.certain}, uncertainty={self.uncertainty:.3f})"
        )
