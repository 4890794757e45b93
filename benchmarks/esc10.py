"""ESC-10 (Piczak 2015) on its official folds, audio only, with default settings."""

import csv
import statistics
import tempfile
from pathlib import Path

import edgebayes_export as ebx
from edgebayes.dataset import Example
from edgebayes.evaluation import Scores, evaluate
from tables import print_table
from trust_common import data_parser, mean_and_spread, write_list

TARGET = 0.94
FIGURES = {"top1": ("Top-1", ".1%"), "ece": ("ECE", ".3f"), "certain": ("Certain", ".1%")}


def read_folds(folder: Path) -> dict[Example, str]:
    with (folder / "clips.csv").open(newline="", encoding="utf-8") as file:
        return {
            Example(folder / row["path"], row["label"], row["group"]): row["fold"]
            for row in csv.DictReader(file)
        }


def score_fold(folds: dict[Example, str], fold: str) -> Scores:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        train = write_list((it for it in folds if folds[it] != fold), work / "train.csv")
        test = write_list((it for it in folds if folds[it] == fold), work / "test.csv")
        ebx.train(train, work / "model.ebm", quiet=True)
        return evaluate(work / "model.ebm", test, quiet=True).overall


def main() -> None:
    folds = read_folds(data_parser(__doc__, "esc10/clips.csv").parse_args().data)
    scores = {fold: score_fold(folds, fold) for fold in sorted(set(folds.values()))}

    def row(name: str, among: list[Scores]) -> list[str]:
        cells = [
            mean_and_spread([getattr(it, figure).value for it in among], spec)
            for figure, (_, spec) in FIGURES.items()
        ]
        certain = sum(it.certain.value for it in among)
        wrong = sum(it.certain_and_wrong.value for it in among)
        return [name, *cells, f"{wrong / certain:.1%}" if certain else "-"]

    print_table(
        ["Fold", *(title for title, _ in FIGURES.values()), "Error among certain"],
        [*(row(fold, [it]) for fold, it in scores.items()), row("all", list(scores.values()))],
    )
    top1 = statistics.fmean(it.top1.value for it in scores.values())
    outcome = "met" if round(top1, 9) >= TARGET else "MISSED"
    print(f"Top-1 is {top1:.2%}. The target of at least {TARGET:.0%} is {outcome}.")


if __name__ == "__main__":
    main()
