"""From a model's answers to figures with intervals."""

import numpy as np

from edgebayes.bundle import Bundle, Rule
from edgebayes.evaluation import metrics
from edgebayes.evaluation.answers import Answers
from edgebayes.evaluation.degradations import has_sensors
from edgebayes.evaluation.intervals import Bootstrap
from edgebayes.evaluation.results import (
    Comparison,
    Degradation,
    Findings,
    Mistake,
    Rejection,
    Sample,
    Scores,
)
from edgebayes.evaluation.trial import Impaired, Trial
from edgebayes.fusion.decisions import DEFAULT_COVERAGE, DEFAULT_ERROR_RATE
from edgebayes.fusion.evidence import Numbers

_LEAST_PROBABILITY = 1e-12  # keeps the NLL of an outright denial finite
_MISTAKES = 20


def measure(
    bundle: Bundle,
    known: Trial,
    unknown: Trial | None,
    rule: Rule,
    error_rate: float | None,
    coverage: float | None,
) -> Findings:
    """Score a trial on labelled clips, and one on clips that show none of the labels."""
    scorer = Scorer(_groups(known), _groups(unknown) if unknown else [])
    rules = {
        name: scorer.score(it, unknown.rules[name] if unknown else None)
        for name, it in known.rules.items()
    }
    modalities, best = dict.fromkeys(known.modalities, rules[rule]), None
    if len(modalities) > 1:
        for name, answers in known.modalities.items():
            modalities[name] = scorer.score(answers, unknown.modalities[name] if unknown else None)
        name = max(modalities, key=lambda name: modalities[name].top1.value)
        best = scorer.compare(known.overall, (name,), known.modalities[name])

    counts = np.bincount(known.overall.truth, minlength=len(bundle.labels))
    promised = bundle.calibration
    return Findings(
        classes=len(bundle.labels),
        fusion=rule,
        calibrated=promised is not None,
        has_sensors=has_sensors(bundle),
        error_rate=error_rate or (promised.error_rate if promised else DEFAULT_ERROR_RATE),
        coverage=coverage or (promised.coverage if promised else DEFAULT_COVERAGE),
        sample=_sample(known),
        unknown_sample=_sample(unknown) if unknown else None,
        untested_labels=tuple(bundle.labels[index] for index in np.flatnonzero(counts == 0)),
        commonest_share=float(counts.max() / counts.sum()),
        ece_by_chance=metrics.calibration_error_by_chance(known.overall.confidence),
        overall=rules[rule],
        rules=rules,
        modalities=modalities,
        best_modality=best,
        degradations={kind: scorer.degradation(it) for kind, it in known.degraded.items()},
        mistakes=_most_confident_mistakes(known, bundle.labels),
    )


class Scorer:
    """Scores answers on the same known and unknown clips, given the group of each."""

    def __init__(self, groups: list[str], unknown_groups: list[str]) -> None:
        self._known = Bootstrap(groups)
        if unknown_groups:
            self._unknown = Bootstrap(unknown_groups)
            self._both = Bootstrap([*groups, *(("unknown", it) for it in unknown_groups)])

    def score(self, answers: Answers, unknown: Answers | None = None) -> Scores:
        correct, certain, truth = answers.correct, answers.certain, answers.truth_probability
        ranking = metrics.Ranking.micro_averaged(answers.probabilities, answers.truth)

        def statistics(weights: Numbers) -> Numbers:
            curves = ranking.curves(weights, weights)
            ece = metrics.calibration_error(answers.confidence, correct, weights)
            aurc = metrics.area_under_risk(answers.uncertainty, correct, weights)
            return np.array([ece, aurc, curves.average_precision(), curves.roc_area()])

        ece, aurc, pr_auc, roc_auc = self._known.estimates(statistics)
        share, mean = self._known.share, self._known.mean
        squares = np.einsum("nc,nc->n", answers.probabilities, answers.probabilities, dtype=float)
        return Scores(
            heard=share(answers.heard),
            top1=share(correct),
            top5=share(answers.heard & (answers.truth_rank < 5)),
            nll=mean(-np.log(np.maximum(truth, _LEAST_PROBABILITY), dtype=float)),
            brier=mean(squares - 2 * truth + 1),
            confidence=mean(answers.confidence),
            ece=ece,
            avu=share(metrics.accuracy_versus_uncertainty(correct, certain)),
            pr_auc=pr_auc,
            roc_auc=roc_auc,
            aurc=aurc,
            certain=share(certain),
            error_among_certain=self._known.share_among(~correct, certain),
            certain_and_wrong=share(certain & ~correct),
            set_coverage=share(answers.covered),
            set_size=mean(answers.set_size),
            unknown=self._rejection(answers, unknown) if unknown else None,
        )

    def compare(self, whole: Answers, names: tuple[str, ...], alone: Answers) -> Comparison:
        gain = self._known.difference(whole.correct, alone.correct)
        return Comparison(names, self._known.share(alone.correct), gain)

    def degradation(self, impaired: Impaired) -> Degradation:
        alone = impaired.healthy_alone
        healthy = self.compare(impaired.answers, impaired.healthy, alone) if alone else None
        return Degradation(self.score(impaired.answers), healthy, impaired.all_dead)

    def _rejection(self, known: Answers, unknown: Answers) -> Rejection:
        ranking = metrics.Ranking(-known.uncertainty, -unknown.uncertainty[:, None])

        def statistics(weights: Numbers) -> Numbers:
            curves = ranking.curves(*np.hsplit(weights, [len(known.truth)]))
            return np.array([curves.roc_area(), curves.false_positives_at(0.95)])

        auroc, fpr95 = self._both.estimates(statistics)
        return Rejection(auroc, fpr95, self._unknown.share(unknown.certain))


def _groups(trial: Trial) -> list[str]:
    return [example.group for example in trial.examples]


def _sample(trial: Trial) -> Sample:
    return Sample(len(trial.examples), len(set(_groups(trial))), trial.trained_on, trial.unreadable)


def _most_confident_mistakes(trial: Trial, labels: tuple[str, ...]) -> list[Mistake]:
    answers = trial.overall
    wrong = np.flatnonzero(answers.heard & ~answers.correct)
    return [
        Mistake(
            str(trial.examples[row].path),
            labels[answers.truth[row]],
            labels[answers.label[row]],
            float(answers.confidence[row]),
            float(answers.uncertainty[row]),
            bool(answers.certain[row]),
        )
        for row in wrong[np.argsort(answers.uncertainty[wrong], kind="stable")[:_MISTAKES]]
    ]
