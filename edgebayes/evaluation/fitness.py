"""Whether a model is fit to ship, and why.

A check passes when its figure meets the bar and fails when its whole interval misses it. Between
the two, the miss may be bad luck, and the check is in doubt.
"""

from collections.abc import Iterator

from edgebayes.evaluation.intervals import Estimate
from edgebayes.evaluation.results import Check, Findings, Status, Verdict

_FEWEST_CLIPS = 100
_FEWEST_GROUPS = 20
_FEWEST_UNKNOWN = 30
_MOST_UNREADABLE = 0.05
_LEAST_CERTAIN = 0.5
_MOST_ECE = 0.05
_COVERAGE_SLACK = 0.03  # sets aim at their coverage exactly, so half of all samples fall short
_ACCURACY_SLACK = 0.01
_MOST_CERTAIN_OF_UNKNOWN = 0.1
_MOST_CERTAIN_WHEN_DEAD = 0.02

_GRAVEST_FIRST: tuple[Status, ...] = ("failed", "in doubt", "not tested", "passed")
_UNPROVEN = "Not proven fit to ship"
_ROUNDING = 1e-9


def judge_fitness(found: Findings) -> Verdict:
    """Clips from training, or too few clips, can condemn a model but never clear it."""
    novelty, size = _new_clips(found), _enough_clips(found)
    checks = [novelty, size, *_healthy(found), *_unknown(found), *_degraded(found)]
    checks.sort(key=lambda check: _GRAVEST_FIRST.index(check.status))
    failed = sum(check.status == "failed" for check in checks)
    if failed:
        even = "" if novelty.status == "passed" else ", even on clips that it was trained on"
        return Verdict(False, f"Not fit to ship: it fails {_count(failed, 'check')}{even}.", checks)
    if novelty.status != "passed":
        return Verdict(None, f"{_UNPROVEN}: it was tested on training clips.", checks)
    if size.status != "passed":
        return Verdict(None, f"{_UNPROVEN}: the clips are too few to tell.", checks)
    if doubts := sum(check.status == "in doubt" for check in checks):
        return Verdict(None, f"{_UNPROVEN}: {_count(doubts, 'check')} in doubt.", checks)
    if any(check.status == "not tested" for check in checks):
        return Verdict(True, "Fit to ship, as far as it was tested.", checks)
    return Verdict(True, "Fit to ship, for clips like these.", checks)


def _new_clips(found: Findings) -> Check:
    samples = [sample for sample in (found.sample, found.unknown_sample) if sample]
    seen, clips = sum(it.trained_on for it in samples), sum(it.clips for it in samples)
    if not seen:
        return Check("New clips", "passed", "No clip is on record as a training clip.")
    reason = (
        f"{seen} of the {clips} clips were in the training set, so these figures flatter the "
        "model. Evaluate on clips that it has never seen."
    )
    return Check("New clips", "in doubt", reason)


def _enough_clips(found: Findings) -> Check:
    sample, absent = found.sample, found.untested_labels
    gaps = []
    if sample.clips < _FEWEST_CLIPS or sample.groups < _FEWEST_GROUPS:
        gaps.append(f"It takes {_FEWEST_CLIPS} clips in {_FEWEST_GROUPS} groups to clear a model.")
    if absent:
        more = f" and {len(absent) - 5} more" if absent[5:] else ""
        gaps.append(f"There is no clip of {', '.join(absent[:5])}{more}.")
    reason = [f"{_count(sample.clips, 'clip')} in {_count(sample.groups, 'group')}.", *gaps]
    if sample.unreadable:
        reason.append(f"Another {sample.unreadable} could not be read.")
    lacking = gaps or sample.unreadable > _MOST_UNREADABLE * (sample.clips + sample.unreadable)
    return Check("Enough clips", "in doubt" if lacking else "passed", " ".join(reason))


def _healthy(found: Findings) -> Iterator[Check]:
    scores = found.overall
    # Matching a constant answer is no pass, so this bar alone must be cleared by the interval.
    above_guess = _at_least(scores.top1, found.commonest_share)
    if above_guess == "passed" and (scores.top1.low or 0) <= found.commonest_share:
        above_guess = "in doubt"
    yield Check(
        "Accuracy",
        above_guess,
        f"Top-1 is {scores.top1:.1%}, where always naming the commonest label scores "
        f"{found.commonest_share:.1%}. Whether that is enough depends on your application.",
    )
    yield Check(
        "Often certain",
        _at_least(scores.certain, _LEAST_CERTAIN),
        f"It is certain of {scores.certain:.1%} of the clips; the bar is {_LEAST_CERTAIN:.0%}.",
    )
    if error := scores.error_among_certain:
        yield Check(
            "Right when certain",
            _at_most(error, found.error_rate),
            f"{error:.1%} of its certain answers are wrong; it promises at most "
            f"{100 * found.error_rate:g}%.",
        )
    bar = max(_MOST_ECE, found.ece_by_chance)
    source = ", which chance alone reaches on so few clips" if bar > _MOST_ECE else ""
    advice = "" if found.calibrated else " The model was never calibrated: see edgebayes calibrate."
    yield Check(
        "Honest confidence",
        _at_most(scores.ece, bar),
        f"The calibration error is {scores.ece:.3f}; the bar is {bar:.3f}{source}. On average it "
        f"claims {scores.confidence.value:.1%} and scores {scores.top1.value:.1%}.{advice}",
    )
    yield Check(
        "Label sets",
        _at_least(scores.set_coverage, found.coverage - _COVERAGE_SLACK),
        f"Sets of {scores.set_size.value:.2f} labels on average hold the truth for "
        f"{scores.set_coverage:.1%} of the clips; it aims at {100 * found.coverage:g}%.",
    )
    if best := found.best_modality:
        yield Check(
            "Fusion",
            _at_least(best.gain, -_ACCURACY_SLACK),
            f"Fusion changes top-1 by {best.gain:+.1%} from that of {best.modalities[0]} alone, "
            f"the best modality; it may lose {100 * _ACCURACY_SLACK:g} point.",
        )


def _unknown(found: Findings) -> Iterator[Check]:
    rejection, sample = found.overall.unknown, found.unknown_sample
    if not rejection or not sample:
        reason = "Give clips that show none of the labels, with --unknown."
        yield Check("Unknown input", "not tested", reason)
        return
    status = _at_most(rejection.certain, _MOST_CERTAIN_OF_UNKNOWN)
    reason = (
        f"It is certain of {rejection.certain:.1%} of {_count(sample.clips, 'unknown clip')}; the "
        f"bar is {_MOST_CERTAIN_OF_UNKNOWN:.0%}. The AUROC is {rejection.auroc:.3f}."
    )
    if status == "passed" and sample.clips < _FEWEST_UNKNOWN:
        status, reason = "in doubt", f"{reason} It takes {_FEWEST_UNKNOWN} to clear a model."
    yield Check("Unknown input", status, reason)


def _degraded(found: Findings) -> Iterator[Check]:
    cases = found.degradations
    if not cases:
        if found.has_sensors:
            reason = "Repeat the clips through a bad camera and microphone, with --degrade."
            yield Check("Bad sensors", "not tested", reason)
        return
    misled = {kind: case.scores.certain_and_wrong for kind, case in cases.items()}
    kind = _worst(
        {kind: (_at_most(it, found.error_rate), -it.value) for kind, it in misled.items()}
    )
    yield Check(
        "Not misled by a bad sensor",
        _at_most(misled[kind], found.error_rate),
        f"At worst ({kind}) it is certain and wrong on {misled[kind]:.1%} of the clips; the bar "
        f"is {100 * found.error_rate:g}%.",
    )
    if gains := {kind: case.healthy.gain for kind, case in cases.items() if case.healthy}:
        kind = _worst({k: (_at_least(it, -_ACCURACY_SLACK), it.value) for k, it in gains.items()})
        yield Check(
            "Falls back on the healthy sensor",
            _at_least(gains[kind], -_ACCURACY_SLACK),
            f"At worst ({kind}) top-1 differs by {gains[kind]:+.1%} from that of the healthy "
            f"sensor alone; it may lose {100 * _ACCURACY_SLACK:g} point.",
        )
    for kind, case in cases.items():
        if case.all_dead:
            yield Check(
                "No working sensor",
                _at_most(case.scores.certain, _MOST_CERTAIN_WHEN_DEAD),
                f"When {kind}, it is certain of {case.scores.certain:.1%} of the clips; the bar "
                f"is {_MOST_CERTAIN_WHEN_DEAD:.0%}.",
            )


def _worst(cases: dict[str, tuple[Status, float]]) -> str:
    """The case with the gravest status, and among those the lowest merit."""
    return min(cases, key=lambda kind: (_GRAVEST_FIRST.index(cases[kind][0]), cases[kind][1]))


def _at_least(figure: Estimate, bar: float) -> Status:
    if figure.value >= bar - _ROUNDING:
        return "passed"
    return "failed" if figure.high is not None and figure.high < bar else "in doubt"


def _at_most(figure: Estimate, bar: float) -> Status:
    if figure.value <= bar + _ROUNDING:
        return "passed"
    return "failed" if figure.low is not None and figure.low > bar else "in doubt"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
