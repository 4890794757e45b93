"""The heads of `train --method lwta` beside the variational ones, on ucf7: size, accuracy, speed.

It trains each model in full, which takes about a minute once the features are cached.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import edgebayes_export as ebx
from edgebayes.bundle import ArrayInput, Bundle, Dense, Modality, unpacked, write_bundle
from edgebayes.evaluation import evaluate
from edgebayes.head import Sampling
from edgebayes.head.engines import open_engine
from tables import print_table
from timing import time_side_by_side
from trust_common import data_parser

MODELS = {
    "variational": {},
    "variational, --pack": {"pack": True},
    "lwta": {"method": "lwta"},
}


def head_bytes(bundle: Bundle, work: Path) -> int:
    """The size of a bundle of the heads alone, projections and manifest included."""
    heads = {
        name: Modality(ArrayInput((it.head.features,)), it.head)
        for name, it in bundle.modalities.items()
    }
    write_bundle(Bundle(bundle.labels, heads), work / "heads.ebm")
    return (work / "heads.ebm").stat().st_size


def weights_in_use(bundle: Bundle) -> tuple[int, int]:
    """In the projections, and in the Bayesian layers."""
    layers = [
        it for modality in bundle.modalities.values() for it in unpacked(modality.head).layers
    ]
    dense = [it for it in layers if isinstance(it, Dense)]
    return (
        sum(it.weight_mean.size for it in dense if it.weight_std is None),
        sum(np.count_nonzero(it.weight_std) for it in dense if it.weight_std is not None),
    )


def both_heads(bundle: Bundle) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    calls = [
        (open_engine(it.head, Sampling(threads=1)), rng.random(it.head.features, np.float32))
        for it in bundle.modalities.values()
    ]
    return lambda: [engine.summarise_one(row) for engine, row in calls]


def measure(bundle: Bundle, path: Path, test: Path) -> dict[str, str]:
    found = evaluate(path, test, quiet=True)
    projection, bayesian = weights_in_use(bundle)
    return {
        "Whole bundle, MB": f"{path.stat().st_size / 1e6:.1f}",
        "Weights in the projections": f"{projection:,}",
        "Bayesian weights in use": f"{bayesian:,}",
        "Fused top-1, training folds": f"{bundle.provenance['held_out_accuracy']['fused']:.1%}",
        "Fused top-1": f"{found.overall.top1:.1%}",
        **{f"Top-1, {name}": f"{it.top1.value:.1%}" for name, it in found.modalities.items()},
        "Fused ECE": f"{found.overall.ece.value:.3f}",
    }


def main() -> None:
    parser = data_parser(__doc__, "ucf7/train.csv")
    parser.add_argument("--packed", action="store_true", help="also pack the variational heads")
    arguments = parser.parse_args()
    names = [name for name in MODELS if arguments.packed or "pack" not in MODELS[name]]

    columns, sizes, calls = {}, {}, {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ebm")
        for name in names:
            start = time.process_time()
            bundle = ebx.train(arguments.data / "train.csv", path, quiet=True, **MODELS[name])
            seconds = time.process_time() - start
            sizes[name], calls[name] = head_bytes(bundle, Path(folder)), both_heads(bundle)
            columns[name] = {
                "Both heads, bytes": f"{sizes[name]:,}",
                "Times smaller": f"{sizes['variational'] / sizes[name]:.1f}",
                **measure(bundle, path, arguments.data / "test.csv"),
                "Training, CPU s": f"{seconds:.0f}",
            }
    for name, seconds in time_side_by_side(calls).items():
        columns[name]["Both heads at 40 samples, µs"] = f"{1e6 * seconds:.0f}"
    rows = ([title, *(columns[name][title] for name in names)] for title in columns[names[0]])
    print_table(["", *names], rows)


if __name__ == "__main__":
    main()
