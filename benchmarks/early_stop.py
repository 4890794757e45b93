"""What `early_stop` saves and what it changes, on made-up problems.

The rule's constants were chosen on problems made from seed 0, which is not the default.
"""

import argparse
from collections.abc import Iterator

import numpy as np

import edgebayes as eb
from edgebayes.bundle import ArrayInput, Bundle, Head, Modality, Trust
from edgebayes.head.graph_layers import as_graph_head
from made_up import Problem
from tables import print_table
from timing import time_side_by_side

NOISE_SEEDS = 4  # a seed gives all rows the same noise, so one alone would be a single trial
TIMED_ROWS = 32

Sensors = dict[str, tuple[Problem, Head]]


def cases(seed: int) -> Iterator[tuple[str, int, Sensors]]:
    """A title, the number of passes, and each sensor's problem and head."""
    wide, other = Problem(960, 10, 1.2, seed), Problem(960, 10, 2.5, seed + 1)
    many, pictures = Problem(2048, 54, 1.2, seed), Problem(784, 10, 0.6, seed)
    dense, noisy = wide.dense_head((512, 256), 0.3), wide.dense_head((512, 256), 1.0)
    convolutional = pictures.convolutional_head(0.15)
    yield "960-512-256-10", 40, {"input": (wide, dense)}
    yield "960-512-256-10", 1000, {"input": (wide, dense)}
    yield "the same, very noisy", 1000, {"input": (wide, noisy)}
    yield "the same, dropout", 1000, {"input": (wide, wide.dense_head((512, 256), 0, 0.3))}
    yield "the same, as a graph", 1000, {"input": (wide, as_graph_head(dense))}
    weak = other.dense_head((512, 256), 0.3)
    yield "two such sensors, fused", 1000, {"strong": (wide, dense), "weak": (other, weak)}
    yield "2048-1024-512-54", 1000, {"input": (many, many.dense_head((1024, 512), 0.3))}
    yield "LeNet-5", 40, {"input": (pictures, convolutional)}
    yield "LeNet-5, as a graph", 40, {"input": (pictures, as_graph_head(convolutional))}
    yield "LeNet-5", 200, {"input": (pictures, convolutional)}


def decisions(predictions: list[eb.Prediction]) -> np.ndarray:
    return np.array([(it.labels.index(it.label), it.certain) for it in predictions])


def measure(samples: int, sensors: Sensors, rows: int) -> list[str]:
    labels = next(iter(sensors.values()))[0].labels
    modalities = {
        name: Modality(ArrayInput((head.features,)), head, trust=Trust(weight=weight))
        for (name, (_, head)), weight in zip(sensors.items(), (1.0, 0.3), strict=False)
    }
    bundle, truth = Bundle(labels, modalities), np.arange(rows // NOISE_SEEDS) % len(labels)
    full, early, reseeded, passes = [], [], [], []
    for seed in range(NOISE_SEEDS):
        inputs = {name: problem.examples(truth) for name, (problem, _) in sensors.items()}
        whole = eb.Model(bundle, "CPU", samples, seed, 1)
        stopping = eb.Model(bundle, "CPU", samples, seed, 1, early_stop=True)
        another = eb.Model(bundle, "CPU", samples, seed + NOISE_SEEDS, 1)
        stopped = stopping.predict_batch(**inputs)
        passes += [it.passes for it in stopped]
        early.append(decisions(stopped))
        full.append(decisions(whole.predict_batch(**inputs)))
        reseeded.append(decisions(another.predict_batch(**inputs)))

    singles = [{name: it[row] for name, it in inputs.items()} for row in range(TIMED_ROWS)]
    contenders = {
        "all": lambda: [whole.predict(**it) for it in singles],
        "early": lambda: [stopping.predict(**it) for it in singles],
    }
    seconds = time_side_by_side(contenders, 0.3)
    changed, by_seed = (np.sum(np.not_equal(it, full), axis=(0, 1)) for it in (early, reseeded))
    return [
        f"{np.mean(np.array(full)[..., 1]):.0%}",
        f"{1 - np.mean(passes) / samples:.0%}",
        *(f"{1e3 * it / TIMED_ROWS:.2f}" for it in seconds.values()),
        f"{seconds['all'] / seconds['early']:.1f}x",
        *("{}, {}".format(*counts) for counts in (changed, by_seed)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400, help="examples in each case")
    parser.add_argument("--seed", type=int, default=10, help="of the problems and the heads")
    arguments = parser.parse_args()
    header = ["Head", "T", "Certain", "Passes saved", "ms, all", "ms, early", "Speed-up"]
    print_table(
        [*header, "Labels, gates changed", "By another seed"],
        (
            [title, f"{samples:,}", *measure(samples, sensors, arguments.rows)]
            for title, samples, sensors in cases(arguments.seed)
        ),
    )


if __name__ == "__main__":
    main()
