"""Fills the page's template."""

from importlib.resources import files

import jinja2

from edgebayes import __version__
from edgebayes.bundle import Bundle
from edgebayes.evaluation.report import charts
from edgebayes.evaluation.report.confusion import tabulate_confusion
from edgebayes.evaluation.report.drawing import Chart
from edgebayes.evaluation.results import Evaluation
from edgebayes.evaluation.tables import degradation_table, score_table
from edgebayes.evaluation.trial import Trial
from edgebayes.files import StrPath, replacing
from edgebayes.text import printable


def write_report(
    path: StrPath,
    title: str,
    bundle: Bundle,
    evaluation: Evaluation,
    known: Trial,
    unknown: Trial | None,
) -> None:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # A file name may hold control codes, or bytes that are not text at all.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=title,
        version=__version__,
        evaluation=evaluation,
        scores=score_table(evaluation),
        degradations=degradation_table(evaluation),
        confusion=tabulate_confusion(known.overall, bundle.labels),
        charts=_draw_charts(bundle, known, unknown),
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")


def _draw_charts(bundle: Bundle, known: Trial, unknown: Trial | None) -> dict[str, list[Chart]]:
    named = list(known.modalities.items())
    if len(named) == 1:
        ranking = charts.precision_and_roc("", named)
    else:
        named.insert(0, ("fused", known.overall))
        ranking = [
            *charts.precision_and_roc(" by modality", named),
            *charts.precision_and_roc(" by rule", list(known.rules.items())),
        ]
    uncertainty, *other_measures = (
        charts.known_and_unknown(measure, known.overall, unknown.overall if unknown else None)
        for measure in ("uncertainty", "confidence", "mutual_information", "entropy")
    )
    return {
        "trust": [charts.reliability(known.overall), charts.risk(named), uncertainty],
        "right_and_wrong": [charts.right_and_wrong(name, answers) for name, answers in named],
        "unknown": other_measures,
        "ranking": ranking,
        "avu": [
            charts.accuracy_versus_uncertainty(name, answers, bundle.modalities[name].trust)
            for name, answers in known.modalities.items()
        ],
    }
