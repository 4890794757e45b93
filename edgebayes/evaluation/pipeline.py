"""From a bundle and labelled clips to an evaluation."""

from pathlib import Path
from typing import Any

from edgebayes.bundle import Rule
from edgebayes.dataset import label_indices, list_clips
from edgebayes.errors import InputError
from edgebayes.evaluation.answers import NO_LABEL, Jury
from edgebayes.evaluation.degradations import has_sensors
from edgebayes.evaluation.fitness import judge_fitness
from edgebayes.evaluation.results import Evaluation
from edgebayes.evaluation.scoring import measure
from edgebayes.evaluation.trial import Examiner, list_unknown_clips
from edgebayes.files import StrPath, check_writable
from edgebayes.progress import Reporter
from edgebayes.runtime import load
from edgebayes.text import plain_spelling


def evaluate(
    bundle: StrPath,
    clips: StrPath,
    *,
    unknown: StrPath | None = None,
    degrade: bool = False,
    report: StrPath | None = None,
    fusion: Rule = "calibrated",
    error_rate: float | None = None,
    coverage: float | None = None,
    quiet: bool = False,
    **options: Any,
) -> Evaluation:
    """Score what `predict` answers on each of `clips`, with the model in the file `bundle`.

    `unknown` holds clips that show none of the labels. `degrade` repeats `clips` through a bad
    camera and a bad microphone. `report` names an HTML page to write, which needs matplotlib and
    jinja2. The other arguments are those of `load`.
    """
    if report is not None:
        from edgebayes.evaluation.report import write_report  # fails now, not after the slow part

        _check_report(Path(report))
    reporter = Reporter(quiet)
    examples = list_clips(clips)
    strangers = [] if unknown is None else list_unknown_clips(unknown)
    model = load(bundle, fusion=fusion, error_rate=error_rate, coverage=coverage, **options)
    truth = dict(zip(examples, label_indices(examples, model.labels).tolist(), strict=True))
    spellings = {plain_spelling(example.label) for example in strangers}
    if familiar := [label for label in model.labels if plain_spelling(label) in spellings]:
        reporter.warn(
            f"Some unknown clips have labels that the model knows: {', '.join(familiar)}."
        )
    if degrade and not has_sensors(model.bundle):
        reporter.warn("This model has no camera and no microphone, so nothing is degraded.")

    examiner = Examiner(model, fusion, Jury(model, error_rate, coverage), reporter)
    known = examiner.examine(truth, degrade)
    foreign = examiner.examine(dict.fromkeys(strangers, NO_LABEL)) if strangers else None
    if seen := known.trained_on + (foreign.trained_on if foreign else 0):
        reporter.warn(f"The model was trained on {seen} of these clips, so the figures flatter it.")

    findings = measure(model.bundle, known, foreign, fusion, error_rate, coverage)
    evaluation = Evaluation(**vars(findings), verdict=judge_fitness(findings))
    if report is not None:
        write_report(report, Path(bundle).name, model.bundle, evaluation, known, foreign)
    return evaluation


def _check_report(path: Path) -> None:
    check_writable(path)
    # A slip among the arguments must not put a page in place of the bundle or the list of clips.
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report would replace {path}, which is not an .html file.")
