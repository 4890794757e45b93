"""What the exporter has to know about particular layers.

Most need nothing, because their calls to torch's random functions say it all. Layers are known by
their class's name, so that no peer library is imported.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgebayes_export.nn.layers import VariationalLinear
from edgebayes_export.nn.stick_breaking import StickBreakingLayer, StickBreakingLinear

Forward = Callable[..., Any]


def is_frozen(layer: nn.Module) -> bool:
    """Whether blitz's or torchbnn's `freeze` has switched this layer's sampling off."""
    if _is(layer, "blitz", "BayesianModule"):
        return getattr(layer, "freeze", False) is True
    return _is(layer, "torchbnn") and getattr(layer, "weight_eps", None) is not None


def expose_single_passes(module: nn.Module) -> None:
    """Make vbll's classifiers return one sample of their logits, not an average of twenty."""
    layer: Any
    for layer in module.modules():
        if _is(layer, "vbll", "DiscClassification"):  # built once, outside the trace
            vars(layer)["W"] = functools.cache(layer.W)
        if _is(layer, "vbll", "DiscClassification", "tDiscClassification", "HetClassification"):
            layer.forward = functools.partial(_sample_vbll, layer)
        elif _is(layer, "vbll", "GenClassification"):
            layer.forward = lambda x, own=layer.logit_predictive: _vbll_result(own(x))


@contextmanager
def drawing_weights(module: nn.Module) -> Iterator[None]:
    """Let Gaussian dense layers draw their weights outright, which lowering recognises.

    For a single input vector, that has the same distribution as any other estimator.
    """
    with ExitStack() as stack:
        for layer in module.modules():
            if plain := _plain_forward(layer):
                forward = functools.partial(_plain_if_one_vector, plain, layer, layer.forward)
                stack.enter_context(replaced_method(layer, "forward", forward))
            if isinstance(layer, StickBreakingLayer):  # gated once, outside the trace
                fixed = functools.partial(tuple, layer.posterior())
                stack.enter_context(replaced_method(layer, "posterior", fixed))
        yield


@contextmanager
def replaced_method(layer: nn.Module, name: str, method: Forward) -> Iterator[None]:
    own = vars(layer).get(name)
    vars(layer)[name] = method
    try:
        yield
    finally:
        vars(layer).pop(name)
        if own:
            vars(layer)[name] = own


def _plain_forward(layer: nn.Module) -> Forward | None:
    forward = inspect.getattr_static(type(layer), "forward")  # a subclass may have its own
    if forward is VariationalLinear.forward:
        return _plain_variational
    if forward is StickBreakingLinear.forward:
        return _plain_stick_breaking
    origin = _package(forward), getattr(forward, "__qualname__", "")
    if origin == ("bayesian_torch", "LinearFlipout.forward"):
        return _plain_flipout
    if origin == ("vbll", "DiscClassification.forward") and not hasattr(layer, "W_offdiag"):
        return _plain_vbll
    return None


def _plain_if_one_vector(
    plain: Forward, layer: nn.Module, own: Forward, x: Tensor, *args: Any, **kwargs: Any
) -> Any:
    if x.numel() == x.shape[-1]:
        return plain(layer, x, *args, **kwargs)
    return own(x, *args, **kwargs)


def _plain_variational(layer: VariationalLinear, x: Tensor) -> Tensor:
    weight = _draw(layer.weight_mean, layer.weight_std)
    bias_std = layer.bias_std
    bias = None if bias_std is None else _draw(layer.bias_mean, bias_std)
    return functional.linear(x, weight, bias)


def _plain_stick_breaking(layer: StickBreakingLinear, x: Tensor) -> Tensor:
    mean, std, bias = layer.posterior()
    return layer._compete(functional.linear(x, _draw(mean, std), bias))


def _plain_flipout(layer: Any, x: Tensor, return_kl: bool = True) -> Any:
    weight = _draw(layer.mu_weight, functional.softplus(layer.rho_weight))
    has_bias = layer.mu_bias is not None
    bias = _draw(layer.mu_bias, functional.softplus(layer.rho_bias)) if has_bias else None
    output = functional.linear(x, weight, bias)
    return (output, torch.zeros(())) if return_kl and not layer.dnn_to_bnn_flag else output


def _plain_vbll(layer: Any, x: Tensor) -> SimpleNamespace:
    weight = _draw(layer.W_mean, layer.W_logdiag.exp())
    bias = _draw(layer.noise_mean, layer.noise_logdiag.exp())
    return _vbll_result(functional.linear(x, weight, bias))


def _sample_vbll(layer: Any, x: Tensor, consistent_variance: bool = False) -> SimpleNamespace:
    options = [consistent_variance] if _is(layer, "vbll", "HetClassification") else []
    return _vbll_result(layer.logit_predictive(x, *options).rsample())


def _vbll_result(logits: Tensor) -> SimpleNamespace:
    return SimpleNamespace(predictive=SimpleNamespace(logits=logits, probs=logits.softmax(-1)))


def _draw(mean: Any, std: Tensor) -> Tensor:
    return mean + std * torch.randn_like(std)


def _is(layer: nn.Module, package: str, *names: str) -> bool:
    return any(
        _package(base) == package and (not names or base.__name__ in names)
        for base in type(layer).__mro__
    )


def _package(definition: object) -> str:
    return str(getattr(definition, "__module__", "")).partition(".")[0]
