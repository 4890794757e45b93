"""How far bfloat16 in each backbone moves the answers, beside how far another seed does.

    python benchmarks/streaming_precision.py M.ebm DATA

The footage is ucf7's training clips end to end, so most windows span two activities and are hard.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from msgspec import structs

import edgebayes as eb
from edgebayes.bundle import read_bundle
from edgebayes.compute import allow_bfloat16, cpu_precision
from edgebayes.features import MISSING, Window
from streaming_footage import footage
from tables import print_table


def judged(model: eb.Model, windows: list[Window], **others: list[Window] | None) -> list:
    """Predictions, with the modalities named taken from `others`, or missing for None."""
    for name, source in others.items():
        seen = [it.observations[name] for it in source] if source else [MISSING] * len(windows)
        windows = [
            replace(window, observations={**window.observations, name: observation})
            for window, observation in zip(windows, seen, strict=True)
        ]
    return [model.judge([window]) for window in windows]


def changes(title: str, before: list[eb.Prediction], after: list[eb.Prediction]) -> list[str]:
    def familiarities(prediction: eb.Prediction) -> list[float]:
        return [it.familiarity or 0 for it in prediction.modalities.values()]

    def largest(measure) -> float:
        return np.abs(np.subtract(list(map(measure, before)), list(map(measure, after)))).max()

    pairs = list(zip(before, after, strict=True))
    return [
        title,
        f"{largest(lambda it: it.probabilities):.3f}",
        f"{largest(familiarities):.3f}",
        str(sum(a.label != b.label for a, b in pairs)),
        str(sum(a.certain != b.certain for a, b in pairs)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    if cpu_precision() != "bf16":
        parser.error("this processor has no bfloat16")
    bundle, file = read_bundle(options.bundle), footage(options.data, "240p", 300)
    with mock.patch.dict(os.environ, EDGEBAYES_FLOAT32="1"):
        model, reseeded = eb.Model(bundle), eb.Model(bundle, seed=1)
    tolerant = {
        name: structs.replace(it, backbone=allow_bfloat16(it.backbone))
        for name, it in bundle.modalities.items()
    }
    exact, rough = (
        list(it.extractor.from_file(file, dense=True, ahead=True))
        for it in (model, eb.Model(structs.replace(bundle, modalities=tolerant)))
    )
    both, unseen = judged(model, exact), judged(model, exact, video=None)
    rows = [
        changes("Another seed", both, judged(reseeded, exact)),
        changes("Video in bfloat16", both, judged(model, exact, video=rough)),
        changes("Audio in bfloat16", both, judged(model, exact, audio=rough)),
        changes("No video: another seed", unseen, judged(reseeded, exact, video=None)),
        changes("No video: audio in bfloat16", unseen, judged(model, rough, video=None)),
    ]
    print_table(
        [f"In {len(exact)} windows", "Probability", "Familiarity", "Labels", "`certain`"], rows
    )


if __name__ == "__main__":
    main()
