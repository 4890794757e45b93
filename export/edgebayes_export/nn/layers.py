"""Layers whose weights and biases are independent Gaussians. They sample in eval mode too."""

import math
from typing import Literal, Self, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgebayes.errors import InputError

Estimator = Literal["local", "flipout", "weights"]
Pair = int | tuple[int, ...]

INITIAL_STD = 0.01
_SMALLEST_STD = 1e-6


class VariationalLayer(nn.Module):
    """A Gaussian posterior over weights and biases, under a N(0, prior_std²) prior.

    Standard deviations are softplus(rho), unless a subclass reads rho in another way.
    """

    bias_mean: nn.Parameter | None
    bias_rho: nn.Parameter | None

    def __init__(self, shape: tuple[int, ...], bias: bool, prior_std: float) -> None:
        super().__init__()
        if not 0 < prior_std < math.inf:
            raise InputError(f"prior_std must be positive and finite, got {prior_std}.")
        self.prior_std = prior_std
        bound = math.prod(shape[1:]) ** -0.5
        rho = inverse_softplus(torch.tensor(INITIAL_STD)).item()
        self.weight_mean = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.weight_rho = nn.Parameter(torch.full(shape, rho))
        self.bias_mean = nn.Parameter(torch.zeros(shape[0])) if bias else None
        self.bias_rho = nn.Parameter(torch.full(shape[:1], rho)) if bias else None

    @property
    def weight_std(self) -> Tensor:
        return functional.softplus(self.weight_rho)

    @property
    def bias_std(self) -> Tensor | None:
        return None if self.bias_rho is None else functional.softplus(self.bias_rho)

    def kl_divergence(self) -> Tensor:
        """KL(posterior ‖ prior) in nats, summed over every weight and bias."""
        total = gaussian_kl(self.weight_mean, self.weight_std, self.prior_std).sum()
        if self.bias_mean is not None and (bias_std := self.bias_std) is not None:
            total = total + gaussian_kl(self.bias_mean, bias_std, self.prior_std).sum()
        return total


class _PlainLayer(VariationalLayer):
    """A torch layer with Gaussians for weights. Subclasses say how a weight acts on an input."""

    def _apply_weight(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _draw_bias_deviation(self) -> Tensor | None:
        std = self.bias_std
        return None if std is None else std * torch.randn_like(std)

    def _flipout(self, x: Tensor, channel_axis: int) -> Tensor:
        """One weight deviation for the batch, decorrelated by each example's own random signs."""
        mean = self._apply_weight(x, self.weight_mean, self.bias_mean)
        deviation = self._apply_weight(
            x * _random_signs(x, channel_axis),
            self.weight_std * torch.randn_like(self.weight_mean),
            self._draw_bias_deviation(),
        )
        return mean + deviation * _random_signs(mean, channel_axis)

    @torch.no_grad()
    def _centre_on(self, layer: nn.Linear | nn.Conv2d, relative_std: float) -> Self:
        if not 0 < relative_std < math.inf:
            raise InputError(f"relative_std must be positive and finite, got {relative_std}.")
        self.to(layer.weight.device, layer.weight.dtype).train(layer.training)
        for mean, rho, value in (
            (self.weight_mean, self.weight_rho, layer.weight),
            (self.bias_mean, self.bias_rho, layer.bias),
        ):
            if mean is not None and rho is not None and value is not None:
                mean.copy_(value)
                rho.copy_(inverse_softplus((relative_std * value.abs()).clamp(min=_SMALLEST_STD)))
        return self


class VariationalLinear(_PlainLayer):
    """A dense layer from (..., in_features) to (..., out_features).

    For one input vector all three estimators give the same distribution. They differ in how the
    examples of a batch share noise, and so in the variance of the gradient: `"local"` draws each
    pre-activation (the lowest variance), `"flipout"` shares one draw under random signs, and
    `"weights"` shares one draw outright.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        prior_std: float = 1.0,
        estimator: Estimator = "local",
    ) -> None:
        super().__init__((out_features, in_features), bias, prior_std)
        if estimator not in get_args(Estimator):
            raise InputError(f"estimator must be one of {get_args(Estimator)}, got {estimator!r}.")
        self.in_features, self.out_features, self.estimator = in_features, out_features, estimator

    @classmethod
    def from_deterministic(
        cls,
        layer: nn.Linear,
        relative_std: float = 0.1,
        prior_std: float = 1.0,
        estimator: Estimator = "local",
    ) -> Self:
        """Centre the posterior on trained weights w, with standard deviation relative_std·|w|."""
        has_bias = layer.bias is not None
        made = cls(layer.in_features, layer.out_features, has_bias, prior_std, estimator)
        return made._centre_on(layer, relative_std)

    def forward(self, x: Tensor) -> Tensor:
        # Positions of one example must share their weights, which drawn pre-activations do not.
        if self.estimator == "local" and x.dim() <= 2:
            return draw_preactivations(
                x, self.weight_mean, self.weight_std, self.bias_mean, self.bias_std
            )
        if self.estimator != "weights":
            return self._flipout(x, channel_axis=-1)
        weight = self.weight_mean + self.weight_std * torch.randn_like(self.weight_mean)
        deviation = self._draw_bias_deviation()
        output = functional.linear(x, weight, self.bias_mean)
        return output if deviation is None else output + deviation

    def _apply_weight(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(x, weight, bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, estimator={self.estimator!r}"


class VariationalConv2d(_PlainLayer):
    """A convolution over (batch, in_channels, height, width), sampled by Flipout."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        prior_std: float = 1.0,
    ) -> None:
        if in_channels % groups or out_channels % groups:
            raise InputError(f"{groups} groups do not divide {in_channels} and {out_channels}.")
        kernel = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        super().__init__((out_channels, in_channels // groups, *kernel), bias, prior_std)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, kernel
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    @classmethod
    def from_deterministic(
        cls, layer: nn.Conv2d, relative_std: float = 0.1, prior_std: float = 1.0
    ) -> Self:
        """Centre the posterior on trained weights w, with standard deviation relative_std·|w|."""
        if layer.padding_mode != "zeros":
            raise InputError(f"VariationalConv2d pads with zeros, not by {layer.padding_mode!r}.")
        shared = "in_channels out_channels kernel_size stride padding dilation groups"
        geometry = {name: getattr(layer, name) for name in shared.split()}
        made = cls(**geometry, bias=layer.bias is not None, prior_std=prior_std)
        return made._centre_on(layer, relative_std)

    def forward(self, x: Tensor) -> Tensor:
        return self._flipout(x, channel_axis=-3)

    def _apply_weight(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.conv2d(
            x, weight, bias, self.stride, self.padding, self.dilation, self.groups
        )

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"


def draw_preactivations(
    x: Tensor, mean: Tensor, std: Tensor, bias_mean: Tensor | None, bias_std: Tensor | None
) -> Tensor:
    """Local reparameterisation: a dense layer's outputs, drawn without drawing its weights."""
    centre = functional.linear(x, mean, bias_mean)
    bias_variance = None if bias_std is None else bias_std.square()
    variance = functional.linear(x.square(), std.square(), bias_variance)
    # The square root has no finite gradient at zero.
    spread = variance.clamp(min=torch.finfo(variance.dtype).tiny).sqrt()
    return centre + spread * torch.randn_like(centre)


def gaussian_kl(mean: Tensor, std: Tensor, prior_std: float) -> Tensor:
    """KL(N(mean, std²) ‖ N(0, prior_std²)), elementwise."""
    ratio = std / prior_std
    return 0.5 * (ratio.square() + (mean / prior_std).square() - 1) - ratio.log()


def _random_signs(like: Tensor, channel_axis: int) -> Tensor:
    """±1 for each example and channel, the same at every position."""
    shape = [like.shape[0]] + [1] * (like.dim() - 1)
    shape[channel_axis] = like.shape[channel_axis]
    return like.new_empty(shape).bernoulli_(0.5) * 2 - 1


def inverse_softplus(std: Tensor) -> Tensor:
    return std + torch.log(-torch.expm1(-std))
