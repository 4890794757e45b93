"""What the runtime answers on each clip, under each fusion rule and with sensors taken away."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np

from edgebayes.bundle import Floats, Rule
from edgebayes.features import Window
from edgebayes.fusion import Evidence, decide
from edgebayes.fusion.decisions import label_sets
from edgebayes.fusion.evidence import Flags, Indices, Numbers
from edgebayes.runtime import Model
from edgebayes.runtime.passes import hear
from edgebayes.runtime.verdict import Judge, Ruling

NO_LABEL = -1


@dataclass(frozen=True)
class View:
    """One way to use a model: by this `rule`, and `without` these modalities."""

    rule: Rule
    without: frozenset[str] = frozenset()


class Jury:
    """Runs a model's heads once on a clip, and judges what they say in several views."""

    def __init__(self, model: Model, error_rate: float | None, coverage: float | None) -> None:
        self._model = model
        bundle = model.bundle
        self._judges = {
            rule: Judge(bundle, rule, decide(bundle.calibration, rule, error_rate, coverage))
            for rule in get_args(Rule)
        }

    def hear(self, windows: Iterable[Window]) -> Evidence:
        """A clip as one row of evidence. Passes stop early where the model's own answer would."""
        return self._model.weigh(hear(self._model.experts, windows))[0]

    def judge(self, evidence: Evidence, view: View, truth: Indices) -> "Answers":
        """The answers on N clips whose labels are `truth` (N,)."""
        kept = [name not in view.without for name in self._model.modalities]
        seen = replace(evidence, present=evidence.present & kept)
        return Answers.of(self._judges[view.rule].rule_on(seen), truth)


@dataclass(frozen=True)
class Answers:
    """Predictions about N clips as arrays (N,), but for `probabilities` (N, C).

    `truth` is `NO_LABEL` for an unknown clip, and so is `label` for one without evidence.
    `covered` says whether the label set holds the truth.
    """

    truth: Indices
    label: Indices
    probabilities: Floats
    confidence: Numbers
    uncertainty: Numbers
    entropy: Numbers
    mutual_information: Numbers
    certain: Flags
    covered: Flags
    set_size: Indices

    @classmethod
    def of(cls, ruling: Ruling, truth: Indices) -> Self:
        probabilities, heard, rows = ruling.probabilities, ruling.heard, np.arange(len(truth))
        in_set = label_sets(probabilities, ruling.label_floors) | ~heard[:, None]
        return cls(
            truth,
            np.where(heard, ruling.best, NO_LABEL),
            probabilities,
            probabilities[rows, ruling.best].astype(float),
            ruling.fused.uncertainty,
            ruling.fused.entropy,
            ruling.fused.mutual_information,
            ruling.certain,
            (truth != NO_LABEL) & in_set[rows, truth],
            in_set.sum(axis=1),
        )

    @property
    def heard(self) -> Flags:
        return self.label != NO_LABEL

    @property
    def correct(self) -> Flags:
        return self.heard & (self.label == self.truth)

    @property
    def truth_probability(self) -> Floats:
        return self.probabilities[np.arange(len(self.truth)), self.truth]

    @property
    def truth_rank(self) -> Indices:
        """How many labels come before the true one. As in a prediction, the first wins a tie."""
        true = self.truth_probability[:, None]
        earlier = np.arange(self.probabilities.shape[1]) < self.truth[:, None]
        return np.sum((self.probabilities > true) | (self.probabilities == true) & earlier, axis=1)
