"""One backbone through NNCF, with ranges taken from what the runtime really feeds it."""

import contextlib
import itertools
import logging
import math
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import nncf
import numpy as np
from msgspec.structs import replace
from nncf.quantization.range_estimator import RangeEstimatorParametersSet
from numpy.typing import NDArray

from edgebayes.bundle import ArrayInput, Graph, Modality
from edgebayes.compute import CompiledGraph, last_line, ops, ov, read_graph
from edgebayes.dataset import Example
from edgebayes.errors import ExportError
from edgebayes.features import Extractor
from edgebayes_export.backbones.surgery import store_reproducibly

_INPUTS = 128
_CLIPS = 64
_HEADROOM = 1.25
_TRIAL_INPUTS = 16
_CLOSE_ENOUGH = 0.05  # of how much the features vary between inputs
_TIMING_SECONDS = 0.5
_LEAST_TIMINGS = 5


def is_quantized(graph: Graph) -> bool:
    return _has(graph, "FakeQuantize")


def record_inputs(
    extractor: Extractor,
    backbones: Mapping[str, CompiledGraph],
    examples: Mapping[str, Sequence[Example]],
) -> dict[str, list[NDArray[Any]]]:
    """An even sample of what `extractor` gives each modality's backbone on its `examples`."""
    chosen = {name: _evenly(examples[name], _CLIPS) for name in backbones}
    shares = {name: math.ceil(_INPUTS / len(chosen[name])) for name in backbones}
    inputs: dict[str, list[NDArray[Any]]] = {name: [] for name in backbones}
    for example in dict.fromkeys(itertools.chain(*chosen.values())):
        with contextlib.ExitStack() as stack:
            wanted = (name for name in backbones if example in chosen[name])
            recorded = {name: stack.enter_context(backbones[name].recording()) for name in wanted}
            for _ in extractor.from_file(example.path):
                if all(len(recorded[name]) >= shares[name] for name in recorded):
                    break
        for name in recorded:
            inputs[name] += _evenly(recorded[name], shares[name])
    return inputs


def quantize_modality(modality: Modality, inputs: list[NDArray[Any]]) -> Modality:
    """By the first recipe that keeps the features close, or else by the closest."""
    assert modality.backbone
    trial = _evenly(inputs, _TRIAL_INPUTS)
    wanted = np.stack(list(map(CompiledGraph(modality.backbone), trial)))
    close_enough = _CLOSE_ENOUGH * np.linalg.norm(wanted - wanted.mean(axis=0))
    best, least = None, np.inf
    for recipe in _recipes(modality.backbone):
        graph = _quantize(modality.backbone, inputs, recipe)
        error = float(np.linalg.norm(np.stack(list(map(CompiledGraph(graph), trial))) - wanted))
        if is_quantized(graph) and error < least:
            best, least = graph, error
        if least <= close_enough:
            break
    if best is None:
        raise ExportError("NNCF finds nothing in it to quantize")
    if isinstance(modality.input, ArrayInput) and modality.input.dtype == "float32":
        best = _keep_overshoot(best, max(float(np.abs(it).max()) for it in inputs))
    return replace(modality, backbone=best)


def _keep_overshoot(graph: Graph, peak: float) -> Graph:
    """INT8 clips an input far beyond `peak`, which would then pass for a familiar one. So the
    features grow with the overshoot, as they would in float. Pixels and sound are bounded."""
    model = read_graph(graph)
    (x,) = model.get_parameters()
    largest = ops.reduce_max(ops.absolute(x), np.arange(len(x.shape)))
    overshoot = ops.divide(largest, np.float32(_HEADROOM * peak or 1))
    features = ops.multiply(
        model.get_result().input_value(0), ops.maximum(overshoot, np.float32(1))
    )
    return store_reproducibly(ov.Model(features, [x]))


def _recipes(graph: Graph) -> Iterator[dict[str, Any]]:
    # A transformer's activations have outliers, which this setting moves into the weights.
    attends = _has(graph, "ScaledDotProductAttention") or _has(graph, "MVN")
    usual = {"model_type": nncf.ModelType.TRANSFORMER} if attends else {}
    yield usual
    if _has(graph, "GroupConvolution"):
        # Depthwise convolutions and what surrounds them lose the most and gain the least.
        fragile = ["GroupConvolution", "Add", "Multiply", "ReduceMean", "Sigmoid", "Swish"]
        yield usual | {"ignored_scope": nncf.Scope(types=fragile, validate=False)}
    else:
        # The usual range is the mean of each input's extremes, which cuts much off a small tensor.
        whole = {"activations_range_estimator_params": RangeEstimatorParametersSet.MINMAX}
        yield usual | {"advanced_parameters": nncf.AdvancedQuantizationParameters(**whole)}


def _quantize(graph: Graph, inputs: list[NDArray[Any]], recipe: dict[str, Any]) -> Graph:
    for talker in ("nncf", "torch.utils.cpp_extension"):  # NNCF has the second look for CUDA
        logging.getLogger(talker).setLevel(logging.ERROR)
    # NNCF draws its progress bars on standard output.
    with contextlib.redirect_stdout(None), warnings.catch_warnings(action="ignore"):
        try:
            quantized = nncf.quantize(
                read_graph(graph),
                nncf.Dataset(inputs),
                subset_size=len(inputs),
                preset=nncf.QuantizationPreset.MIXED,
                **recipe,
            )
        except Exception as error:  # NNCF's errors have no common base
            raise ExportError(f"NNCF cannot quantize it: {last_line(error)}") from error
    return store_reproducibly(quantized)


def _has(graph: Graph, operation: str) -> bool:
    return f'type="{operation}"'.encode() in graph.xml


def time_backbones(modalities: Sequence[Modality], example: NDArray[Any]) -> list[float]:
    """The least seconds that a call of each takes. They take turns, in case the machine is busy."""
    graphs = [CompiledGraph(it.backbone) for it in modalities if it.backbone]
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + _TIMING_SECONDS
    while len(rounds) < _LEAST_TIMINGS or time.perf_counter() < deadline:
        rounds.append([])
        for graph in graphs:
            start = time.perf_counter()
            graph(example)
            rounds[-1].append(time.perf_counter() - start)
    return np.min(rounds, axis=0).tolist()


def _evenly(items: Sequence[Any], count: int) -> list[Any]:
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]
