"""The head on any OpenVINO device: the extension draws the noise, and a graph runs the passes."""

import math
import secrets
from collections.abc import Iterator

import numpy as np

from edgebayes.bundle import Floats, Graph, Head
from edgebayes.bundle.graph_head import MAX_NOISE_PER_PASS, GraphHead
from edgebayes.bundle.record import require
from edgebayes.compute import CompiledGraph, ov, read_graph, store_graph
from edgebayes.errors import BundleError, InputError
from edgebayes.head.graph_layers import as_graph_head
from edgebayes.head.graph_noise import draw_noise
from edgebayes.head.sampling import Sampling
from edgebayes.head.uncertainty import Summary, softmax, summarise

_NOISE_AT_ONCE = MAX_NOISE_PER_PASS  # values held in memory: 256 MiB
_SEED_STRIDE = 0x9E3779B97F4A7C15  # odd, so no two blocks of a run share a seed


def batch_passes(head: GraphHead, passes: int) -> ov.Model:
    """The head's graph, with static shapes for `passes` passes at once."""
    model = read_graph(head.graph)
    stored = [(1, head.features)] + [(1, 1, noise.width) for noise in head.noise]
    require(
        _float_shapes(model.inputs) == stored
        and _float_shapes(model.outputs) == [(1, 1, head.classes)],
        "A head's graph does not have the inputs and outputs that its manifest states.",
    )
    if passes > 1:
        widths = enumerate((noise.width for noise in head.noise), start=1)
        try:
            model.reshape({index: [1, passes, width] for index, width in widths})
        except RuntimeError as error:
            raise BundleError(f"A head's graph cannot run {passes} passes at once.") from error
        require(
            _float_shapes(model.outputs) == [(1, passes, head.classes)],
            f"A head's graph does not give logits for each of {passes} passes.",
        )
    return model


def graph_for(head: GraphHead, samples: int) -> Graph:
    """The graph that the engine compiles to draw `samples` passes."""
    return store_graph(batch_passes(head, _passes_per_call(head, samples)))


def _passes_per_call(head: GraphHead, samples: int) -> int:
    """The size of the fewest equal calls that cover `samples`. Without noise one pass is all."""
    if not head.noise:
        return 1
    most = min(head.max_passes, _NOISE_AT_ONCE // head.noise_per_pass)
    return math.ceil(samples / math.ceil(samples / most))


class GraphEngine:
    """Runs the Monte Carlo passes of any head on `device`. Any number of threads may call it."""

    def __init__(self, head: Head, sampling: Sampling, device: str = "CPU") -> None:
        self.head = head
        self.sampling = sampling
        self._head = as_graph_head(head, sampling.method)
        graph = graph_for(self._head, sampling.samples)
        self._compiled = CompiledGraph(graph, device, sampling.threads)
        self._passes = _passes_per_call(self._head, sampling.samples)
        self._block = self._passes * (
            _NOISE_AT_ONCE // max(1, self._passes * self._head.noise_per_pass)
        )
        # One seed gives every input the same noise, so it is drawn once if it fits in memory.
        self._noise = None
        if sampling.seed is not None and sampling.samples <= self._block:
            self._noise = list(self._draw(sampling.seed))

    def logits(self, features: Floats) -> Floats:
        """Logits (N, samples, classes) for features (N, F)."""
        if features.shape[1:] != (self.head.features,):
            wanted = f"(N, {self.head.features})"
            raise InputError(f"Expected features of shape {wanted}, got {features.shape}.")
        if not np.isfinite(features).all():
            raise InputError("The features hold NaN or infinity.")
        rows = np.ascontiguousarray(features, np.float32)[:, None]
        logits = np.empty((len(rows), self.sampling.samples, self.head.classes), np.float32)
        for passes, noise in self._noise or self._draw(self.sampling.seed):
            for row, result in zip(rows, logits[:, passes], strict=True):
                result[:] = self._compiled(row, *noise)[0, : len(result)]
        if not np.isfinite(logits).all():
            raise InputError("The features are so large that the head overflows.")
        logits /= self.sampling.temperature
        return logits

    def summarise(self, features: Floats) -> Summary:
        """The summary of the passes for features (N, F)."""
        return summarise(softmax(self.logits(features)))

    def summarise_one(self, row: Floats) -> tuple[Floats, int, float, float, float]:
        """Probabilities, best index, confidence, entropy and mutual information of a row (F,)."""
        (mean,), (entropy,), (information,) = self.summarise(row[None])
        best = int(mean.argmax())
        return mean, best, float(mean[best]), float(entropy), float(information)

    def _draw(self, seed: int | None) -> Iterator[tuple[slice, list[Floats]]]:
        """The passes of each call and its noise, drawn a block at a time to bound the memory."""
        if not self._head.noise:
            yield slice(None), []
            return
        seed = secrets.randbits(64) if seed is None else int(seed)
        samples, step = self.sampling.samples, self._passes
        for first in range(0, samples, self._block):
            count = min(self._block, samples - first)
            key = (seed + first * _SEED_STRIDE) % 2**64, self.sampling.stream
            drawn = [draw_noise(noise, *key, count) for noise in self._head.noise]
            for start in range(0, count, step):
                parts = [values[:, start : start + step] for values in drawn]
                if start + step > count:  # shapes are static, so the last call is filled up
                    parts = [np.resize(part, (1, step, part.shape[2])) for part in parts]
                yield slice(first + start, first + start + step), parts


def _float_shapes(ports: list[ov.Output]) -> list[tuple[int, ...] | None]:
    return [
        tuple(port.shape)
        if port.partial_shape.is_static and port.element_type == ov.Type.f32
        else None
        for port in ports
    ]
