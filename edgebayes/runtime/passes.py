"""Runs each modality's head over the windows of a clip."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgebayes.bundle import Floats, Modality
from edgebayes.features import Window
from edgebayes.fusion import Evidence, NoveltyMeter
from edgebayes.head import Sampling, Summary, softmax, summarise
from edgebayes.head.engines import open_engine

# A sensor that worked for less of a clip than this cannot speak for the whole of it.
_LEAST_WORKING_SHARE = 0.3


class Expert:
    """One modality's head, and the meter of how far its input is from the training data."""

    def __init__(self, modality: Modality, sampling: Sampling, device: str = "CPU") -> None:
        trust = modality.trust
        self.engine = open_engine(
            modality.head, replace(sampling, temperature=trust.temperature), device
        )
        self._meter = NoveltyMeter(trust.familiarity) if trust.familiarity else None

    def novelty(self, features: Floats) -> Floats:
        """Novelty (N,) of features (N, F); minus infinity where it was never calibrated."""
        if self._meter is None:
            return np.full(len(features), -np.inf, np.float32)
        return self._meter.novelty(features)


@dataclass(frozen=True)
class Opinion:
    """A modality's Monte Carlo `passes` (samples, classes) over a clip, or why it has none."""

    passes: Floats | None
    novelty: float = -np.inf
    fault: str | None = None


@dataclass(frozen=True)
class Hearing:
    """Every modality's opinion on the time from `start` to `end`."""

    start: float | None
    end: float | None
    opinions: Mapping[str, Opinion]


def hear(experts: Mapping[str, Expert], windows: Iterable[Window]) -> Hearing:
    """Average each pass over the windows in which its sensor worked, keeping only running sums."""
    sums = {name: _RunningOpinion(expert) for name, expert in experts.items()}
    start = end = None
    for window in windows:
        start, end = window.start if start is None else start, window.end
        for name, observation in window.observations.items():
            sums[name].add(observation.features, observation.fault)
    return Hearing(start, end, {name: running.mean() for name, running in sums.items()})


class _RunningOpinion:
    def __init__(self, expert: Expert) -> None:
        self._expert = expert
        self._passes = np.zeros(())
        self._novelty = 0.0
        self._count = 0
        self._faults: Counter[str | None] = Counter()

    def add(self, features: Floats | None, fault: str | None) -> None:
        if features is None:
            self._faults[fault] += 1
            return
        self._passes = self._passes + softmax(self._expert.engine.logits(features[None]))[0]
        self._novelty += float(self._expert.novelty(features[None])[0])
        self._count += 1

    def mean(self) -> Opinion:
        if self._count < _LEAST_WORKING_SHARE * (self._count + self._faults.total()):
            ((fault, _),) = self._faults.most_common(1)
            return Opinion(None, fault=f"mostly {fault}" if self._count else fault)
        passes = (self._passes / self._count).astype(np.float32)
        return Opinion(passes, self._novelty / self._count)


def stack_evidence(
    columns: Sequence[tuple[Summary, Floats] | None], rows: int, classes: int
) -> Evidence:
    """Evidence from each modality's summary and novelty over the same rows; None where absent."""
    evidence = Evidence.absent(rows, len(columns), classes)
    for index, column in enumerate(columns):
        if column is not None:
            evidence.enter(index, *column)
    return evidence


def weigh(hearing: Hearing, classes: int) -> Evidence:
    """A hearing as one row of evidence."""
    columns = [
        None if it.passes is None else (summarise(it.passes[None]), np.array([it.novelty], "f"))
        for it in hearing.opinions.values()
    ]
    return stack_evidence(columns, 1, classes)
