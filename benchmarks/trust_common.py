"""What the accuracy benchmarks share: their data folder, lists of clips, and means over runs."""

import argparse
import csv
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from edgebayes.dataset import Example


def data_parser(description: str | None, needs: str) -> argparse.ArgumentParser:
    """A parser whose `data` is the folder of the list `needs`, found under the one given."""

    def folder(root: str) -> Path:
        if not Path(root, needs).is_file():
            raise argparse.ArgumentTypeError(f"{root} holds no {needs}")
        return Path(root, needs).parent.absolute()

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=folder, help=f"the folder that holds {needs}")
    return parser


def write_list(examples: Iterable[Example], path: Path) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = ((it.path, it.label, it.group) for it in examples)
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    return path


def mean_and_spread(values: Sequence[float], spec: str) -> str:
    """The mean, and the standard deviation where there are several values."""
    mean = format(statistics.fmean(values), spec)
    return f"{mean} ± {statistics.stdev(values):{spec}}" if len(values) > 1 else mean
