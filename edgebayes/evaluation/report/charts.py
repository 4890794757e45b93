"""The report's charts: figures 5 to 10 of Subedar et al. (2019), reliability and risk."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from edgebayes.bundle import Trust
from edgebayes.evaluation import metrics
from edgebayes.evaluation.answers import Answers
from edgebayes.evaluation.report.drawing import BLUE, GREY, ORANGE, Chart, draw, in_colours
from edgebayes.fusion.evidence import Numbers

_UNIT = (-0.02, 1.02)
_MEASURES = {
    "confidence": "Confidence",
    "uncertainty": "Uncertainty",
    "entropy": "Predictive entropy (nats)",
    "mutual_information": "Mutual information (nats)",
}
_POINTS = 600

Named = Sequence[tuple[str, Answers]]


def reliability(answers: Answers) -> Chart:
    bins = metrics.confidence_bins(answers.confidence)
    filled, counts = np.unique(bins, return_counts=True)
    confidence, accuracy = (
        np.bincount(bins, values)[filled] / counts
        for values in (answers.confidence, answers.correct)
    )

    def plot(axes: Axes) -> None:
        width = 1 / metrics.BINS
        axes.bar((filled + 0.5) * width, counts / counts.sum(), 0.9 * width, color=GREY, alpha=0.35)
        axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
        axes.scatter(confidence, accuracy, 14 + 90 * counts / counts.max(), BLUE, clip_on=False)

    legend = [("accuracy in the bin", BLUE), ("share of clips", GREY)]
    settings = {"xlabel": "Confidence", "ylabel": "Accuracy", "xlim": _UNIT, "ylim": _UNIT}
    return draw("Reliability", legend, plot, **settings)


def risk(named: Named) -> Chart:
    """Each curve has a dot where the level for `certain` puts it."""
    legend = in_colours([name for name, _ in named])

    def plot(axes: Axes) -> None:
        for order, ((_, it), (_, colour)) in enumerate(zip(named, legend, strict=True)):
            coverage, error = metrics.risk_against_coverage(it.uncertainty, it.correct, _ones(it))
            axes.plot(*_thinned(coverage[0], error[0]), color=colour, zorder=10 - order / 10)
            if it.certain.any():
                point = it.certain.mean(), 1 - it.correct[it.certain].mean()
                axes.plot(*point, "o", color=colour, zorder=10 - order / 10)
        top = max(axes.get_ylim()[1], 0.1)
        axes.set_ylim(-0.02 * top, top)
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))

    settings = {"xlabel": "Share of clips answered", "ylabel": "Error among them", "xlim": _UNIT}
    return draw("Risk against coverage", legend, plot, **settings)


def accuracy_versus_uncertainty(name: str, answers: Answers, trust: Trust) -> Chart:
    """Figure 5, over the clips in which the modality has evidence."""
    values = getattr(answers, trust.measure)[answers.heard]
    correct = answers.correct[answers.heard]

    def avu(threshold: float) -> float:
        return float(metrics.accuracy_versus_uncertainty(correct, values <= threshold).mean())

    def plot(axes: Axes) -> None:
        if len(values):
            top = 1.05 * max(values.max(), trust.threshold or 0, 1e-3)
            thresholds = np.linspace(0, top, _POINTS).tolist()
            axes.plot(thresholds, [avu(it) for it in thresholds], color=BLUE)
        if trust.threshold is not None:
            axes.axvline(max(trust.threshold, 0), linestyle="--", color=ORANGE, linewidth=1.2)

    legend = [("AvU", BLUE)]
    if trust.threshold is not None and len(values):
        legend.append((f"calibrated threshold: AvU {avu(trust.threshold):.2f}", ORANGE))
    xlabel = f"Threshold on {_MEASURES[trust.measure].lower()}"
    return draw(name, legend, plot, xlabel=xlabel, ylabel="AvU", ylim=_UNIT)


def known_and_unknown(measure: str, known: Answers, unknown: Answers | None) -> Chart:
    """Figures 6 and 10."""
    series = {"known": known, "unknown": unknown}
    values = {name: getattr(it, measure) for name, it in series.items() if it}
    return _densities(_MEASURES[measure].removesuffix(" (nats)"), measure, values)


def right_and_wrong(name: str, answers: Answers) -> Chart:
    """Figure 7."""
    rows = {"right": answers.correct, "wrong": answers.heard & ~answers.correct}
    return _densities(name, "confidence", {it: answers.confidence[rows[it]] for it in rows})


def precision_and_roc(subject: str, named: Named) -> list[Chart]:
    """Figures 8 and 9, micro-averaged over the labels."""
    recalls, rocs = [], []
    for name, it in named:
        ranking = metrics.Ranking.micro_averaged(it.probabilities, it.truth)
        curves = ranking.curves(_ones(it), _ones(it))
        recall, precision = np.r_[0, curves.recall[0]], curves.precision[0]
        false_positives = np.r_[0, curves.false_positive_rate[0], 1]
        pr_auc, roc_auc = curves.average_precision()[0], curves.roc_area()[0]
        recalls.append((f"{name} {pr_auc:.3f}", recall, np.r_[precision[0], precision]))
        rocs.append((f"{name} {roc_auc:.3f}", false_positives, np.r_[recall, 1]))
    return [
        _steps(f"Precision-recall{subject}", recalls, "pre", "Recall", "Precision"),
        _steps(f"ROC{subject}", rocs, "post", "False positive rate", "True positive rate"),
    ]


def _steps(
    title: str, lines: list[tuple[str, Numbers, Numbers]], where: str, xlabel: str, ylabel: str
) -> Chart:
    legend = in_colours([name for name, _, _ in lines])

    def plot(axes: Axes) -> None:
        for (_, x, y), (_, colour) in reversed(list(zip(lines, legend, strict=True))):
            axes.plot(*_thinned(x, y), drawstyle=f"steps-{where}", color=colour)

    return draw(title, legend, plot, xlabel=xlabel, ylabel=ylabel, xlim=_UNIT, ylim=_UNIT)


def _densities(title: str, measure: str, series: dict[str, Numbers]) -> Chart:
    legend = in_colours([f"{name} ({len(values):,})" for name, values in series.items()])
    largest = max(1e-3, *(values.max(initial=0) for values in series.values()))
    edges = np.linspace(0, 1 if measure in ("confidence", "uncertainty") else largest, 21)

    def plot(axes: Axes) -> None:
        for values, (_, colour) in zip(series.values(), legend, strict=True):
            if len(values):
                density, _ = np.histogram(values.clip(0, edges[-1]), edges, density=True)
                axes.stairs(density, edges, fill=True, color=colour, alpha=0.3)
                axes.stairs(density, edges, color=colour, linewidth=1.4)

    return draw(title, legend, plot, xlabel=_MEASURES[measure], ylabel="Density")


def _ones(answers: Answers) -> Numbers:
    return np.ones((1, len(answers.truth)))


def _thinned(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
    kept = np.linspace(0, len(x) - 1, min(len(x), _POINTS)).round().astype(int)
    return x[kept], y[kept]
