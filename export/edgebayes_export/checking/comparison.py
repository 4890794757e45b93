"""The two checks of every export: value by value on shared noise, then in distribution."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from edgebayes.bundle import Modality
from edgebayes.compute import CompiledGraph, store_graph
from edgebayes.errors import ExportError
from edgebayes.head import Sampling
from edgebayes.head.engines import open_engine
from edgebayes_export.checking.source import sample_module
from edgebayes_export.checking.statistics import find_mismatch
from edgebayes_export.importing import Traced

_SHARE_OF_OUTPUT = 1e-3
_FLOOR = 1e-4
_PASSES_PER_SOURCE_PASS = 4


def check_conversion(traced: Traced, examples: Sequence[Tensor]) -> None:
    """Insist that the graph and the module agree when both are given the same noise."""
    graph = CompiledGraph(store_graph(traced.model))
    generator = torch.Generator().manual_seed(1)
    for example in examples:
        noise = [draw.sample(generator) for draw in traced.draws]
        expected = traced.replay(example, noise).numpy()
        actual = graph(*(x.numpy() for x in (example, *noise)))
        error = np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf
        if not error <= _FLOOR + _SHARE_OF_OUTPUT * np.abs(expected).max():
            raise ExportError(
                "The converted graph does not compute what the module does: outputs of up to "
                f"{np.abs(expected).max():.4g} differ by {error:.4g} on the same input and noise."
            )


def check_passes(modality: Modality, traced: Traced, example: Tensor) -> None:
    """Insist that the runtime's passes have the mean and the spread of the module's own."""
    noisy_layers = {draw.layer for draw in traced.draws}
    expected = sample_module(traced.module, traced.adapter(example), noisy_layers)
    if not np.isfinite(expected).all():
        raise ExportError("The module gives NaN or infinity in some passes.")
    features = example.numpy()
    if modality.backbone:
        features = CompiledGraph(modality.backbone)(features)
    engine = open_engine(modality.head, Sampling(_PASSES_PER_SOURCE_PASS * len(expected)))
    (actual,) = engine.logits(features.reshape(1, -1))
    if mismatch := find_mismatch(expected, actual):
        raise ExportError(f"The export does not match the module: {mismatch}.")
