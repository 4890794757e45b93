"""Times `model.predict` beside hand-written Monte Carlo heads in torch, ONNX Runtime and OpenVINO.

python benchmarks/head.py [--avx2] [--main]
"""

import argparse
import itertools
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edgebayes as eb
from edgebayes.bundle import (
    Activation,
    ArrayInput,
    Bundle,
    Dense,
    Dropout,
    Floats,
    Layer,
    LayerHead,
    Modality,
    write_bundle,
)
from edgebayes.head import simd_level
from tables import print_table
from timing import time_side_by_side

# ONNX Runtime has no such setting, so under --avx2 it keeps whatever the processor has.
AVX2_ONLY = {
    "EDGEBAYES_SIMD": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
LARGE, MEDIUM, SMALL = (2048, 1024, 512, 54), (960, 256, 256, 10), (128, 128, 64, 10)
TRAINED = (3840, 256, 128, 64, 7)


@dataclass(frozen=True)
class Case:
    """The defaults for `rho` are those that bayesian-torch starts its layers with."""

    widths: tuple[int, ...]
    note: str = ""
    samples: int = 40
    batch: int = 1
    threads: int = 1
    rho: tuple[float, float] = (-3, 0.1)  # mean and standard deviation
    moped: float = 0  # instead, each deviation is this share of its weight
    dropout: float = 0  # instead, point weights and dropout at this rate
    projected: bool = False  # the first layer has no noise and no ReLU


MAIN_CASES = [Case(widths) for widths in (LARGE, MEDIUM, SMALL)]
VARIATIONS = {
    "T = 10": {"samples": 10},
    "T = 200": {"samples": 200},
    "batch 32": {"batch": 32},
    "2 threads": {"threads": 2},
    "uneven variances": {"rho": (-3, 0.5)},
    "tiny variances": {"rho": (-8, 0.1)},
    "MOPED 0.1": {"moped": 0.1},
    "dropout 0.3": {"dropout": 0.3},
}
OTHER_CASES = [
    *(Case(case.widths, note, **it) for note, it in VARIATIONS.items() for case in MAIN_CASES),
    Case((1001, 333, 77, 7), "odd widths"),
    Case((75, 150, 45, 21), "odd widths"),
    Case(TRAINED, "as `train` lays it out", projected=True),
    Case(TRAINED, "the same, batch 32", batch=32, projected=True),
]


def make_head(case: Case, rng: np.random.Generator) -> LayerHead:
    between = [Activation("relu"), Dropout(case.dropout)] if case.dropout else [Activation("relu")]
    layers: list[Layer] = []
    for inputs, outputs in itertools.pairwise(case.widths):
        means = [rng.normal(0, 0.1, shape) for shape in ((outputs, inputs), (outputs,))]
        stds = [
            case.moped * abs(it) if case.moped else np.logaddexp(0, rng.normal(*case.rho, it.shape))
            for it in means
        ]
        if case.projected and not layers:
            layers.append(Dense(*map(np.float32, means)))
        else:
            layers += [Dense(*map(np.float32, means if case.dropout else means + stds)), *between]
    return LayerHead(case.widths[0], tuple(layers[: -len(between)]))


def load_model(head: LayerHead, case: Case) -> eb.Model:
    labels = tuple(map(str, range(head.classes)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "head.ebm")
        write_bundle(Bundle(labels, {"input": Modality(ArrayInput((head.features,)), head)}), path)
        return eb.load(path, samples=case.samples, threads=case.threads)


def through_edgebayes(model: eb.Model, batches: Floats) -> Callable[[], object]:
    single = batches.shape[1] == 1
    rows = itertools.cycle(batches[:, 0] if single else batches)

    def one() -> object:
        p = model.predict(input=next(rows))
        return p.label, p.confidence, p.entropy, p.mutual_information

    def many() -> object:
        predictions = model.predict_batch(input=next(rows))
        return [(p.label, p.confidence, p.entropy, p.mutual_information) for p in predictions]

    return one if single else many


def measure(case: Case, seconds: float, avx2: bool) -> dict[str, float]:
    import head_peers  # torch reads the instruction-set cap on import

    rng = np.random.default_rng(0)
    head = make_head(case, rng)
    # Many inputs in turn, so that the processor cannot learn where the zeros are.
    batches = rng.standard_normal((64, case.batch, head.features), np.float32)
    contenders = {
        "edgebayes": through_edgebayes(load_model(head, case), batches),
        **head_peers.hand_written(head, batches, case.samples, case.threads, avx2),
        "bayesian-torch": head_peers.bayesian_torch(head, batches[0], case.samples),
    }
    return time_side_by_side(contenders, seconds)


def report(case: Case, times: dict[str, float], set_apart: str) -> list[str]:
    ours = times["edgebayes"]
    others = {name: time for name, time in times.items() if name != "edgebayes"}
    rest = min(time for name, time in others.items() if name != set_apart)
    ratios = [f"{best / ours:.1f}x" for best in (min(others.values()), rest)]
    microseconds = [f"{time * 1e6:,.{int(time < 1e-4)}f}" for time in times.values()]
    return ["-".join(map(str, case.widths)), case.note, *microseconds, *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--avx2", action="store_true", help="cap everyone that can be to AVX2")
    parser.add_argument("--main", action="store_true", help="only T = 40, one input, one thread")
    arguments = parser.parse_args()
    if arguments.avx2:
        os.environ.update(AVX2_ONLY)

    # The one that plays by other rules: it cannot be capped, or it may compute in bfloat16.
    set_apart = "onnxruntime" if arguments.avx2 else "openvino default"
    print(f"Microseconds a call. SIMD level: {simd_level()}.\n")
    timed = (
        (case, measure(case, 4 if case in MAIN_CASES else 1.5, arguments.avx2))
        for case in (MAIN_CASES if arguments.main else MAIN_CASES + OTHER_CASES)
    )
    first = next(timed)  # it names the contenders
    print_table(
        ["Head", "Case", *first[1], "lead", f"lead without {set_apart}"],
        (report(case, times, set_apart) for case, times in itertools.chain([first], timed)),
    )


if __name__ == "__main__":
    main()
