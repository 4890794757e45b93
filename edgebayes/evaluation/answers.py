"""What the runtime answers on each clip, under each fusion rule and with sensors taken away."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np

from edgebayes.bundle import Floats, Rule
from edgebayes.dataset.table import Indices
from edgebayes.features import Window
from edgebayes.fusion import decide
from edgebayes.fusion.evidence import Flags, Numbers
from edgebayes.runtime import Model, Prediction
from edgebayes.runtime.passes import Opinion, hear, weigh
from edgebayes.runtime.verdict import Judge

NO_LABEL = -1

_TAKEN_AWAY = Opinion(None, fault="missing")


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

    def __call__(self, windows: Iterable[Window], views: Iterable[View]) -> list[Prediction]:
        hearing = hear(self._model.experts, windows)
        predictions = []
        for view in views:
            opinions = {**hearing.opinions, **dict.fromkeys(view.without, _TAKEN_AWAY)}
            evidence = weigh(replace(hearing, opinions=opinions), len(self._model.labels))
            faults = [opinion.fault for opinion in opinions.values()]
            predictions.append(self._judges[view.rule](evidence, faults)[0])
        return predictions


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
    def collect(cls, predictions: Sequence[Prediction], truth: Sequence[int]) -> Self:
        labels = predictions[0].labels
        index: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
        rows = (
            (
                true,
                index.get(it.label, NO_LABEL),
                it.probabilities,
                it.confidence,
                it.uncertainty,
                it.entropy,
                it.mutual_information,
                it.certain,
                true != NO_LABEL and labels[true] in label_set,
                len(label_set),
            )
            for it, true in zip(predictions, truth, strict=True)
            for label_set in [it.label_set]
        )
        return cls(*map(np.array, zip(*rows, strict=True)))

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
