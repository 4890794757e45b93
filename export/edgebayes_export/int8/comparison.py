"""One modality in float and in INT8, on the same windows and the same noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy.special import rel_entr

from edgebayes.bundle import Bundle, Familiarity, Floats, Modality, Trust
from edgebayes.calibration import SAMPLES
from edgebayes.dataset import Observed, label_indices, was_trained_on
from edgebayes.evaluation.metrics import calibration_error
from edgebayes.fusion import Evidence, fuse
from edgebayes.fusion.evidence import Flags, Indices, Numbers
from edgebayes.head import Sampling, softmax, summarise
from edgebayes.runtime.passes import Expert

# In nats. Were the float model calibrated, this is how much its log-likelihood would lose.
_MOST_DIVERGENCE = 0.02
# On its own training clips a head is too sure for its probabilities to move. Its logits still do.
_MOST_LOGIT_ERROR = 0.15
_MOST_NOVELTY_ERROR = 1.0  # in spreads of familiarity
_MOST_ACCURACY_LOST = 0.01
_MOST_LOGITS = 2**25


@dataclass(frozen=True)
class Windows:
    """`weights` (N,) add up to 1 for each clip. `fresh` marks those that were not trained on."""

    labels: Indices
    weights: Numbers
    fresh: Flags

    def mean(self, values: Numbers | Floats | Flags) -> float:
        return float(np.average(values, weights=self.weights))


class Outcome:
    """What a modality, on its own, makes of features (N, F)."""

    def __init__(self, modality: Modality, features: Floats, windows: Windows) -> None:
        expert = Expert(modality, Sampling(SAMPLES))
        passes = expert.engine.logits(features)
        summary, logits = summarise(softmax(passes)), passes.mean(axis=1, dtype=np.float64)
        evidence = Evidence.absent(len(features), 1, modality.head.classes)
        evidence.enter(0, summary, expert.novelty(features))
        self.logits = logits - logits.mean(axis=1, keepdims=True)
        self.novelty = evidence.novelty[:, 0]
        self.probabilities = np.maximum(evidence.probabilities[:, 0], 1e-12)
        self.correct = self.probabilities.argmax(axis=1) == windows.labels
        truth = self.probabilities[np.arange(len(features)), windows.labels]
        confidence = self.probabilities.max(axis=1)
        self.scores = {
            "accuracy": windows.mean(self.correct),
            "nll": windows.mean(-np.log(truth)),
            "ece": float(calibration_error(confidence, self.correct, windows.weights[None])[0]),
            "entropy": windows.mean(summary.entropy),
            "mutual_information": windows.mean(summary.mutual_information),
            "uncertainty": windows.mean(fuse(evidence, [modality.trust]).uncertainty),
        }


@dataclass(frozen=True)
class Comparison:
    windows: Windows
    before: Outcome
    after: Outcome

    @property
    def agreement(self) -> float:
        labels = [it.probabilities.argmax(axis=1) for it in (self.before, self.after)]
        return self.windows.mean(labels[0] == labels[1])

    def harm(self) -> str | None:
        """What INT8 would damage, if anything."""
        mean, before, after = self.windows.mean, self.before, self.after
        losses = (before.correct.astype(float) - after.correct) * self.windows.fresh
        lost, by_chance = (
            self.windows.weights @ losses,
            2 * (self.windows.weights @ losses**2) ** 0.5,
        )
        clips = self.windows.weights @ self.windows.fresh
        if lost > max(by_chance, _MOST_ACCURACY_LOST * clips):
            return f"INT8 loses {100 * lost / clips:.1f} points of accuracy"
        divergence = mean(rel_entr(before.probabilities, after.probabilities).sum(axis=1))
        if divergence > _MOST_DIVERGENCE:
            return f"INT8 moves the probabilities by {divergence:.3f} nats"
        error = (self._product(after.logits - before.logits) / self._product(before.logits)) ** 0.5
        if error > _MOST_LOGIT_ERROR:
            return f"INT8 moves the logits by {error:.0%}"
        if np.isfinite(before.novelty).all():
            error = mean((after.novelty - before.novelty) ** 2) ** 0.5
            if error > _MOST_NOVELTY_ERROR:
                return f"INT8 moves familiarity by {error:.1f} spreads"
        return None

    def carry_over(self, trust: Trust) -> Trust:
        """The float model's calibration, corrected for INT8. This needs no held-out clips."""
        logits = self.after.logits
        gain = self._product(logits) / self._product(logits, self.before.logits)
        known = trust.familiarity and self._shifted(trust.familiarity)
        return replace(trust, temperature=trust.temperature * gain, familiarity=known)

    def _shifted(self, known: Familiarity) -> Familiarity:
        """Rounding adds to a squared distance. Training clips lie close to the centres, so a ratio
        taken on them would overstate it."""
        # Squared distances, as multiples of the typical one.
        before, after = (np.exp(2 * known.spread * it.novelty) for it in (self.before, self.after))
        growth = max(1 + np.median(after - before), 0.5)
        return replace(known, typical=known.typical + float(np.log(growth) / 2))

    def _product(self, left: Numbers, right: Numbers | None = None) -> float:
        return self.windows.mean(np.sum(left * (left if right is None else right), axis=1)) + 1e-12


def compare(
    bundle: Bundle, name: str, in_float: Sequence[Observed], in_int8: Sequence[Observed]
) -> Comparison:
    """Compare the modality `name` on two observations of the same clips."""
    pairs = [
        (index, before.observations[name].features, after.observations[name].features)
        for index, clips in enumerate(zip(in_float, in_int8, strict=True))
        for before, after in zip(clips[0].windows, clips[1].windows, strict=True)
        if before.observations[name].features is not None
    ]
    step = 1 + len(pairs) * SAMPLES * len(bundle.labels) // _MOST_LOGITS
    clips, *features = map(np.array, zip(*pairs[::step], strict=True))
    labels = label_indices([clip.example for clip in in_float], bundle.labels)
    fresh = np.array([not was_trained_on(bundle, clip) for clip in in_float])
    windows = Windows(labels[clips], 1 / np.bincount(clips)[clips], fresh[clips])
    return Comparison(windows, *(Outcome(bundle.modalities[name], it, windows) for it in features))
