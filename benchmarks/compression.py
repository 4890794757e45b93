"""Trains an SB-LWTA network and its unpruned counterpart, exports both, and measures them."""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import edgebayes as eb
import edgebayes_export as ebx
from compression_data import Images, cifar, fashion_mnist, mnist
from compression_training import RECIPES, Recipe, stick_breaking_network, train, unpruned_network
from edgebayes.bundle import PackedHead, read_bundle
from edgebayes.bundle.packed import PackedLayer
from tables import print_table
from timing import time_side_by_side

COLUMNS = (
    "Bundle", "Error", "Weights in use", "Maps", "Fraction bits", "Bits stored", "Size",
    "µs a prediction", "Fashion-MNIST AUROC",
)  # fmt: skip


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds images/")
    parser.add_argument("--model", choices=RECIPES, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--units", type=int, choices=(1, 2, 4), default=2, help="1 is SB-ReLU")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--no-shifts", action="store_true", help="train on the images as they are")
    parser.add_argument("--alone", action="store_true", help="leave out the unpruned network")
    parser.add_argument("--validate", action="store_true", help="score held-out training images")
    parser.add_argument("--keep", type=Path, help="save trained networks here, and reuse them")
    return parser.parse_args()


def trained(name: str, units: int | None, images: Images, recipe: Recipe, keep: Path) -> nn.Module:
    """The SB network of so many `units`, or for None the unpruned one."""
    torch.manual_seed(0)
    file = keep / f"{name}-{units}-{len(images)}-{recipe.epochs}-{recipe.shift}.pt"
    if not file.exists():
        network = stick_breaking_network(recipe, units) if units else unpruned_network(recipe)
        keep.mkdir(parents=True, exist_ok=True)
        torch.save(train(network, images, recipe), file)
    return torch.load(file, weights_only=False)


def sizes(path: Path) -> list[str]:
    """The columns from the weights in use to the size of the file."""
    head = read_bundle(path).modalities["input"].head
    size = f"{path.stat().st_size / 1000:,.1f} KB"
    if not isinstance(head, PackedHead):
        return ["", "", "", "", size]
    layers = [layer for layer in head.layers if isinstance(layer, PackedLayer)]
    weights = [layer.weights_in_use for layer in layers]
    return [
        f"{sum(weights):,} ({'/'.join(map(str, weights))})",
        "/".join(str(layer.shape[0]) for layer in layers if layer.maps),
        "/".join(str(layer.fraction_bits) for layer in layers),
        "/".join(f"{layer.means.bits}+{layer.log_stds.bits}" for layer in layers),
        size,
    ]


def scores(model: eb.Model, known: np.ndarray, labels: np.ndarray, unknown: np.ndarray | None):
    """The error, and how well entropy and mutual information tell `unknown` from `known`."""
    seen = model.predict_batch(input=known)
    error = np.mean([p.probabilities.argmax() for p in seen] != labels)
    if unknown is None:
        return f"{error:.2%}", ""
    both = [*seen, *model.predict_batch(input=unknown)]
    is_unknown = np.arange(len(both)) >= len(seen)
    areas = (
        roc_auc_score(is_unknown, [getattr(p, measure) for p in both])
        for measure in ("entropy", "mutual_information")
    )
    return f"{error:.2%}", " / ".join(f"{area:.3f}" for area in areas)


def main() -> None:
    arguments = parse_arguments()
    torch.set_flush_denormal(True)  # closed gates make many, and each is slow
    recipe = RECIPES[arguments.model]
    recipe = dataclasses.replace(
        recipe,
        epochs=arguments.epochs or recipe.epochs,
        shift=0 if arguments.no_shifts else recipe.shift,
    )
    load = cifar if arguments.model == "convnet" else mnist
    training = load(arguments.data, "train")
    if arguments.validate:
        training, scored = training.split()
    else:
        scored = load(arguments.data, "test")

    def rows(images: Images) -> np.ndarray:
        return images.pixels.reshape(-1, *recipe.shape).numpy()

    known, examples = rows(scored), rows(training[:: len(training) // 500])
    unknown = rows(fashion_mnist(arguments.data)) if load is mnist else None
    with tempfile.TemporaryDirectory() as folder:
        keep = arguments.keep or Path(folder)
        network = trained(arguments.model, arguments.units, training, recipe, keep)
        paths = {"pruned and packed": arguments.output}
        ebx.export(network, arguments.output, examples[:1], inputs=examples)
        if unknown is not None and not arguments.alone:  # what packing does to uncertainty
            paths["pruned, float32"] = Path(folder, "float32.ebm")
            ebx.export(network, paths["pruned, float32"], examples[:1], pack=False)
        if not arguments.alone:
            paths["unpruned"] = Path(folder, "unpruned.ebm")
            unpruned = trained(arguments.model, None, training, recipe, keep)
            ebx.export(unpruned, paths["unpruned"], examples[:1])

        models = {name: eb.load(path, threads=1) for name, path in paths.items()}
        seconds = time_side_by_side(
            {name: lambda m=m: m.predict(input=known[0]).label for name, m in models.items()}
        )
        table = []
        for name, path in paths.items():
            error, areas = scores(eb.load(path), known, scored.labels.numpy(), unknown)
            table.append([name, error, *sizes(path), f"{seconds[name] * 1e6:,.1f}", areas])
    print_table(COLUMNS, table)


if __name__ == "__main__":
    main()
