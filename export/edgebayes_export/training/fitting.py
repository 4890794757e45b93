"""Fits one head to features: a fixed projection, then the paper's three layers or SB-LWTA."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from edgebayes.bundle import Dense, Floats, Head, LayerHead
from edgebayes.dataset import Table
from edgebayes.fusion.evidence import Indices, Numbers
from edgebayes_export.lowering import lower_head
from edgebayes_export.nn import VariationalLinear, elbo, three_layer_head
from edgebayes_export.training import lwta
from edgebayes_export.training.packing import pack_head

Method = Literal["variational", "lwta", "dropout", "deterministic"]
BAYESIAN_METHODS = ("variational", "lwta")

_BATCH = 128
_EPOCHS = 25
_STEPS = (150, 3000)
_LEARNING_RATE = 3e-3
_MAX_ROWS_FOR_PROJECTION = 6000


@dataclass(frozen=True)
class Rows:
    """Training `features` (N, F) with their `labels` (N,). `weights` (N,) add up to clips."""

    features: Floats
    labels: Indices
    weights: Numbers
    classes: int

    @classmethod
    def of(cls, table: Table, name: str) -> "Rows":
        rows, features = table.columns[name].rows, table.columns[name].features
        return cls(features, table.labels[rows], table.weights[rows], table.classes)

    def __getitem__(self, chosen: Indices) -> "Rows":
        return Rows(self.features[chosen], self.labels[chosen], self.weights[chosen], self.classes)


@dataclass(frozen=True)
class Fit:
    """A trained head, and the two terms of its loss in nats per clip."""

    module: nn.Module
    negative_log_likelihood: float
    kl: float


def principal_components(rows: Rows, scale: Floats, method: Method) -> Dense:
    """The projection of scaled features onto their main directions, at unit mean variance.

    A few hundred clips span few directions, and a head on those alone trains many times faster.
    """
    sample = rows.features[:: math.ceil(len(rows.features) / _MAX_ROWS_FOR_PROJECTION)]
    mean = rows.features.mean(axis=0)
    centred = torch.from_numpy((sample - mean) * scale)
    rank = min(int(np.clip(2 * rows.classes, 256, 512)), *centred.shape)
    _, sizes, directions = torch.svd_lowrank(centred, rank, niter=2)
    spread = max(float(sizes.square().mean().sqrt()) / math.sqrt(len(sample)), 1e-6)
    weight = np.ascontiguousarray(directions.T.numpy() * scale / np.float32(spread))
    if method == "lwta":
        weight = weight[: lwta.components(rows.classes)]
    return Dense(weight, -(weight @ mean))


def project(projection: Dense, features: Floats) -> Tensor:
    weight, bias = map(torch.from_numpy, (projection.weight_mean, projection.bias_mean))
    return nn.functional.linear(torch.from_numpy(features), weight, bias)


def fit_head(rows: Rows, projection: Dense, method: Method, kl_weight: float) -> Fit:
    """Minimise the negative ELBO, which for point weights is the cross-entropy."""
    inputs, labels = project(projection, rows.features), torch.from_numpy(rows.labels)
    head = _untrained_head(inputs.shape[1], rows.classes, method)

    # The windows of one clip overlap, so the evidence amounts to its clips and no more.
    clips = max(1, round(rows.weights.sum()))
    steps = int(np.clip(_EPOCHS * len(labels) / _BATCH, *_STEPS))
    optimiser = torch.optim.Adam(parameter_groups(head, _LEARNING_RATE), fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    batches = torch.multinomial(torch.from_numpy(rows.weights), steps * _BATCH, replacement=True)
    for step, batch in enumerate(batches.view(steps, _BATCH)):
        if method == "lwta":
            lwta.advance(head, step, steps)
        optimiser.zero_grad()
        elbo(head(inputs[batch]), labels[batch], head, clips, kl_weight).loss.backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        last = batches[-8 * _BATCH :]
        terms = elbo(head.eval()(inputs[last]), labels[last], head, clips)
    return Fit(head, float(terms.negative_log_likelihood), float(terms.kl))


def finish(
    projection: Dense, module: nn.Module, features: Floats, pack: bool
) -> tuple[Head, dict[str, Any] | None]:
    """The head for a bundle, and if it is packed, what that did on its training `features`."""
    components, width = projection.weight_mean.shape
    head = LayerHead(width, (projection, *lower_head(module, components).layers))
    if not pack:
        return head, None
    compressed = pack_head(head, features)
    return compressed.head, compressed.report()


def _untrained_head(components: int, classes: int, method: Method) -> nn.Module:
    if method == "lwta":
        return lwta.untrained_head(components, classes)
    width = int(np.clip(2 * classes, 128, 512))
    head = three_layer_head(components, classes, (width, width // 2), method)
    for layer in head:
        if isinstance(layer, VariationalLinear):
            _scale_prior(layer)
    return head


@torch.no_grad()
def _scale_prior(layer: VariationalLinear) -> None:
    """Under N(0, 1), a wide layer's prior is all noise, and the KL term pulls the head into it."""
    layer.prior_std = math.sqrt(2 / layer.in_features)
    for rho in (layer.weight_rho, layer.bias_rho):
        if rho is not None:
            rho.fill_(math.log(math.expm1(0.3 * layer.prior_std)))


def parameter_groups(head: nn.Module, rate: float) -> list[dict[str, object]]:
    """Deviations, gates and sticks move on logarithmic scales, so they need larger steps."""
    named = list(head.named_parameters())
    slow = ("weight", "bias", "mean")
    return [
        {"params": [value for name, value in named if name.endswith(slow)], "lr": rate},
        {"params": [value for name, value in named if not name.endswith(slow)], "lr": 10 * rate},
    ]
