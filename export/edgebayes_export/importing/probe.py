"""One watched run of a module: what it draws, and what a recorded graph would get wrong."""

import pickle
import random
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from edgebayes.errors import ExportError
from edgebayes_export.importing.draws import DROPOUTS, Draw, Kind, SuppliedNoise

_ANY_DROPOUT = {*DROPOUTS, functional.alpha_dropout, functional.feature_alpha_dropout}
_LEAVE_TORCH = {
    *(Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__, Tensor.__array__),
    *(Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.equal, Tensor.allclose),
    *(torch.equal, torch.allclose),
}


class Probe(SuppliedNoise):
    """Runs `module` on `example`, on noise that is the same for every probe.

    `inverted` is the index of a read, as counted in `reads`, whose truth is to be turned round.
    """

    def __init__(self, module: nn.Module, example: Tensor, inverted: int | None = None) -> None:
        super().__init__()
        self.draws: list[Draw] = []
        self.noise: list[Tensor] = []
        self.dropout_layers: set[str] = set()  # whether their dropout was on or not
        self.foreign_randomness: list[str] = []  # layers that advanced a global generator
        self.reads: list[str] = []  # layers that took a varying value out into Python
        self.checksums: list[tuple[str, list[float]]] = []  # of each layer's outputs
        self._module, self._inverted = module, inverted
        self._generator = torch.Generator().manual_seed(0)
        self._layers = [""]
        self._random_state = _random_state()
        self._varying: dict[int, Tensor] = {}  # by storage; holding on keeps addresses unique
        self.output = self._run(self._mark(example.clone()))

    def describe(self, name: str) -> str:
        return describe_layer(self._module, name)

    def supply(self, kind: Kind, shape: Iterable[int], rate: float = 0.0) -> Tensor:
        self.draws.append(Draw(self._layers[-1], kind, tuple(shape), float(rate)))
        self.noise.append(self.draws[-1].sample(self._generator))
        return self.noise[-1].clone()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        drawn = len(self.draws)
        result = super().__torch_function__(func, types, args, kwargs)
        if func in _ANY_DROPOUT and (kwargs or {}).get("p") != 0:
            self.dropout_layers.add(self._layers[-1])
        varies = len(self.draws) > drawn or (
            not _takes_only_a_shape(func)
            and any(_address(self._current(x)) in self._varying for x in _tensors((args, kwargs)))
        )
        if varies and func in _LEAVE_TORCH:
            self.reads.append(self._layers[-1])
            if len(self.reads) - 1 == self._inverted and isinstance(result, bool):
                return not result
        elif varies:
            for tensor in _tensors(args[0] if func is Tensor.__setitem__ else result):
                self._mark(tensor)
        return result

    def _run(self, example: Tensor) -> Any:
        with ExitStack() as hooks:
            for name, layer in self._module.named_modules():
                if not isinstance(layer, torch.jit.ScriptModule):  # those take no hooks
                    enter = layer.register_forward_pre_hook(lambda *_, n=name: self._enter(n))
                    hooks.enter_context(enter)
                    hooks.enter_context(layer.register_forward_hook(self._leave))
            try:
                with self:
                    output = self._module(example)
            except ExportError:
                raise
            except Exception as error:  # the caller's own code may raise anything
                raise ExportError(
                    f"{self.describe(self._layers[-1])} fails on an input of shape "
                    f"{tuple(example.shape)}: {type(error).__name__}: {error}"
                ) from error
            finally:
                self._varying.clear()
        self._watch_generators()
        return output

    def _enter(self, name: str) -> None:
        self._watch_generators()
        self._layers.append(name)

    def _leave(self, layer: nn.Module, inputs: Any, output: Any) -> None:
        self._watch_generators()
        with torch._C.DisableTorchFunction():
            sums = [x.double().nan_to_num().abs().sum().item() for x in _tensors(output)]
        self.checksums.append((self._layers.pop(), sums))

    def _watch_generators(self) -> None:
        before, self._random_state = self._random_state, _random_state()
        if before != self._random_state:
            self.foreign_randomness.append(self._layers[-1])

    def _mark(self, tensor: Tensor) -> Tensor:
        if tensor.numel():
            self._varying[_address(tensor)] = tensor
        return tensor


def describe_layer(module: nn.Module, name: str) -> str:
    kind = type(module.get_submodule(name)).__name__
    return f"Layer {name!r} ({kind})" if name else f"The module's forward ({kind})"


def _random_state() -> bytes:
    with torch._C.DisableTorchFunction():
        states = torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()
    return pickle.dumps(states)


def _takes_only_a_shape(func: Any) -> bool:
    name = getattr(func, "__name__", "")
    return name.endswith("_like") or name in ("new_zeros", "new_ones", "new_empty", "new_full")


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)
