"""Scores sequences with a fitted model, whole or as their frames arrive."""

from collections import deque
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from edgebayes.bundle import Floats
from edgebayes.bundle.sequence import MAX_FRAMES, Doubles, SequenceModel, Skeleton
from edgebayes.errors import InputError
from edgebayes.head.sampling import require_integer
from edgebayes.sequence.batch import Batch, Indices, Sequences, as_frames
from edgebayes.sequence.conjugate import Conjugate
from edgebayes.sequence.evidence import Readings, read
from edgebayes.sequence.front_end import Deriver
from edgebayes.sequence.parameters import Bank
from edgebayes.sequence.skeleton import SkeletonEncoder


class SequenceScorer:
    """A model made ready. Any number of threads may share one.

    The logits' deviations come from `draws` draws of the parameters, made once, here. Each costs
    as much to run as the model does. The default fills whole vectors, beside the model itself.
    """

    def __init__(
        self, model: SequenceModel, skeleton: Skeleton | None = None, draws: int = 15, seed: int = 0
    ) -> None:
        require_integer("draws", draws, 0, 1000)
        if skeleton is not None and skeleton.features != model.width:
            raise InputError(
                f"the skeleton gives {skeleton.features} values but the model takes {model.width}"
            )
        self.model = model
        self.channels = model.width if skeleton is None else skeleton.channels
        self._encoder = None if skeleton is None else SkeletonEncoder(skeleton)
        self._deriver = Deriver(model.front_end)
        posterior, random = Conjugate.from_record(model.posterior), np.random.default_rng(seed)
        drawn = (posterior.draw(random) for _ in range(draws))
        self._bank = Bank(chain([posterior.predictive()], drawn))

    def score(self, sequences: Sequences) -> Readings:
        """Judge whole sequences, each (frames, channels)."""
        return self._read(*self._run(sequences))

    def log_likelihoods(self, sequences: Sequences) -> Doubles:
        """Each class's log-likelihood (N, classes) of the standardised features."""
        return self._run(sequences)[0][:, : self.model.classes]

    def stream(self, window: int | None = None, passes: int = 4) -> "SequenceStream":
        """A scorer of the last `window` frames: by default, a typical training sequence's."""
        window = self.model.reference.frames if window is None else window
        return SequenceStream(self, window, passes)

    def _run(self, sequences: Sequences) -> tuple[Doubles, Indices]:
        batch = Batch.of(sequences, self.channels)
        if self._encoder:
            batch = batch.with_frames(self._encoder(batch))
        features, tallies = self._deriver(batch)
        return self._bank.score(features), tallies

    def _read(self, log_likelihoods: Doubles, tallies: Indices) -> Readings:
        model = self.model
        scores = log_likelihoods.reshape(len(tallies), -1, model.classes)
        return read(scores, tallies, 1 + len(model.front_end.spans), model.reference)


@dataclass
class _Pass:
    """The forward recursion over the last `age` frames."""

    past: Doubles
    message: Floats
    log_likelihoods: Doubles
    tally: Indices
    age: int = 0


class SequenceStream:
    """Follows an endless stream, at a cost and memory per frame that never grow. For one thread.

    A forward pass starts afresh every `window / passes` frames, as at the start of a recording,
    and is dropped once it is `window` frames old. `read` reports the oldest, so up to `window`
    frames it equals the score of the whole.
    """

    def __init__(self, scorer: SequenceScorer, window: int, passes: int) -> None:
        require_integer("window", window, 1, MAX_FRAMES)
        require_integer("passes", passes, 1, 64)
        self.window = window
        self._scorer = scorer
        self._hop = -(-window // passes)
        self.reset()

    def reset(self) -> None:
        """Forget everything, as at the start of a new sequence."""
        self._recent = np.empty((0, self._scorer.channels))
        self._passes = deque([self._start()])

    def push(self, frames: ArrayLike) -> None:
        """Take the next frames (frames, channels). A frame that was lost is a row of NaN."""
        scorer, passes = self._scorer, self._passes
        rows = as_frames(frames, scorer.channels, "the frames")
        if scorer._encoder:
            known, rows = len(self._recent), np.concatenate([self._recent, rows])
            self._recent = rows[-scorer._encoder.lookback :].copy()
            rows = scorer._encoder(Batch.join([rows]), skip=known)
        while len(rows):
            if passes[-1].age == self._hop:
                passes.append(self._start())
            if passes[0].age == self.window:
                passes.popleft()
            count = min(len(rows), self._hop - passes[-1].age, self.window - passes[0].age)
            batch, rows = Batch.join([rows[:count]]), rows[count:]
            for it in passes:
                features, tally = scorer._deriver(batch, it.past)
                scorer._bank.advance(features.frames, it.age, it.message, it.log_likelihoods)
                it.tally += tally
                it.age += count

    def read(self) -> Readings:
        """The reading of the last `frames` frames, with N = 1."""
        return self._scorer._read(self._passes[0].log_likelihoods, self._passes[0].tally)

    @property
    def frames(self) -> int:
        """How many of the latest frames `read` is about."""
        return self._passes[0].age

    def _start(self) -> _Pass:
        bank, past = self._scorer._bank, self._scorer._deriver.no_past()
        return _Pass(past, bank.message(), np.zeros(bank.models), np.zeros((1, 3), np.int64))
