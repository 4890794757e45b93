"""Runs a model as a user would, with a stopwatch on its stages and then without."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Real
from time import perf_counter
from typing import Any, Self

import msgspec
import numpy as np

from edgebayes.benchmarking.inputs import made_up
from edgebayes.bundle import SequenceInput, read_bundle
from edgebayes.errors import InputError
from edgebayes.files import StrPath
from edgebayes.runtime import Model, Prediction
from edgebayes.runtime.verdict import is_plain
from edgebayes.stopwatch import Mark, Stopwatch, stage

MAX_SECONDS = 3600

_FEWEST_PREDICTIONS, _MOST_PREDICTIONS = 4, 100_000
_WHOLE = "whole prediction"
_WAITING = "waiting"  # for another stage, so it is timed only to be left out

_Lap = dict[str, float]


@dataclass(frozen=True)
class Spread:
    """The milliseconds that one prediction spends on something."""

    median_ms: float
    mean_ms: float
    p99_ms: float

    @classmethod
    def of(cls, seconds: list[float]) -> Self:
        times = 1e3 * np.array(seconds)
        return cls(float(np.median(times)), float(times.mean()), float(np.quantile(times, 0.99)))


@dataclass(frozen=True)
class Breakdown:
    """Where a model's time goes. A prediction is one hop of a stream, or one example.

    `start_ms` holds what happens once. `passes` is the mean over the `predictions` that were timed.
    `real_time` is the seconds of input got through in a second, and None for plain arrays.
    `without_evidence` counts the predictions in which a sensor's fault spared its stages.
    """

    source: str | None
    devices: dict[str, dict[str, str]]
    start_ms: dict[str, float]
    stages: dict[str, Spread]
    whole: Spread
    predictions: int
    passes: float
    real_time: float | None
    without_evidence: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        """The breakdown as plain values, ready for JSON."""
        return msgspec.to_builtins(self)


def bench(
    bundle: StrPath, file: StrPath | None = None, *, seconds: float = 3.0, **options: Any
) -> Breakdown:
    """Time the model in `bundle` for about `seconds`, on `file` or on made-up input.

    The other arguments are those of `load`. Stages that run side by side add up to more than the
    whole.
    """
    if not (isinstance(seconds, Real) and 0 < seconds <= MAX_SECONDS):
        raise InputError(f"seconds must be above 0 and at most {MAX_SECONDS}, got {seconds!r}.")
    start = perf_counter()
    stored = read_bundle(bundle)
    read = perf_counter()
    model = Model(stored, **options)
    compiled = perf_counter()

    answers, names = _answers(model, file), _stage_names(model, decodes=file is not None)
    with Stopwatch(names) as stopwatch:
        staged = _Run.time(answers, seconds / 2, stopwatch)
    run = _Run.time(answers, seconds / 2, Stopwatch({}))
    stages = {name: staged.spread(name) for name in names.values() if name != _WAITING}
    whole = run.spread(_WHOLE)
    assert whole
    return Breakdown(
        None if file is None else os.fspath(file),
        model.devices,
        {
            "read and check": 1e3 * (read - start),
            "compile": 1e3 * (compiled - read),
            "first prediction": 1e3 * staged.firsts[0][_WHOLE],
        },
        {name: spread for name, spread in stages.items() if spread},
        whole,
        run.count,
        run.passes / run.count,
        run.real_time(),
        dict(run.faults),
    )


def _answers(model: Model, file: StrPath | None) -> Callable[[], Iterable[Prediction]]:
    """What a user would call: `stream` for anything that lasts, and otherwise `predict`."""
    inputs = made_up(model.bundle) if file is None else {}
    if model.extractor.media:
        return lambda: model.stream(file, **inputs)
    return lambda: [model.predict(file, **inputs)]


def _stage_names(model: Model, decodes: bool) -> dict[Mark, str]:
    """In the order of the work."""
    names: dict[Mark, str] = {("decoding", None): "decoding"} if decodes else {}
    for name, modality in model.bundle.modalities.items():
        work = "HMMs" if isinstance(modality.input, SequenceInput) else "preprocessing"
        names["preprocessing", name] = f"{name} {work}"
        names["graph", modality.backbone] = f"{name} backbone"
        names["head", model.experts[name]] = f"{name} head"
        if is_plain(model.bundle) and not decodes:  # too quick to carry a mark of its own
            names["call", None] = f"{name} head"
    return names | {
        ("familiarity", None): "familiarity",
        ("fusion", None): "fusion",
        ("waiting", None): _WAITING,
    }


@dataclass
class _Run:
    """The laps of the `firsts`, which have a whole window to fill, and of the `later` ones."""

    firsts: list[_Lap] = field(default_factory=list)
    later: list[_Lap] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)
    passes: int = 0
    seconds_of_firsts: float = 0.0  # of input
    seconds_of_later: float = 0.0

    @classmethod
    def time(
        cls, answers: Callable[[], Iterable[Prediction]], seconds: float, stopwatch: Stopwatch
    ) -> Self:
        run, deadline = cls(), perf_counter() + seconds

        def is_over() -> bool:
            is_late = perf_counter() > deadline and run.count >= _FEWEST_PREDICTIONS
            return is_late or run.count >= _MOST_PREDICTIONS

        while not is_over():
            laps, ends = run.firsts, []
            with stage("call"):
                start = perf_counter()
                predictions = answers()
                spent = perf_counter() - start
            start = perf_counter() - spent
            for prediction in predictions:
                spent = perf_counter() - start
                laps.append(stopwatch.lap() | {_WHOLE: spent})
                run.enter(prediction)
                ends.append(prediction.end or 0.0)
                laps = run.later
                if is_over():
                    break
                start = perf_counter()
            run.seconds_of_firsts += ends[0]
            run.seconds_of_later += ends[-1] - ends[0]
        return run

    @property
    def count(self) -> int:
        return len(self.firsts) + len(self.later)

    def enter(self, prediction: Prediction) -> None:
        self.passes += prediction.passes
        for name, belief in prediction.modalities.items():
            if belief.label is None:
                self.faults[f"{name} {belief.reason}"] += 1

    def real_time(self) -> float | None:
        """The lower of two figures: a first lap covers a whole window, and may also read ahead."""
        firsts, later = (sum(lap[_WHOLE] for lap in it) for it in (self.firsts, self.later))
        overall = (self.seconds_of_firsts + self.seconds_of_later) / (firsts + later)
        return min(overall, self.seconds_of_later / later) if later else overall or None

    def spread(self, name: str) -> Spread | None:
        """Over the later laps, unless the stage has no part in those."""
        for laps in (self.later, self.firsts):
            if any(name in lap for lap in laps):
                return Spread.of([lap.get(name, 0.0) for lap in laps])
        return None
