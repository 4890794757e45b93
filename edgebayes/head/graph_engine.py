"""The head on any OpenVINO device: the extension draws the noise, and a graph runs the passes."""

import math
import secrets
from collections.abc import Iterable, Iterator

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
_LOGITS_AT_ONCE = 2**22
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


def graph_for(head: GraphHead, samples: int, early_stop: bool = False) -> Graph:
    """The graph that the engine compiles to draw `samples` passes."""
    passes = _passes_per_call(head, Sampling(samples, early_stop=early_stop))
    return store_graph(batch_passes(head, passes))


def _passes_per_call(head: GraphHead, sampling: Sampling) -> int:
    """The size of the fewest equal calls that cover the samples, with no look inside a call.

    Without noise one pass is all.
    """
    if not head.noise:
        return 1
    samples, most = sampling.samples, min(head.max_passes, _NOISE_AT_ONCE // head.noise_per_pass)
    if not sampling.looks:
        return math.ceil(samples / math.ceil(samples / most))
    size = sampling.looks[0]
    while size > most or -samples % size > samples / 10:  # the last call's spare passes are wasted
        size //= 2
    return size


class GraphEngine:
    """Runs the Monte Carlo passes of any head on `device`. Any number of threads may call it."""

    def __init__(self, head: Head, sampling: Sampling, device: str = "CPU") -> None:
        self.head = head
        self.sampling = sampling
        self._head = as_graph_head(head, sampling.method)
        graph = graph_for(self._head, sampling.samples, sampling.early_stop)
        self._compiled = CompiledGraph(graph, device, sampling.threads)
        self._passes = _passes_per_call(self._head, sampling)
        self._block = self._passes * (
            _NOISE_AT_ONCE // max(1, self._passes * self._head.noise_per_pass)
        )
        # One seed gives every input the same noise, so it is drawn once if it fits in memory.
        self._noise = None
        if sampling.seed is not None and sampling.samples <= self._block:
            self._noise = list(self._draw(sampling.seed, 0, sampling.samples))

    def logits(self, features: Floats, passes: range | None = None) -> Floats:
        """Logits (N, passes, classes) for features (N, F). `Sampling.span` explains `passes`."""
        start, stop = self.sampling.span(passes)
        if features.shape[1:] != (self.head.features,):
            wanted = f"(N, {self.head.features})"
            raise InputError(f"Expected features of shape {wanted}, got {features.shape}.")
        if not np.isfinite(features).all():
            raise InputError("The features hold NaN or infinity.")
        rows = np.ascontiguousarray(features, np.float32)[:, None]
        logits = np.empty((len(rows), stop - start, self.head.classes), np.float32)
        step = self._passes if self._head.noise else stop - start
        for at, noise in zip(range(0, stop - start, step), self._calls(start, stop), strict=False):
            for row, result in zip(rows, logits[:, at : at + step], strict=True):
                result[:] = self._compiled(row, *noise)[0, : len(result)]
        if not np.isfinite(logits).all():
            raise InputError("The features are so large that the head overflows.")
        logits /= self.sampling.temperature
        return logits

    def summarise(self, features: Floats, passes: range | None = None) -> Summary:
        """The summary of the passes for features (N, F)."""
        rows = max(1, _LOGITS_AT_ONCE // (self.sampling.samples * self.head.classes))
        if len(features) <= rows:
            return summarise(softmax(self.logits(features, passes)))
        parts = np.split(features, range(rows, len(features), rows))
        summaries = (self.summarise(part, passes) for part in parts)
        return Summary(*map(np.concatenate, zip(*summaries, strict=True)))

    def summarise_one(self, row: Floats) -> tuple[Floats, int, float, float, float]:
        """Probabilities, best index, confidence, entropy and mutual information of a row (F,)."""
        (mean,), (entropy,), (information,) = self.summarise(row[None])
        best = int(mean.argmax())
        return mean, best, float(mean[best]), float(entropy), float(information)

    def _calls(self, start: int, stop: int) -> Iterable[list[Floats]]:
        """The noise of each call, from pass `start` until at least `stop`."""
        if not self._head.noise:
            return [[]]
        if self._noise:
            return self._noise[start // self._passes :]
        if self.sampling.seed is None:
            return self._draw(secrets.randbits(64), 0, stop - start)
        return self._draw(self.sampling.seed, start, self.sampling.samples)

    def _draw(self, seed: int, start: int, samples: int) -> Iterator[list[Floats]]:
        """The noise of each call from pass `start`, drawn a block at a time to bound the memory."""
        step = self._passes
        for first in range(start - start % self._block, samples, self._block):
            count = min(self._block, samples - first)
            key = (int(seed) + first * _SEED_STRIDE) % 2**64, self.sampling.stream
            drawn = [draw_noise(noise, *key, count) for noise in self._head.noise]
            for at in range(max(start - first, 0), count, step):
                parts = [values[:, at : at + step] for values in drawn]
                if at + step > count:  # shapes are static, so the last call is filled up
                    parts = [np.resize(part, (1, step, part.shape[2])) for part in parts]
                yield parts


def _float_shapes(ports: list[ov.Output]) -> list[tuple[int, ...] | None]:
    return [
        tuple(port.shape)
        if port.partial_shape.is_static and port.element_type == ov.Type.f32
        else None
        for port in ports
    ]
