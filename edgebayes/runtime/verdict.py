"""Fuses evidence and words it as predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple, get_args

import numpy as np

from edgebayes.bundle import ArrayInput, Bundle, Floats, Rule
from edgebayes.errors import InputError
from edgebayes.fusion import Decisions, Evidence, Fused, fuse
from edgebayes.fusion.evidence import Flags, Indices, Numbers
from edgebayes.fusion.rules import familiarity
from edgebayes.head import Summary
from edgebayes.runtime.prediction import Belief, Prediction

_LEFT_OUT = {"calibrated": "unfamiliar", "threshold": "uncertain"}


def is_plain(bundle: Bundle) -> bool:
    """Whether it is one uncalibrated head on arrays, whose own answer is the model's."""
    first, *others = bundle.modalities.values()
    return isinstance(first.input, ArrayInput) and not others and not bundle.calibration


class Subject(NamedTuple):
    """What a row of evidence is about. `faults` says why each absent modality is absent."""

    faults: Sequence[str | None]
    source: str | None = None
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Ruling:
    """On N rows: their `probabilities` (N, C), whether any sensor was `heard`, and so on (N,)."""

    fused: Fused
    probabilities: Floats
    heard: Flags
    best: Indices
    certain: Flags
    label_floors: Floats


class Judge:
    """Applies one fusion rule, at fixed decision levels, to a bundle's modalities."""

    def __init__(self, bundle: Bundle, rule: Rule, decisions: Decisions) -> None:
        if rule not in get_args(Rule):
            raise InputError(f"fusion must be one of {get_args(Rule)}, got {rule!r}.")
        self.rule = rule
        self.decisions = decisions
        self._is_plain = is_plain(bundle)
        self._labels = bundle.labels
        self._names = tuple(bundle.modalities)
        self._trusts = [modality.trust for modality in bundle.modalities.values()]

    def __call__(
        self, evidence: Evidence, passes: Indices, subjects: Sequence[Subject]
    ) -> list[Prediction]:
        """A prediction for each row, which rests on so many `passes` (N,)."""
        faults, sources, starts, ends = zip(*subjects, strict=True)
        ruling = self.rule_on(evidence)
        fused, probabilities = ruling.fused, ruling.probabilities
        columns = [
            self._beliefs(evidence, index, fused.weights[:, index].tolist(), own)
            for index, own in enumerate(zip(*faults, strict=True))
        ]
        rows = zip(ruling.heard.tolist(), ruling.best.tolist(), strict=True)
        return list(
            map(
                Prediction,
                [self._labels[best] if heard else None for heard, best in rows],
                probabilities.max(axis=1).tolist(),
                ruling.certain.tolist(),
                fused.uncertainty.tolist(),
                fused.entropy.tolist(),
                fused.mutual_information.tolist(),
                probabilities,
                [dict(zip(self._names, it, strict=True)) for it in zip(*columns, strict=True)],
                repeat(self._labels),
                ruling.label_floors.tolist(),
                sources,
                starts,
                ends,
                (passes * ruling.heard).tolist(),
            )
        )

    def rule_on(self, evidence: Evidence) -> Ruling:
        """The decisions behind those predictions, as arrays."""
        fused = fuse(evidence, self._trusts, self.rule)
        probabilities, heard = fused.probabilities.astype(np.float32), fused.weights.sum(axis=1) > 0
        impaired = ~evidence.present | (familiarity(evidence.novelty) < 0.5)
        return Ruling(
            fused,
            probabilities,
            heard,
            probabilities.argmax(axis=1),
            heard & (fused.uncertainty < self.decisions.certain_below),
            self.decisions.label_floors(probabilities, impaired.sum(axis=1) > 0),
        )

    def decide(self, evidence: Evidence, cases: Numbers) -> tuple[Indices, Flags]:
        """The label and `certain` (K, N), were the probabilities each of `cases` (K, N, M, C)."""
        if self._is_plain:
            probabilities = cases[:, :, 0]
            uncertainty = 1 - probabilities.max(axis=2)
        else:
            repeated = evidence[np.tile(np.arange(cases.shape[1]), len(cases))]
            supposed = replace(repeated, probabilities=np.concatenate(cases))
            fused = fuse(supposed, self._trusts, self.rule)
            probabilities = fused.probabilities.reshape(*cases.shape[:2], -1)
            uncertainty = fused.uncertainty.reshape(cases.shape[:2])
        return probabilities.argmax(axis=2), uncertainty < self.decisions.certain_below

    def plainly(
        self,
        probabilities: Floats,
        best: int,
        confidence: float,
        entropy: float,
        information: float,
        passes: int,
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
            None,
            None,
            None,
            passes,
        )

    def all_plainly(self, summary: Summary, passes: Indices) -> list[Prediction]:
        """`plainly` for each row."""
        probabilities, entropy, information = summary
        best = probabilities.argmax(axis=1)
        columns = best, probabilities[np.arange(len(best)), best], entropy, information, passes
        return list(map(self.plainly, probabilities, *(it.tolist() for it in columns)))

    def _beliefs(
        self, evidence: Evidence, index: int, weights: list[float], faults: Sequence[str | None]
    ) -> list[Belief]:
        probabilities = evidence.probabilities[:, index].astype(np.float32)
        measured = self._trusts[index].familiarity is not None
        rows = zip(
            faults,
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
            Belief(False, fault)
            if fault
            else Belief(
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
            for fault, weight, best, confidence, entropy, information, row, familiar in rows
        ]
