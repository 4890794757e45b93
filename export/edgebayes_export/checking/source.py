"""Monte Carlo passes of the source module, by its own code and its own noise."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from edgebayes.bundle import Floats
from edgebayes_export.importing.peers import replaced_method
from edgebayes_export.nn.outputs import logits_of

FEWEST_PASSES = 200
MOST_PASSES = 1000
_SECONDS = 1.0  # spent on passes beyond the fewest


def sample_module(module: nn.Module, x: Tensor, noisy_layers: Collection[str]) -> Floats:
    """Logits (passes, classes) for `x`, one call each. A backbone is not run for every pass."""
    passes: list[Tensor] = []
    deadline = time.monotonic() + _SECONDS
    with ExitStack() as stack:
        for layer in set(_quiet_parts(module, "", noisy_layers)):
            stack.enter_context(replaced_method(layer, "forward", _Remembering(layer.forward)))
        while len(passes) < (MOST_PASSES if time.monotonic() < deadline else FEWEST_PASSES):
            passes.append(logits_of(module(x.clone())))
    return torch.cat(passes).float().numpy()


def _quiet_parts(layer: nn.Module, name: str, noisy: Collection[str]) -> Iterator[nn.Module]:
    prefix = f"{name}." if name else ""
    if not any(other == name or other.startswith(prefix) for other in noisy):
        yield layer
    else:
        for child_name, child in layer.named_children():
            yield from _quiet_parts(child, prefix + child_name, noisy)


class _Remembering:
    """A forward that stops computing once one input has given the same output twice running."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = forward
        self._input = self._output = torch.empty(0)
        self._settled = self._varies = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._varies or kwargs or len(args) != 1 or not isinstance(x := args[0], Tensor):
            return self._forward(*args, **kwargs)
        if self._settled and torch.equal(x, self._input):
            return self._output.clone()
        given = x.clone()
        output = self._forward(x)
        if self._input.numel():
            self._settled = _same(given, self._input) and _same(output, self._output)
            self._varies = not self._settled
        if not isinstance(output, Tensor) or not torch.equal(x, given):  # it works in place
            self._varies = True
        else:
            self._input, self._output = given, output.clone()
        return output


def _same(value: Any, other: Tensor) -> bool:
    return isinstance(value, Tensor) and torch.equal(value, other)
