"""A private copy of the caller's module, in the modes in which it is to be sampled."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edgebayes.errors import ExportError
from edgebayes_export.importing.peers import expose_single_passes, is_frozen
from edgebayes_export.importing.probe import Probe, describe_layer
from edgebayes_export.nn.heads import TrainingDropout
from edgebayes_export.nn.stick_breaking import StickBreakingLayer


@contextmanager
def export_settings() -> Iterator[None]:
    """The state of torch that everything here runs in. All of it is put back afterwards."""
    distribution, attention = torch.distributions.Distribution, torch.backends.mha
    with torch.no_grad(), torch.random.fork_rng(devices=[]), ExitStack() as restore:
        restore.callback(distribution.set_default_validate_args, distribution._validate_args)
        restore.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        torch.default_generator.manual_seed(0)
        distribution.set_default_validate_args(False)  # each such assertion would cost a probe
        attention.set_fastpath_enabled(False)  # it skips a transformer's dropout layers
        yield


def prepare(module: nn.Module, example: Tensor, dropout: bool | None = None) -> nn.Module:
    """Copy `module` to float32 on the CPU, with only the layers that sample in training mode.

    A layer that samples in `module` goes on sampling. If none does, all dropout is switched on:
    that is MC dropout. `dropout` switches all dropout on or off instead.
    """
    module = _copy(getattr(module, "_orig_mod", module))  # what torch.compile wraps
    layers = dict(module.named_modules())
    for name, layer in layers.items():
        _refuse_unusable(module, name, layer)
    for parameter in module.parameters():
        parameter.requires_grad = False
    expose_single_passes(module)

    was_training = {name for name, layer in layers.items() if layer.training}
    as_given = _probe_in_training(module, example, was_training)
    sampling = {draw.layer for draw in as_given.draws} | set(as_given.foreign_randomness)
    training = sampling & was_training
    if dropout is False:
        training -= as_given.dropout_layers
    elif dropout or not sampling:
        training |= _probe_in_training(module, example, set(layers)).dropout_layers
    _set_training(module, training)
    return module


def _probe_in_training(module: nn.Module, example: Tensor, names: set[str]) -> Probe:
    """Watch a run with the named layers in training mode, and undo what they learn from it."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        _set_training(module, names)
        return Probe(module, example)
    except ExportError:  # a model may want targets when it trains; its innermost layers do not
        leaves = {name for name in names if not list(module.get_submodule(name).children())}
        _set_training(module, leaves)
        return Probe(module, example)
    finally:
        for buffer, before in buffers:
            buffer.copy_(before)


def _set_training(module: nn.Module, names: set[str]) -> None:
    for name, layer in module.named_modules():
        only_to_learn = isinstance(layer, TrainingDropout | StickBreakingLayer)
        never = only_to_learn or hasattr(layer, "running_mean")
        layer.training = name in names and not never


def _refuse_unusable(module: nn.Module, name: str, layer: nn.Module) -> None:
    if is_frozen(layer):
        raise ExportError(
            f"{describe_layer(module, name)} is frozen, so it would give every pass the same "
            "weights. Unfreeze it before export."
        )
    for key, values in layer.named_parameters(recurse=False):
        if nn.parameter.is_lazy(values):
            raise ExportError(f"{describe_layer(module, name)} has no weights yet. Train it first.")
        if values.isnan().any():
            raise ExportError(f"{describe_layer(module, name)} holds NaN in {key}.")


class _PlainCopies(TorchFunctionMode):
    """Lets `deepcopy` pass the results of earlier forward passes, which blitz's layers keep."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is not Tensor.__deepcopy__:
            return func(*args, **(kwargs or {}))
        tensor = args[0].detach()
        return tensor.to("cpu", torch.float32 if tensor.is_floating_point() else None, copy=True)


def _copy(module: nn.Module) -> nn.Module:
    try:
        with _PlainCopies():
            return copy.deepcopy(module).cpu().float()
    except (TypeError, RuntimeError) as error:
        raise ExportError(f"Export works on a copy of the module, which failed: {error}") from error
