"""Runs each modality's head over the windows of a clip."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgebayes.bundle import Floats, Modality
from edgebayes.errors import InputError
from edgebayes.features import Observation, Window
from edgebayes.fusion import Evidence, NoveltyMeter
from edgebayes.fusion.evidence import Numbers
from edgebayes.head import Sampling, Summary, softmax, summarise
from edgebayes.head.engines import open_engine
from edgebayes.stopwatch import stage

# A sensor that worked for less of a clip than this cannot speak for the whole of it.
_LEAST_WORKING_SHARE = 0.3
_MOST_WAITING = 256  # windows


class Expert:
    """One modality's head, and the meter of how far its input is from the training data."""

    def __init__(self, modality: Modality, sampling: Sampling, device: str = "CPU") -> None:
        trust = modality.trust
        self.engine = open_engine(
            modality.head, replace(sampling, temperature=trust.temperature), device
        )
        self._meter = NoveltyMeter(trust.familiarity) if trust.familiarity else None

    def passes(self, row: Floats, passes: range | None = None) -> Floats:
        """The probabilities (passes, classes) for features (F,)."""
        with stage("head", self):
            return softmax(self.engine.logits(row[None], passes))[0]

    def novelty(self, features: Floats) -> Floats:
        """Novelty (N,) of features (N, F); minus infinity where it was never calibrated."""
        if self._meter is None:
            return np.full(len(features), -np.inf, np.float32)
        with stage("familiarity"):
            return self._meter.novelty(features)


class Opinion:
    """A modality's passes over a clip, each averaged over the windows in which its sensor worked.

    Only running sums are kept, but for a few windows whose passes may never all be asked for.
    """

    def __init__(self, expert: Expert) -> None:
        self._expert = expert
        self._room = _MOST_WAITING if expert.engine.sampling.looks else 0
        self._waiting: list[Floats] = []
        self._sums: Numbers | None = None
        self._novelty = 0.0
        self._count = 0
        self._faults: Counter[str | None] = Counter()

    def add(self, observation: Observation) -> None:
        features = observation.features
        if features is None:
            self._faults[observation.fault] += 1
            return
        if len(self._waiting) < self._room:
            self._waiting.append(features)
            if not np.isfinite(features).all():  # the head would say so, but only after the meter
                raise InputError("The features hold NaN or infinity.")
        elif self._sums is None:
            self._sums = self._expert.passes(features).astype(np.float64)
        else:
            self._sums += self._expert.passes(features)
        self._novelty += float(self._expert.novelty(features[None])[0])
        self._count += 1

    @property
    def fault(self) -> str | None:
        """Why it has no passes, if it has none."""
        if self._count >= _LEAST_WORKING_SHARE * (self._count + self._faults.total()):
            return None
        ((fault, _),) = self._faults.most_common(1)
        return f"mostly {fault}" if self._count else fault

    def passes(self, passes: range | None = None) -> Floats:
        """The probabilities (passes, classes)."""
        start, stop = self._expert.engine.sampling.span(passes)
        total = np.zeros(()) if self._sums is None else self._sums[start:stop]
        for features in self._waiting:
            total = total + self._expert.passes(features, passes)
        return (total / self._count).astype(np.float32)

    def summary(self, passes: range | None) -> tuple[Summary, Floats]:
        """The summary of some passes, and the novelty, as one row."""
        novelty = np.array([self._novelty / self._count], np.float32)
        return summarise(self.passes(passes)[None]), novelty


@dataclass(frozen=True)
class Hearing:
    """Every modality's opinion on the time from `start` to `end`."""

    start: float | None
    end: float | None
    opinions: Mapping[str, Opinion]

    @property
    def faults(self) -> list[str | None]:
        return [opinion.fault for opinion in self.opinions.values()]

    def evidence(self, classes: int, passes: range | None = None) -> Evidence:
        """Some of the passes as one row of evidence."""
        columns = [None if it.fault else it.summary(passes) for it in self.opinions.values()]
        return stack_evidence(columns, 1, classes)


def hear(experts: Mapping[str, Expert], windows: Iterable[Window]) -> Hearing:
    """Put each window before the experts, in memory that does not grow with their number."""
    opinions = {name: Opinion(expert) for name, expert in experts.items()}
    start = end = None
    for window in windows:
        start, end = window.start if start is None else start, window.end
        for name, observation in window.observations.items():
            opinions[name].add(observation)
    return Hearing(start, end, opinions)


def stack_evidence(
    columns: Sequence[tuple[Summary, Floats] | None], rows: int, classes: int
) -> Evidence:
    """Evidence from each modality's summary and novelty over the same rows; None where absent."""
    evidence = Evidence.absent(rows, len(columns), classes)
    for index, column in enumerate(columns):
        if column is not None:
            evidence.enter(index, *column)
    return evidence
