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


class Expert:
    """One modality's head, and the meter of how far its input is from the training data."""

    def __init__(self, modality: Modality, sampling: Sampling, device: str = "CPU") -> None:
        trust = modality.trust
        self.engine = open_engine(
            modality.head, replace(sampling, temperature=trust.temperature), device
        )
        self._meter = trust.familiarity and NoveltyMeter(trust.familiarity)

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
        if not self._count:
            return Opinion(None, fault=self._faults.most_common(1)[0][0])
        return Opinion(np.float32(self._passes / self._count), self._novelty / self._count)


def stack_evidence(
    columns: Sequence[tuple[Summary, Floats] | None], rows: int, classes: int
) -> Evidence:
    """Evidence from each modality's summary and novelty over the same rows; None where absent."""
    shape = (rows, len(columns))
    evidence = Evidence(
        np.zeros(shape, bool),
        np.full((*shape, classes), 1 / classes),
        np.zeros(shape),
        np.zeros(shape),
        np.zeros(shape),
    )
    for index, column in enumerate(columns):
        if column is not None:
            summary, novelty = column
            evidence.present[:, index] = True
            evidence.probabilities[:, index] = summary.probabilities
            evidence.entropy[:, index] = summary.entropy
            evidence.mutual_information[:, index] = summary.mutual_information
            evidence.novelty[:, index] = novelty
    return evidence


def weigh(hearing: Hearing, classes: int) -> Evidence:
    """A hearing as one row of evidence."""
    columns = [
        None
        if opinion.passes is None
        else (summarise(opinion.passes[None]), np.float32([opinion.novelty]))
        for opinion in hearing.opinions.values()
    ]
    return stack_evidence(columns, 1, classes)
