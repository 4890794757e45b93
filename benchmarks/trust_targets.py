"""Each promise about trust beside what default settings achieve on ucf7."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import edgebayes_export as ebx
from edgebayes.dataset import Example, list_clips
from edgebayes.evaluation import Evaluation, evaluate
from tables import print_table
from trust_common import data_parser, write_list

LEFT_OUT = ("Archery", "BabyCrawling")
FEW_CLIPS = 10

Row = tuple[str, str, str, bool | None]  # what, target, measured, met


def healthy_rows(found: Evaluation, deterministic: Evaluation) -> Iterator[Row]:
    fused, best = found.overall, found.best_modality
    assert best
    yield "Fused top-1", "at least 92%", f"{fused.top1:.1%}", fused.top1.value >= 0.92
    alone = f"{best.modalities[0]} {best.top1:.1%}"
    yield "The better sensor alone", "not above fused", alone, best.gain.value >= 0
    yield "Fused ECE", "at most 0.05", f"{fused.ece:.3f}", fused.ece.value <= 0.05
    yield "Fused ECE, deterministic, calibrated", "", f"{deterministic.overall.ece:.3f}", None
    yield "Certain", "at least 80%", f"{fused.certain:.1%}", fused.certain.value >= 0.8
    if error := fused.error_among_certain:
        yield "Error among certain", "at most 5%", f"{error:.1%}", error.value <= 0.05
    coverage = f"{fused.set_coverage:.1%}, {fused.set_size.value:.2f} labels"
    yield "90% label sets", "cover at least 87%", coverage, fused.set_coverage.value >= 0.87


def degraded_rows(found: Evaluation) -> Iterator[Row]:
    for kind, case in found.degradations.items():
        if healthy := case.healthy:
            top1, alone = case.scores.top1.value, healthy.top1.value
            measured = f"{top1:.1%} against {alone:.1%}: {healthy.gain:+.1%}"
            target = f"within 1 point of {healthy.modalities[0]} alone"
            yield f"Top-1, {kind}", target, measured, healthy.gain.value >= -0.01
        else:
            certain = case.scores.certain
            yield f"Certain, {kind}", "at most 2%", f"{certain:.1%}", certain.value <= 0.02


def unknown_rows(train: list[Example], test: list[Example], work: Path) -> Iterator[Row]:
    def known(examples: list[Example], name: str) -> Path:
        return write_list((it for it in examples if it.label not in LEFT_OUT), work / name)

    unknown = write_list((it for it in train + test if it.label in LEFT_OUT), work / "unknown.csv")
    ebx.train(known(train, "train.csv"), work / "model.ebm", quiet=True)
    found = evaluate(work / "model.ebm", known(test, "test.csv"), unknown=unknown, quiet=True)
    rejection = found.overall.unknown
    assert rejection
    auroc = rejection.auroc
    yield "Two classes left out: AUROC", "at least 0.97", f"{auroc:.3f}", auroc.value >= 0.97
    yield "Two classes left out: FPR95", "", f"{rejection.fpr95:.1%}", None
    yield "Two classes left out: certain", "", f"{rejection.certain:.1%}", None


def few_clips_rows(train: list[Example], test: Path, draws: int, work: Path) -> Iterator[Row]:
    scores = []
    for draw in range(draws):
        shuffled = [train[index] for index in np.random.default_rng(draw).permutation(len(train))]
        few = [
            example
            for label in sorted({it.label for it in train})
            for example in [it for it in shuffled if it.label == label][:FEW_CLIPS]
        ]
        ebx.train(write_list(few, work / "train.csv"), work / "model.ebm", quiet=True)
        scores.append(evaluate(work / "model.ebm", test, quiet=True).overall)

    def listed(values: list[float], spec: str) -> str:
        return f"{statistics.fmean(values):{spec}} ({', '.join(format(v, spec) for v in values)})"

    errors, top1 = [it.ece.value for it in scores], [it.top1.value for it in scores]
    target = "at most 0.10 in each draw"
    yield "Ten clips a class: ECE", target, listed(errors, ".3f"), max(errors) <= 0.1
    yield "Ten clips a class: top-1", "", listed(top1, ".1%"), None


def main() -> None:
    parser = data_parser(__doc__, "ucf7/train.csv")
    parser.add_argument("--draws", type=int, default=3, help="of ten training clips a class")
    parser.add_argument("--report", help="also write the default model's report to this page")
    arguments = parser.parse_args()
    train, test = arguments.data / "train.csv", arguments.data / "test.csv"

    with tempfile.TemporaryDirectory() as folder:
        work, bundle = Path(folder), Path(folder, "ucf7.ebm")
        ebx.train(train, bundle, quiet=True)
        found = evaluate(bundle, test, degrade=True, report=arguments.report, quiet=True)
        ebx.train(train, bundle, method="deterministic", quiet=True)
        rows = [
            *healthy_rows(found, evaluate(bundle, test, quiet=True)),
            *degraded_rows(found),
            *unknown_rows(list_clips(train), list_clips(test), work),
            *few_clips_rows(list_clips(train), test, arguments.draws, work),
        ]
    print(f"ucf7, {found.sample.clips} test clips in {found.sample.groups} groups.")
    print("Ranges are 95% intervals. For ESC-10, see esc10.py.\n")
    outcomes = {True: "met", False: "MISSED", None: ""}
    print_table(["", "Target", "Measured", ""], ([*row[:3], outcomes[row[3]]] for row in rows))


if __name__ == "__main__":
    main()
