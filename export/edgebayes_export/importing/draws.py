"""Torch's random functions, rewritten in terms of noise that is handed to them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from edgebayes_export.nn.ensemble import choose_member

Kind = Literal["normal", "uniform", "mask", "choice"]

# How many axes, from the last, share one draw of each kind of dropout.
DROPOUTS: dict[Callable[..., Any], int] = {
    functional.dropout: 0,
    torch.dropout: 0,
    functional.dropout1d: 1,
    functional.dropout2d: 2,
    functional.dropout3d: 3,
}


@dataclass(frozen=True)
class Draw:
    """One call for random values, by the layer named `layer`. The kinds are those of `Noise`."""

    layer: str
    kind: Kind
    shape: tuple[int, ...]
    rate: float = 0.0

    def sample(self, generator: torch.Generator) -> Tensor:
        if self.kind == "normal":
            return torch.randn(self.shape, generator=generator)
        uniform = torch.rand(self.shape, generator=generator)
        if self.kind == "mask":
            return (uniform >= self.rate) / (1 - self.rate)
        if self.kind == "choice":
            return (uniform == uniform.amax(-1, keepdim=True)).float()
        return uniform


class SuppliedNoise(TorchFunctionMode):
    """While active, torch's common random functions get their noise from `supply`."""

    def __init__(self) -> None:
        super().__init__()
        # A tracer loses sight of `buffer.data.normal_()` and would freeze the buffer. So nothing
        # is written in place: later uses of the tensor get the new value instead.
        self._overwritten: dict[int, tuple[Tensor, Tensor]] = {}

    def supply(self, kind: Kind, shape: Iterable[int], rate: float = 0.0) -> Tensor:
        raise NotImplementedError

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0]
        target = args[0] if args else None
        args, kwargs = tree_map_only(Tensor, self._current, (args, kwargs or {}))
        if func in DROPOUTS:
            return self._dropout(func, *args, **kwargs)
        options = {name: value for name, value in kwargs.items() if name != "generator"}
        if func in _IN_PLACE and isinstance(target, Tensor) and target._base is None:
            drawn = _IN_PLACE[func](self, *args, **options)
            self._overwritten[id(target)] = target, drawn
            return drawn
        if func in _FUNCTIONS and "out" not in options:
            return _FUNCTIONS[func](self, *args, **options)
        if func is torch.vdot:  # spectral normalisation calls it, and OpenVINO knows only `dot`
            func = torch.dot
        return func(*args, **kwargs)

    def _current(self, tensor: Tensor) -> Tensor:
        return self._overwritten.get(id(tensor), (None, tensor))[1]

    def _dropout(
        self,
        func: Any,
        input: Tensor,
        p: float = 0.5,
        training: bool = True,
        inplace: bool = False,
        train: bool = True,  # what `torch.dropout` calls `training`
    ) -> Tensor:
        if not (training and train) or p in (0, 1):
            return input * 0 if training and train and p else input
        channels = input.dim() - DROPOUTS[func]
        if func is functional.dropout2d:  # it alone reads three axes as a batch of sequences
            channels = 2
        shape = (*input.shape[:channels], *[1] * (input.dim() - channels))
        mask = self.supply("mask", shape, p)
        if inplace:
            self._overwritten[id(input)] = input, input * mask
            return self._current(input)
        return input * mask

    def _normal(self, mean: Any = 0.0, std: Any = 1.0, size: Any = None, **_: Any) -> Tensor:
        shapes = (value.shape for value in (mean, std) if isinstance(value, Tensor))
        return mean + std * self.supply("normal", size or torch.broadcast_shapes(*shapes))

    def _bernoulli(self, input: Tensor, p: Any = None) -> Tensor:
        return (self.supply("uniform", input.shape) < (input if p is None else p)).to(input.dtype)

    def _uniform(self, input: Tensor, low: float = 0.0, to: float = 1.0, **named: float) -> Tensor:
        low = named.get("from", low)
        return low + (to - low) * self.supply("uniform", input.shape)


def _size(*args: Any, **options: Any) -> torch.Size:
    return torch.empty(*args, **options).shape


_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    torch.randn: lambda mode, *args, **options: mode.supply("normal", _size(*args, **options)),
    torch.rand: lambda mode, *args, **options: mode.supply("uniform", _size(*args, **options)),
    torch.randn_like: lambda mode, input, **_: mode.supply("normal", input.shape),
    torch.rand_like: lambda mode, input, **_: mode.supply("uniform", input.shape),
    torch.normal: SuppliedNoise._normal,
    torch.bernoulli: SuppliedNoise._bernoulli,
    Tensor.bernoulli: SuppliedNoise._bernoulli,
    choose_member: lambda mode, x, members: mode.supply("choice", (x.shape[0], members)),
}
_IN_PLACE: dict[Any, Callable[..., Tensor]] = {
    Tensor.normal_: lambda mode, input, mean=0.0, std=1.0: mode._normal(mean, std, input.shape),
    Tensor.uniform_: SuppliedNoise._uniform,
    Tensor.bernoulli_: lambda mode, input, p=0.5: mode._bernoulli(input, p),
}


class ReplayedNoise(SuppliedNoise):
    """Hands out the given tensors in order."""

    def __init__(self, noise: Iterable[Tensor]) -> None:
        super().__init__()
        self._noise = iter(noise)

    def supply(self, kind: Kind, shape: Iterable[int], rate: float = 0.0) -> Tensor:
        return next(self._noise).clone()  # the module may go on to change it in place
