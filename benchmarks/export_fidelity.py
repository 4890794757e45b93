"""Trains a model from each supported library on MNIST, and compares its export with it.

Both are sampled, so they differ by chance. A second run of the source shows by how much.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import bayesian_torch.layers as bayesian_torch
import blitz.modules as blitz
import numpy as np
import torch
import torchbnn
import vbll
from torch import Tensor, nn

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes_export.nn.outputs import logits_of
from tables import print_table

IMAGES, PASSES, STEPS = 200, 400, 400
FEATURES = 16 * 4 * 4


class WithoutKl(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = logits_of(layer(x))
        return x


def blocks(convolution: Callable[..., nn.Module] = nn.Conv2d, *between: nn.Module) -> nn.Module:
    first, second = convolution(1, 8, 5, stride=2), convolution(8, 16, 5, stride=2)
    return WithoutKl(first, nn.ReLU(), *between, second, nn.ReLU(), nn.Flatten())


def head(dense: Callable[[int, int], nn.Module], *between: nn.Module) -> nn.Module:
    return WithoutKl(dense(FEATURES, 64), nn.ReLU(), *between, dense(64, 10))


def hybrid(*last: nn.Module) -> nn.Module:
    return nn.Sequential(blocks(), *last)


def sources() -> dict[str, nn.Module]:
    return {
        "ebx.nn": hybrid(head(ebx.nn.VariationalLinear)),
        "ebx.nn, all layers": ebx.nn.make_variational(hybrid(head(nn.Linear)), 0.3),
        "bayesian-torch": hybrid(head(bayesian_torch.LinearFlipout)),
        "bayesian-torch, all layers": nn.Sequential(
            blocks(bayesian_torch.Conv2dReparameterization),
            head(bayesian_torch.LinearReparameterization),
        ),
        "blitz": hybrid(head(lambda *sizes: blitz.BayesianLinear(*sizes, posterior_rho_init=-3))),
        "torchbnn": hybrid(head(lambda *sizes: torchbnn.BayesLinear(0, 0.05, *sizes))),
        "vbll": hybrid(nn.Linear(FEATURES, 32), nn.ELU(), vbll.DiscClassification(32, 10, 1 / 6e4)),
        "MC dropout": hybrid(head(nn.Linear, nn.Dropout(0.5))),
        "dropout between blocks": nn.Sequential(
            blocks(nn.Conv2d, nn.Dropout2d(0.2)), head(nn.Linear, nn.Dropout(0.2))
        ),
        "ensemble of five": hybrid(ebx.nn.Ensemble(head(nn.Linear) for _ in range(5))),
    }


def one_pass(module: nn.Module, images: Tensor) -> Tensor:
    if isinstance(module[-1], vbll.DiscClassification):
        return module[-1].logit_predictive(module[:-1](images)).rsample()
    return module(images)


def train(module: nn.Module, images: Tensor, targets: Tensor) -> None:
    """On the likelihood alone: too briefly for the variances to vanish, and alike for all."""
    optimiser = torch.optim.Adam(module.parameters(), lr=3e-3)
    for _ in range(STEPS):
        batch = torch.randint(len(images), (64,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(one_pass(module, images[batch]), targets[batch]).backward()
        optimiser.step()


@torch.no_grad()
def sample(module: nn.Module, images: Tensor) -> np.ndarray:
    return torch.stack([one_pass(module, images).softmax(-1) for _ in range(PASSES)], 1).numpy()


def differences(passes: np.ndarray, source: np.ndarray) -> tuple[str, str]:
    """The mean total variation between mean probabilities, and the ratio of mean spreads."""
    distance = np.abs(passes.mean(1) - source.mean(1)).sum(-1).mean() / 2
    return f"{distance:.4f}", f"{passes.std(1).mean() / source.std(1).mean():.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds images/mnist.npz")
    mnist = np.load(parser.parse_args().data / "images" / "mnist.npz")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    images = torch.tensor(mnist["x_train"][:, None]) / 255
    targets = torch.tensor(mnist["y_train"]).long()
    held_out, truth = images[-IMAGES:], targets[-IMAGES:].numpy()

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, module in sources().items():
            train(module, images[:-IMAGES], targets[:-IMAGES])
            ebx.export(module, Path(folder, "m.ebm"), example_input=images[:1])
            model = eb.load(Path(folder, "m.ebm"), samples=PASSES, seed=None, threads=1)
            exported = np.stack([model.sample(input=x)["input"] for x in held_out.numpy()])
            source, again = sample(module, held_out), sample(module, held_out)
            right = [(it.mean(1).argmax(1) == truth).mean() for it in (source, exported)]
            pairs = zip(differences(exported, source), differences(again, source), strict=True)
            cells = (f"{export} ({chance})" for export, chance in pairs)
            rows.append([name, ", ".join(f"{it:.1%}" for it in right), *cells])
    print_table(["Source", "Accuracy of source and of export", "Distance", "Spread"], rows)


if __name__ == "__main__":
    main()
