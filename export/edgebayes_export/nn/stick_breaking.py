"""SB-LWTA layers (Panousis et al., 2019): units compete in blocks, behind Indian-buffet gates."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgebayes.errors import InputError
from edgebayes_export.nn import relaxations
from edgebayes_export.nn.layers import Pair, VariationalLayer, draw_preactivations, gaussian_kl

PRUNING_THRESHOLD = 0.01
TEMPERATURES = (1.0, 0.5)

_INITIAL_RHO = -5.0
_INITIAL_GATE_LOGIT = 3.0
_EXAMPLES_FOR_WINNER_KL = 8  # over a whole batch, this small term would slow every step


class StickBreakingLayer(VariationalLayer):
    """Gaussian weights and point biases, in blocks of `units` consecutive outputs.

    One output of each block is drawn from the block's softmax, and the others become zero. With
    `units=1` nothing competes: that is an output layer, or SB-ReLU when a ReLU follows.

    Binary gates switch weights off. Those of block k are open with prior probability v₁ ⋯ vₖ, for
    sticks v ~ Beta(concentration, 1). Training draws the gates. In eval mode each is fixed at its
    posterior mean, or at zero where that is at most 0.01; weights and winners are still drawn.
    """

    bias_mean: nn.Parameter
    temperature: Tensor

    def __init__(
        self, shape: tuple[int, ...], gates: int, units: int, prior_std: float, concentration: float
    ) -> None:
        if units < 1 or shape[0] % units:
            raise InputError(f"{shape[0]} outputs do not divide into blocks of {units} units.")
        if not 0 < concentration < math.inf:
            raise InputError(f"concentration must be positive and finite, got {concentration}.")
        super().__init__(shape, bias=True, prior_std=prior_std)
        self.units, self.concentration, self.bias_rho = units, concentration, None
        self.unpruned_shape = shape
        nn.init.constant_(self.weight_rho, _INITIAL_RHO)
        # Winners are drawn from the outputs, so small outputs would make them pure chance.
        nn.init.kaiming_uniform_(self.weight_mean)
        blocks = shape[0] // units
        self.gate_logit = nn.Parameter(torch.full((blocks, gates), _INITIAL_GATE_LOGIT))
        # Sticks start so long that the last block has a prior probability of about 1%.
        self.stick_log_a = nn.Parameter(torch.full((blocks,), math.log(blocks / 5)))
        self.stick_log_b = nn.Parameter(torch.zeros(blocks))
        self.register_buffer("temperature", torch.tensor(TEMPERATURES[0]), persistent=False)
        self._rivals: Tensor | None = None

    @property
    def weight_std(self) -> Tensor:
        """exp(rho). Softplus differs little below 1, and would take a third of a training step."""
        return self.weight_rho.exp()

    @property
    def gate_probability(self) -> Tensor:
        """(blocks, inputs) for a dense layer, and (blocks, 1) for a convolution."""
        return self.gate_logit.sigmoid()

    @property
    def open_gates(self) -> Tensor:
        """Which gates survive pruning, in the shape of `gate_probability`."""
        return self.gate_probability > PRUNING_THRESHOLD

    def posterior(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights' means and standard deviations, and the biases, as eval mode uses them."""
        return self.gated(self.gate_probability * self.open_gates)

    def gated(self, gates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`posterior`, for any values of the gates."""
        factor = gates.repeat_interleave(self.units, dim=0)
        if self.weight_mean.dim() == 2:
            return self.weight_mean * factor, self.weight_std * factor, self.bias_mean
        # A kernel's gate covers its bias too, so that a pruned map is exactly zero.
        bias, factor = self.bias_mean * factor[:, 0], factor[..., None, None]
        return self.weight_mean * factor, self.weight_std * factor, bias

    def kl_divergence(self) -> Tensor:
        """KL(posterior ‖ prior) of sticks, gates and weights in nats, from one draw of the sticks.

        Behind a closed gate the best posterior of a weight is its prior, which costs nothing. So
        each weight's term counts by its gate's probability, and the bound is tighter for it.
        """
        a, b = self.stick_log_a.exp(), self.stick_log_b.exp()
        log_prior = relaxations.draw_log_sticks(a, b).cumsum(dim=0)
        blocks, gates = self.gate_logit.shape
        weights = gaussian_kl(self.weight_mean, self.weight_std, self.prior_std)
        behind_each_gate = weights.view(blocks, -1, gates).sum(dim=1)
        return (
            relaxations.stick_kl(a, b, self.concentration).sum()
            + relaxations.gate_kl(self.gate_logit, log_prior[:, None]).sum()
            + (self.gate_probability * behind_each_gate).sum()
        )

    def winner_kl(self) -> Tensor:
        """KL(winners ‖ uniform) in nats an example, estimated on the last training batch."""
        if self._rivals is None:
            return self.bias_mean.new_zeros(())
        return relaxations.winner_kl(self._rivals).mean()

    def _parameters_of_this_pass(self) -> tuple[Tensor, Tensor, Tensor]:
        if not self.training:
            return self.posterior()
        return self.gated(relaxations.draw_gates(self.gate_logit, self.temperature))

    def _compete(self, outputs: Tensor) -> Tensor:
        if self.units == 1:
            return outputs
        rivals = outputs.unflatten(1, (-1, self.units))
        if not self.training:
            self._rivals = None
            return relaxations.keep_winners(rivals).flatten(1, 2)
        self._rivals = rivals[:_EXAMPLES_FOR_WINNER_KL]
        return relaxations.keep_relaxed_winners(rivals, self.temperature).flatten(1, 2)

    def __getstate__(self) -> dict[str, Any]:
        """The last batch belongs to an autograd graph, which can be neither copied nor saved."""
        return super().__getstate__() | {"_rivals": None}


class StickBreakingLinear(StickBreakingLayer):
    """From (batch, in_features) to (batch, out_features), with a gate for each input and block."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        units: int = 2,
        prior_std: float = 1.0,
        concentration: float = 1.0,
    ) -> None:
        super().__init__((out_features, in_features), in_features, units, prior_std, concentration)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 2:
            raise InputError(f"StickBreakingLinear takes (batch, features), got {tuple(x.shape)}.")
        mean, std, bias = self._parameters_of_this_pass()
        return self._compete(draw_preactivations(x, mean, std, bias, None))

    def extra_repr(self) -> str:
        outputs, inputs = self.weight_mean.shape
        return f"{inputs}, {outputs}, units={self.units}"


class StickBreakingConv2d(StickBreakingLayer):
    """A convolution over (batch, in_channels, height, width), whose maps compete at each pixel.

    Each block of maps has one gate. A batch shares one draw of the weights.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        units: int = 2,
        prior_std: float = 1.0,
        concentration: float = 1.0,
    ) -> None:
        kernel, self.stride, self.padding = (
            (size, size) if isinstance(size, int) else size
            for size in (kernel_size, stride, padding)
        )
        super().__init__((out_channels, in_channels, *kernel), 1, units, prior_std, concentration)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 4:
            raise InputError(
                f"StickBreakingConv2d takes (batch, channels, height, width), got {tuple(x.shape)}."
            )
        mean, std, bias = self._parameters_of_this_pass()
        weight = mean + std * torch.randn_like(mean)
        return self._compete(functional.conv2d(x, weight, bias, self.stride, self.padding))

    def extra_repr(self) -> str:
        outputs, inputs, *kernel = self.weight_mean.shape
        return f"{inputs}, {outputs}, kernel_size={tuple(kernel)}, units={self.units}"


def stick_breaking_layers(module: nn.Module) -> list[StickBreakingLayer]:
    return [layer for layer in module.modules() if isinstance(layer, StickBreakingLayer)]


def anneal(module: nn.Module, progress: float) -> None:
    """Lower the Gumbel-softmax temperature from 1 to 0.5, as `progress` goes from 0 to 1."""
    first, last = TEMPERATURES
    for layer in stick_breaking_layers(module):
        layer.temperature.fill_(first * (last / first) ** min(max(progress, 0), 1))
