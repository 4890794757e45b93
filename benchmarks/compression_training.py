"""The three networks of the SB-LWTA paper, and how each is trained."""

import math
import sys
import time
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from compression_data import Images, jitter
from edgebayes_export import nn as bayes
from edgebayes_export.nn.stick_breaking import stick_breaking_layers


@dataclass(frozen=True)
class Recipe:
    """A network and its training.

    `most_maps` caps what the gates may keep of each convolution, and `most_weights` of each dense
    layer.
    """

    shape: tuple[int, ...]
    maps: tuple[int, ...]
    hidden: tuple[int, ...]
    epochs: int
    batch: int = 128
    kl_weight: float = 0.01
    rate: float = 4e-3
    gate_rate: float = 0.1
    rho_rate: float = 2e-3
    shift: int = 0
    mirror: bool = False
    initial_scale: float = 1.0  # of the stick-breaking layers' weights
    gate_logits: tuple[float, float] = (3, 3)  # at the start, of the first block and the last
    most_maps: tuple[int, ...] = ()
    most_weights: tuple[int, ...] = ()
    shrinking: float = 0.15  # the share of training in which the caps come down


_LENET300 = Recipe(
    (784,), (), (300, 100), epochs=80, batch=256, kl_weight=0.04, shift=1,
    gate_logits=(4, -8), most_weights=(14_000, 1900, 250), shrinking=0.8,
)  # fmt: skip
RECIPES = {
    "lenet300": _LENET300,
    "lenet300-small": replace(_LENET300, most_weights=(7600, 1700, 250)),
    "lenet5": Recipe((1, 28, 28), (20, 50), (500,), epochs=30, shift=1, most_maps=(6, 6)),
    "convnet": Recipe(
        (3, 32, 32), (64, 64), (384, 192), epochs=15, shift=2, mirror=True,
        kl_weight=0.001, rate=2e-3, gate_rate=0.02, gate_logits=(6, 6), initial_scale=0.4,
        most_maps=(48, 48),
    ),
}  # fmt: skip


def stick_breaking_network(recipe: Recipe, units: int) -> nn.Sequential:
    """SB-LWTA, or SB-ReLU for one unit a block."""
    layers: list[nn.Module] = []
    channels = recipe.shape[0]
    for maps in recipe.maps:
        maps -= maps % units
        layers += [bayes.StickBreakingConv2d(channels, maps, 5, units=units), nn.MaxPool2d(2)]
        layers += [nn.ReLU()] * (units == 1)
        channels = maps
    head = bayes.lwta_head(_features(recipe, layers), 10, recipe.hidden, units)
    network = nn.Sequential(*layers, nn.Flatten(), *head)
    for layer in stick_breaking_layers(network):
        layer.weight_mean.data *= recipe.initial_scale
        if layer is not network[-1]:
            starts = torch.linspace(*recipe.gate_logits, len(layer.gate_logit))
            layer.gate_logit.data[:] = starts[:, None]
    return network


def unpruned_network(recipe: Recipe) -> nn.Sequential:
    """The same widths with ReLU: variational where it is dense throughout, else point weights."""
    layers: list[nn.Module] = []
    for channels, maps in zip((recipe.shape[0], *recipe.maps), recipe.maps, strict=False):
        layers += [nn.Conv2d(channels, maps, 5), nn.MaxPool2d(2), nn.ReLU()]
    method = "deterministic" if recipe.maps else "variational"
    head = bayes.three_layer_head(_features(recipe, layers), 10, recipe.hidden, method, dropout=0)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def train(network: nn.Sequential, images: Images, recipe: Recipe) -> nn.Sequential:
    """Adam on the ELBO. The KL weight rises at first, and the learning rates fall throughout."""
    batches = len(images) // recipe.batch
    optimiser, start = _optimiser(network), time.process_time()
    for epoch in range(recipe.epochs):
        order = torch.randperm(len(images))[: batches * recipe.batch]
        for step, chosen in enumerate(order.view(batches, -1)):
            progress = (epoch + step / batches) / recipe.epochs
            if step % 50 == 0 and _shrinks(network, recipe, progress):
                network = bayes.prune(network)
                optimiser = _optimiser(network)
            _set_rates(optimiser, recipe, progress)
            bayes.anneal(network, progress)
            pixels = jitter(images.pixels[chosen], recipe.shift, recipe.mirror)
            logits = _forward(network, pixels.reshape(-1, *recipe.shape))
            kl_weight = recipe.kl_weight * min(1, 5 * progress)
            terms = bayes.elbo(logits, images.labels[chosen], network, len(images), kl_weight)
            optimiser.zero_grad()
            terms.loss.backward()
            optimiser.step()
        print(
            f"epoch {epoch + 1}, {time.process_time() - start:.0f} s: "
            f"loss {terms.negative_log_likelihood.item():.3f}, KL {terms.kl.item():.2f}, "
            f"weights {bayes.weights_in_use(network)}",
            file=sys.stderr,
        )
    _shrinks(network, recipe, progress=1)
    return network.eval()


def _features(recipe: Recipe, layers: list[nn.Module]) -> int:
    return nn.Sequential(*layers)(torch.zeros(1, *recipe.shape)).numel()


def _forward(network: nn.Sequential, x: Tensor) -> Tensor:
    for layer in network:
        pools = isinstance(layer, nn.MaxPool2d)  # several times as fast with channels last
        x = layer(x.contiguous(memory_format=torch.channels_last) if pools else x)
    return x


def _optimiser(network: nn.Module) -> torch.optim.Adam:
    """Three groups: means, biases and sticks; gates; and deviations."""
    groups: list[list[Tensor]] = [[], [], []]
    for name, parameter in network.named_parameters():
        groups[2 if "rho" in name else int("gate" in name)].append(parameter)
    return torch.optim.Adam([{"params": group} for group in groups], fused=True)


def _set_rates(optimiser: torch.optim.Adam, recipe: Recipe, progress: float) -> None:
    share = min(1, 0.1 + 50 * progress, 2 * (1 - progress))
    rates = (recipe.rate, recipe.gate_rate, recipe.rho_rate)
    for group, rate in zip(optimiser.param_groups, rates, strict=True):
        group["lr"] = share * rate


def _shrinks(network: nn.Sequential, recipe: Recipe, progress: float) -> bool:
    """Apply the caps, and say whether dead blocks now make up a tenth of some layer."""
    gated = stick_breaking_layers(network)
    if not gated:
        return False
    slack = max(0, 1 - progress / recipe.shrinking) ** 2
    for layer, most in zip(gated, recipe.most_maps, strict=False):
        blocks = math.ceil(round(most + slack * (layer.unpruned_shape[0] - most)) / layer.units)
        bayes.limit_weights(layer, blocks * layer.units * layer.weight_mean[0].numel())
    for layer, most in zip(gated[len(recipe.maps) :], recipe.most_weights, strict=False):
        spare = math.prod(layer.unpruned_shape) - most
        bayes.limit_weights(layer, round(most + slack**2 * spare))
    pairs = zip(network.parameters(), bayes.prune(network).parameters(), strict=True)
    return any(len(after) <= 0.9 * len(before) for before, after in pairs)
