"""Times pruned winner-takes-all networks with random weights, beside unpruned ones.

python benchmarks/head_pruned.py
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

import edgebayes as eb
from edgebayes.bundle import (
    ArrayInput,
    Bundle,
    Convolution,
    Dense,
    Floats,
    Layer,
    LayerHead,
    MaxPool,
    Modality,
    Winners,
)
from edgebayes.head import NativeEngine, Sampling, simd_level
from edgebayes.head.graph_engine import GraphEngine
from head import Case, make_head, through_edgebayes
from tables import print_table
from timing import time_side_by_side

LENET300 = (784, 300, 100, 10)
PIXELS_READ = 500
# The widths that are left, and the weights of each layer.
PRUNED = [
    (LENET300, (13_000, 4_500, 400)),
    (LENET300, (6_500, 2_500, 300)),
    ((784, 150, 50, 10), (7_000, 2_000, 400)),
    ((784, 150, 50, 10), (3_500, 1_000, 200)),
]

rng = np.random.default_rng(0)


def gaussians(gates: np.ndarray) -> dict[str, Floats]:
    size = gates.reshape(len(gates), -1).sum(axis=1).mean() ** -0.5
    arrays = {
        "weight_mean": gates * rng.normal(0, 1.5 * size, gates.shape),
        "weight_std": gates * rng.uniform(0.1, 0.5, gates.shape) * size,
        "bias_mean": rng.normal(0, 0.1, len(gates)),
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def perceptron(widths: Sequence[int], weights: Sequence[int] | None = None) -> list[Layer]:
    """Both units of a block keep the same inputs."""
    layers: list[Layer] = []
    for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        gates = np.ones((outputs // 2, inputs), bool)
        if weights:
            read = inputs if index else PIXELS_READ
            gates[:, read:] = False
            gates[:, :read].flat = rng.permutation(len(gates) * read) < weights[index] // 2
        layers += [Dense(**gaussians(gates.repeat(2, axis=0))), Winners(2)]
    return layers[:-1]


def convnet(channels: Sequence[int], side: int, padding: int, widths: Sequence[int]) -> LayerHead:
    features = channels[0] * side**2
    layers: list[Layer] = []
    for inputs, maps in itertools.pairwise(channels):
        kernels = gaussians(np.ones((maps, inputs, 5, 5)))
        layers.append(Convolution(**kernels, height=side, width=side, padding=(padding, padding)))
        side += 2 * padding - 4
        layers += [Winners(2, side**2), MaxPool(maps, side, side)]
        side //= 2
    return LayerHead(features, (*layers, *perceptron((channels[-1] * side**2, *widths))))


def digits() -> Floats:
    """Like MNIST, a fifth of the pixels are not zero, and nearly all of those are read."""
    lit = rng.random((256, 1, 784)) < np.where(np.arange(784) < PIXELS_READ, 0.3, 0.005)
    return (lit * rng.random(lit.shape)).astype(np.float32)


def predicting(head: LayerHead, rows: Floats, seed: int | None) -> Callable[[], object]:
    modality = Modality(ArrayInput((head.features,)), head)
    bundle = Bundle(tuple("0123456789"), {"input": modality})
    return through_edgebayes(eb.Model(bundle, seed=seed, threads=1), rows)


def time_perceptrons() -> None:
    relu = make_head(Case(LENET300), rng)
    heads = {
        "784-300-100-10, ReLU | all": relu,
        "784-300-100-10 | all": LayerHead(784, tuple(perceptron(LENET300))),
    }
    for widths, weights in PRUNED:
        name = f"{'-'.join(map(str, widths))} | {' + '.join(f'{it:,}' for it in weights)}"
        heads[name] = LayerHead(784, tuple(perceptron(widths, weights)))
    rows, table = digits(), [[name] for name in heads]
    for seed in (0, None):
        calls = {name: predicting(head, rows, seed) for name, head in heads.items()}
        times = list(time_side_by_side(calls, 4, turn=0.003).values())
        for cells, time in zip(table, times, strict=True):
            cells += [f"{time * 1e6:.1f}", f"{times[0] / time:.1f}x", f"{times[1] / time:.1f}x"]
    leads = ["over ReLU", "over unpruned"]
    header = ["Head", "Weights", "µs", *leads, "µs, `seed=None`", *leads]
    print_table(header, table)


def time_convnets() -> None:
    heads = {
        "LeNet-5: 6/6 maps, 96-100-10": convnet((1, 6, 6), 28, 0, (100, 10)),
        "CIFAR: 40/40 maps, 2560-384-192-10": convnet((3, 40, 40), 32, 2, (384, 192, 10)),
    }
    table = []
    for name, head in heads.items():
        rows = rng.random((4, head.features), np.float32)
        engines = [it(head, Sampling(threads=1)) for it in (NativeEngine, GraphEngine)]
        calls = {type(it).__name__: lambda it=it, x=rows: it.summarise(x) for it in engines}
        native, graph = (it / len(rows) for it in time_side_by_side(calls, 3).values())
        table.append(
            [name, f"{native * 1e6:,.0f}", f"{graph * 1e6:,.0f}", f"{graph / native:.1f}x"]
        )
    print_table(["Head", "native, µs an image", "graph engine", "lead"], table)


if __name__ == "__main__":
    print(f"40 samples, one thread. SIMD level: {simd_level()}.\n")
    time_perceptrons()
    time_convnets()
