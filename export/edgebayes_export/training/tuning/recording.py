"""Runs a trunk once over what the runtime would give the backbone, and keeps the result on disk."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgebayes.bundle import Floats, Graph, Input, VideoInput, Windowing
from edgebayes.compute import CompiledGraph, ops, ov, read_graph, store_graph
from edgebayes.dataset import Example
from edgebayes.features import Extractor
from edgebayes.features.motion import block_sizes
from edgebayes.fusion.evidence import Indices
from edgebayes_export.training.tuning.splitting import Split

_INPUTS_AT_ONCE = 8


@dataclass(frozen=True)
class Recipe:
    """How the runtime makes a window's features from the embeddings of some `inputs` (n,).

    Each row of `pooling` (blocks, n) weighs them for one block, and the `rest` is appended.
    """

    inputs: Indices
    pooling: Floats
    rest: Floats

    def features(self, embeddings: Tensor) -> Tensor:
        pooled = embeddings.new_tensor(self.pooling) @ embeddings
        return torch.cat([pooled.flatten(), embeddings.new_tensor(self.rest)])


class Recording:
    """The activations of `split`'s trunk, in `file`. Memory holds only those in use."""

    example: Tensor
    """One input of the backbone, on the CPU."""

    def __init__(
        self, split: Split, spec: Input, backbone: Graph, windowing: Windowing, file: IO[bytes]
    ) -> None:
        self._split, self._file = split, file
        self._is_video = isinstance(spec, VideoInput)
        frames = spec.fps * windowing.length if isinstance(spec, VideoInput) else 0
        self._cycle = 2 * math.ceil(frames) + 1  # longer than any input stays in use
        numbering = _numbering_graph(backbone, self._cycle)
        self._numbering = CompiledGraph(numbering)
        self._extractor = Extractor({"sensor": (spec, numbering)}, windowing)
        self._offsets: list[int] = []

    def add(self, clip: Example) -> list[Recipe]:
        """Record a clip, and describe each of its windows that holds evidence."""
        recipes = []
        with self._numbering.recording() as inputs:
            for window in self._extractor.from_file(clip.path):
                self._store(inputs)
                inputs.clear()
                if (features := window.observations["sensor"].features) is not None:
                    recipes.append(self._recipe(features))
        return recipes

    def features(self, recipes: Sequence[Recipe]) -> Tensor:
        """What the runtime would give the head (len(recipes), F), with the tail as it is now."""
        stored = (tuple(self._load(index)) for recipe in recipes for index in recipe.inputs)
        activations = (np.stack(parts) for parts in zip(*stored, strict=True))
        embeddings = self._split.tail(*map(self._on_device, activations))
        shares = embeddings.split([len(recipe.inputs) for recipe in recipes])
        return torch.stack([it.features(own) for it, own in zip(recipes, shares, strict=True)])

    @torch.no_grad()
    def _store(self, inputs: list[NDArray[Any]]) -> None:
        for start in range(0, len(inputs), _INPUTS_AT_ONCE):
            self.example = torch.from_numpy(inputs[start])
            batch = self._on_device(np.concatenate(inputs[start : start + _INPUTS_AT_ONCE]))
            activations = [part.cpu().numpy() for part in self._split.trunk(batch)]
            self._parts = len(activations)
            for parts in zip(*activations, strict=True):
                self._offsets.append(self._file.seek(0, 2))
                for part in parts:
                    np.save(self._file, np.ascontiguousarray(part))

    def _load(self, index: int) -> Iterator[Floats]:
        self._file.seek(self._offsets[index])
        return (np.load(self._file) for _ in range(self._parts))

    def _on_device(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(next(self._split.parameters()).device)

    def _recipe(self, features: Floats) -> Recipe:
        pooled = sum(block_sizes(len(features))[:2]) if self._is_video else len(features)
        pooling = features[:pooled].reshape(-1, self._cycle)
        used, latest = np.flatnonzero(pooling[0]), len(self._offsets) - 1
        return Recipe(latest - (latest - used) % self._cycle, pooling[:, used], features[pooled:])


def _numbering_graph(backbone: Graph, cycle: int) -> Graph:
    """Stands in for `backbone`, and answers its nth call with the unit vector n % `cycle`.

    The runtime pools embeddings linearly, so a window's features then show which inputs it was
    made from and with what weights, whichever frames were dark, repeated or shared.
    """
    port = read_graph(backbone).input()
    first = np.eye(1, cycle, dtype=np.float32)
    unit = ops.read_value(ops.constant(first), "unit", ov.Type.f32, ov.Shape(first.shape))
    advance = ops.assign(ops.gather(unit, np.roll(np.arange(cycle), 1), np.int64(1)), "unit")
    unread = ops.parameter(port.shape, port.element_type)
    return store_graph(ov.Model([ops.result(unit)], [advance], [unread]))
