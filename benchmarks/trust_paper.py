"""Table 1 and the PR-AUC comparison of Subedar et al. (2019), on ucf7 and not Moments in Time."""

import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

import edgebayes_export as ebx
from edgebayes.bundle import Bundle, Trust, write_bundle
from edgebayes.evaluation import Scores, evaluate
from tables import print_table
from trust_common import data_parser, mean_and_spread

RAW = "deterministic, raw"
METHODS = ("deterministic", "dropout", "variational")
INPUTS = ("video", "audio", "both, the paper's rule", "both, calibrated rule")
FIGURES = {
    "top1": ("Top-1", ".1%"),
    "top5": ("Top-5", ".1%"),
    "pr_auc": ("PR AUC", ".3f"),
    "roc_auc": ("ROC AUC", ".3f"),
    "ece": ("ECE", ".3f"),
    "nll": ("NLL", ".3f"),
}


def uncalibrated(bundle: Bundle) -> Bundle:
    """The paper's baseline: plain softmax outputs."""
    modalities = {name: replace(it, trust=Trust()) for name, it in bundle.modalities.items()}
    return replace(bundle, modalities=modalities, calibration=None)


def score(bundle: Path, method: str, clips: Path) -> dict[str, Scores]:
    found = evaluate(bundle, clips, quiet=True)
    # The paper gates its Bayesian models, and averages the deterministic one.
    papers_rule = "average" if method.startswith("deterministic") else "threshold"
    scores = [found.modalities["video"], found.modalities["audio"], found.rules[papers_rule]]
    if method != RAW:
        scores.append(found.overall)
    return dict(zip(INPUTS, scores, strict=False))


def main() -> None:
    parser = data_parser(__doc__, "ucf7/train.csv")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    train, test = arguments.data / "train.csv", arguments.data / "test.csv"

    runs: dict[str, list[dict[str, Scores]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        path, raw = Path(folder, "model.ebm"), Path(folder, "raw.ebm")
        for method in METHODS:
            for seed in range(arguments.seeds):
                bundle = ebx.train(train, path, method=method, seed=seed, quiet=True)
                if method == "deterministic":
                    write_bundle(uncalibrated(bundle), raw)
                    runs[RAW].append(score(raw, RAW, test))
                runs[method].append(score(path, method, test))

    def values(method: str, given: str, figure: str) -> list[float]:
        return [getattr(run[given], figure).value for run in runs[method]]

    print("ucf7: seven classes of UCF101. The paper's Moments in Time data was not used.")
    print(f"Mean ± standard deviation over {arguments.seeds} seeds. Only 'raw' is uncalibrated.\n")
    print_table(
        ["Input", "Head", *(title for title, _ in FIGURES.values())],
        (
            [given, method]
            + [mean_and_spread(values(method, given, it), FIGURES[it][1]) for it in FIGURES]
            for given in INPUTS
            for method in runs
            if given in runs[method][0]
        ),
    )

    def pr_auc_gain(given: str, baseline: str) -> str:
        theirs = given if given in runs[baseline][0] else INPUTS[2]
        ours = statistics.fmean(values("variational", given, "pr_auc"))
        return f"{ours / statistics.fmean(values(baseline, theirs, 'pr_auc')) - 1:+.1%}"

    baselines = [method for method in runs if method != "variational"]
    print_table(
        ["PR AUC of variational, relative to", *baselines],
        [
            *([given, *(pr_auc_gain(given, it) for it in baselines)] for given in INPUTS),
            ["both, as published for Moments in Time", "+10.2%", "", "+3.8%"],
        ],
    )


if __name__ == "__main__":
    main()
