"""Fuses evidence and words it as predictions."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from edgebayes.bundle import Bundle, Floats, Rule
from edgebayes.errors import InputError
from edgebayes.fusion import Decisions, Evidence, fuse
from edgebayes.fusion.rules import familiarity
from edgebayes.runtime.prediction import Belief, Prediction

_LEFT_OUT = {"calibrated": "unfamiliar", "threshold": "uncertain"}


class Judge:
    """Applies one fusion rule, at fixed decision levels, to a bundle's modalities."""

    def __init__(self, bundle: Bundle, rule: Rule, decisions: Decisions) -> None:
        if rule not in get_args(Rule):
            raise InputError(f"fusion must be one of {get_args(Rule)}, got {rule!r}.")
        self.rule = rule
        self.decisions = decisions
        self._labels = bundle.labels
        self._names = tuple(bundle.modalities)
        self._trusts = [modality.trust for modality in bundle.modalities.values()]

    def __call__(
        self,
        evidence: Evidence,
        faults: Sequence[str | None],
        source: str | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> list[Prediction]:
        """A prediction for each row. `faults` says why each absent modality is absent."""
        fused = fuse(evidence, self._trusts, self.rule)
        columns = [
            self._beliefs(evidence, index, fused.weights[:, index].tolist(), fault)
            for index, fault in enumerate(faults)
        ]
        probabilities = fused.probabilities.astype(np.float32)
        impaired = ~evidence.present | (familiarity(evidence.novelty) < 0.5)
        rows = zip(
            (fused.weights.sum(axis=1) > 0).tolist(),
            probabilities.argmax(axis=1).tolist(),
            probabilities.max(axis=1).tolist(),
            fused.uncertainty.tolist(),
            fused.entropy.tolist(),
            fused.mutual_information.tolist(),
            probabilities,
            zip(*columns, strict=True),
            self.decisions.label_floors(probabilities, np.any(impaired, axis=1)).tolist(),
            strict=True,
        )
        return [
            Prediction(
                self._labels[best] if heard else None,
                confidence,
                heard and doubt < self.decisions.certain_below,
                doubt,
                entropy,
                information,
                row,
                dict(zip(self._names, beliefs, strict=True)),
                self._labels,
                floor,
                source,
                start,
                end,
            )
            for heard, best, confidence, doubt, entropy, information, row, beliefs, floor in rows
        ]

    def plainly(
        self,
        probabilities: Floats,
        best: int,
        confidence: float,
        entropy: float,
        information: float,
    ) -> Prediction:
        """What a call gives for one uncalibrated modality, where there is nothing to fuse.

        Going through `fuse` would take ten times as long as a small head does.
        """
        label, uncertainty = self._labels[best], 1 - confidence
        belief = Belief(True, None, label, confidence, entropy, information, probabilities, 1.0)
        return Prediction(
            label,
            confidence,
            uncertainty < self.decisions.certain_below,
            uncertainty,
            entropy,
            information,
            probabilities,
            {self._names[0]: belief},
            self._labels,
            self.decisions.label_floor,
        )

    def _beliefs(
        self, evidence: Evidence, index: int, weights: list[float], fault: str | None
    ) -> list[Belief]:
        if fault:
            return [Belief(False, fault)] * len(weights)
        probabilities = evidence.probabilities[:, index].astype(np.float32)
        measured = self._trusts[index].familiarity is not None
        rows = zip(
            weights,
            probabilities.argmax(axis=1).tolist(),
            probabilities.max(axis=1).tolist(),
            evidence.entropy[:, index].tolist(),
            evidence.mutual_information[:, index].tolist(),
            probabilities,
            familiarity(evidence.novelty[:, index]).tolist(),
            strict=True,
        )
        return [
            Belief(
                weight > 0,
                None if weight > 0 else _LEFT_OUT[self.rule],
                self._labels[best],
                confidence,
                entropy,
                information,
                row,
                weight,
                familiar if measured else None,
            )
            for weight, best, confidence, entropy, information, row, familiar in rows
        ]
