"""What an evaluation finds, as values."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from edgebayes.bundle import Rule
from edgebayes.evaluation.intervals import Estimate

Status = Literal["passed", "failed", "in doubt", "not tested"]


@dataclass(frozen=True)
class Rejection:
    """How well `uncertainty` sets unknown clips apart, and the share of them called `certain`.

    `fpr95` is the share that gets through at the level which lets 95% of known clips through.
    """

    auroc: Estimate
    fpr95: Estimate
    certain: Estimate


@dataclass(frozen=True)
class Scores:
    """The figures for one fusion rule, or for one modality on its own.

    `heard` is the share of clips with any evidence, and `confidence` is the mean. `nll` is in
    nats, and `aurc` is the area under risk against coverage. `error_among_certain` is None where
    no clip is certain.
    """

    heard: Estimate
    top1: Estimate
    top5: Estimate
    nll: Estimate
    brier: Estimate
    confidence: Estimate
    ece: Estimate
    avu: Estimate
    pr_auc: Estimate
    roc_auc: Estimate
    aurc: Estimate
    certain: Estimate
    error_among_certain: Estimate | None
    certain_and_wrong: Estimate
    set_coverage: Estimate
    set_size: Estimate
    unknown: Rejection | None


@dataclass(frozen=True)
class Comparison:
    """The top-1 of some `modalities` on their own, and the `gain` of the whole model over it."""

    modalities: tuple[str, ...]
    top1: Estimate
    gain: Estimate


@dataclass(frozen=True)
class Degradation:
    """The scores with a bad sensor, beside the healthy ones alone where there are any."""

    scores: Scores
    healthy: Comparison | None
    all_dead: bool


@dataclass(frozen=True)
class Sample:
    """What the figures rest on. `trained_on` counts among `clips`, and `unreadable` does not."""

    clips: int
    groups: int
    trained_on: int
    unreadable: int


@dataclass(frozen=True)
class Mistake:
    path: str
    truth: str
    label: str
    confidence: float
    uncertainty: float
    certain: bool


@dataclass(frozen=True)
class Findings:
    """Everything that was measured, and the promises (`error_rate`, `coverage`) that apply.

    `commonest_share` is the top-1 of always naming the commonest label. A perfectly calibrated
    model stays under an ECE of `ece_by_chance` 19 times in 20, on this many clips.
    `has_sensors` says whether there is a camera or a microphone to degrade.
    """

    classes: int
    fusion: Rule
    calibrated: bool
    has_sensors: bool
    error_rate: float
    coverage: float
    sample: Sample
    unknown_sample: Sample | None
    untested_labels: tuple[str, ...]
    commonest_share: float
    ece_by_chance: float
    overall: Scores
    rules: dict[Rule, Scores]
    modalities: dict[str, Scores]
    best_modality: Comparison | None
    degradations: dict[str, Degradation]
    mistakes: list[Mistake]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    reason: str


@dataclass(frozen=True)
class Verdict:
    """`fit` is None where the clips settle it neither way. The gravest `checks` come first."""

    fit: bool | None
    headline: str
    checks: list[Check]


@dataclass(frozen=True, repr=False)
class Evaluation(Findings):
    """The findings, and the verdict on them."""

    verdict: Verdict

    def to_dict(self) -> dict[str, Any]:
        """The evaluation as plain values, ready for JSON."""
        return msgspec.to_builtins(self)

    def __repr__(self) -> str:
        return f"Evaluation({self.verdict.headline!r}, top1={self.overall.top1:.1%})"
