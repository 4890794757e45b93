"""A plain classifier as it is, with a temperature, and with a Laplace fit, on the same clips."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import edgebayes as eb
from edgebayes.bundle import Bundle, write_bundle
from edgebayes.dataset import label_indices, list_clips
from edgebayes.evaluation import Scores
from edgebayes_export import fit_laplace
from edgebayes_export.laplace.last_layer import keep_classes
from tables import print_table


def own_classifier_variants(classifier: Bundle, clips: Path, work: Path) -> dict[str, Path]:
    """Bundles with the labels that `clips` has, by the title of their row."""
    plain, calibrated, laplace = (work / f"{name}.ebm" for name in ("plain", "scaled", "laplace"))
    seen = np.unique(label_indices(list_clips(clips), classifier.labels))
    write_bundle(keep_classes(classifier, seen), plain)
    eb.calibrate(plain, clips, calibrated, quiet=True)
    fit_laplace(plain, clips, laplace, quiet=True)
    return {"as it is": plain, "`calibrate` alone": calibrated, "`--laplace`": laplace}


def print_scores(rows: Mapping[str, Sequence[Scores]]) -> None:
    """Each row is the mean over its splits, which are equally large."""
    header = ["Model", "Top-1", "NLL", "ECE", "Certain", "Error among certain"]
    table = []
    for title, splits in rows.items():
        top1, nll, ece, certain, wrong = (
            statistics.fmean(getattr(it, figure).value for it in splits)
            for figure in ("top1", "nll", "ece", "certain", "certain_and_wrong")
        )
        error = f"{wrong / certain:.1%}" if certain else "-"
        table.append([title, f"{top1:.1%}", f"{nll:.3f}", f"{ece:.3f}", f"{certain:.1%}", error])
        if unknown := splits[0].unknown:
            table[-1] += [f"{unknown.auroc.value:.3f}", f"{unknown.certain.value:.1%}"]
    print_table((*header, "Unknown: AUROC", "Unknown: certain")[: len(table[0])], table)
