"""The head on any OpenVINO device: the extension draws the noise, and a graph runs the passes."""

import math
import secrets
from collections.abc import Iterable, Iterator

import numpy as np

from edgebayes.bundle import Floats, Head
from edgebayes.bundle.graph_head import MAX_NOISE_PER_PASS, GraphHead
from edgebayes.bundle.record import require
from edgebayes.compute import CompiledGraph, ov, read_graph, store_graph
from edgebayes.errors import BundleError, InputError
from edgebayes.head.graph_layers import as_graph_head
from edgebayes.head.graph_noise import draw_noise
from edgebayes.head.sampling import Sampling
from edgebayes.head.uncertainty import Summary, softmax, summarise

_NOISE_AT_ONCE = MAX_NOISE_PER_PASS  # values held in memory: 256 MiB
_BLOCK_STRIDE = 0x9E3779B97F4A7C15  # odd, so no two blocks of a run share a seed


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


def passes_per_call(head: GraphHead, samples: int) -> int:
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
        self._head = as_graph_head(head)
        self._passes = passes_per_call(self._head, sampling.samples)
        graph = store_graph(batch_passes(self._head, self._passes))
        self._compiled = CompiledGraph(graph, device, sampling.threads)
        self._calls = math.ceil(sampling.samples / self._passes) if self._head.noise else 1
        self._calls_per_block = _NOISE_AT_ONCE // max(1, self._passes * self._head.noise_per_pass)
        # One seed gives every input the same noise, so it is drawn once if it fits in memory.
        self._noise = None
        if sampling.seed is not None and self._calls <= self._calls_per_block:
            self._noise = list(self._draw(sampling.seed))

    def logits(self, features: Floats) -> Floats:
        """Logits (N, samples, classes) for features (N, F)."""
        if features.shape[1:] != (self.head.features,):
            wanted = f"(N, {self.head.features})"
            raise InputError(f"Expected features of shape {wanted}, got {features.shape}.")
        if not np.isfinite(features).all():
            raise InputError("The features hold NaN or infinity.")
        rows = np.ascontiguousarray(features, np.float32)[:, None]
        sampling = self.sampling
        logits = np.empty((len(rows), sampling.samples, self.head.classes), np.float32)
        if sampling.seed is None:
            for index in range(len(rows)):
                one = slice(index, index + 1)
                self._run(rows[one], self._draw(secrets.randbits(64)), logits[one])
        else:
            self._run(rows, self._noise or self._draw(sampling.seed), logits)
        if not np.isfinite(logits).all():
            raise InputError("The features are so large that the head overflows.")
        logits /= sampling.temperature
        return logits

    def summarise(self, features: Floats) -> Summary:
        """The summary of the passes for features (N, F)."""
        return summarise(softmax(self.logits(features)))

    def summarise_one(self, row: Floats) -> tuple[Floats, int, float, float, float]:
        """Probabilities, best index, confidence, entropy and mutual information of a row (F,)."""
        (mean,), (entropy,), (information,) = self.summarise(row[None])
        best = int(mean.argmax())
        return mean, best, float(mean[best]), float(entropy), float(information)

    def _run(self, rows: Floats, calls: Iterable[list[Floats]], logits: Floats) -> None:
        step = self._passes if self._head.noise else self.sampling.samples
        for call, noise in enumerate(calls):
            part = logits[:, call * step : (call + 1) * step]
            for row, passes in zip(rows, part, strict=True):
                passes[:] = self._compiled(row, *noise)[0, : len(passes)]

    def _draw(self, seed: int) -> Iterator[list[Floats]]:
        """The noise inputs of each call, drawn a block of calls at a time to bound the memory."""
        for block, first in enumerate(range(0, self._calls, self._calls_per_block)):
            samples = min(self._calls_per_block, self._calls - first) * self._passes
            key = (int(seed) + block * _BLOCK_STRIDE) % 2**64, self.sampling.stream
            drawn = [draw_noise(noise, *key, samples) for noise in self._head.noise]
            for start in range(0, samples, self._passes):
                yield [values[:, start : start + self._passes] for values in drawn]


def _float_shapes(ports: list[ov.Output]) -> list[tuple[int, ...] | None]:
    return [
        tuple(port.shape)
        if port.partial_shape.is_static and port.element_type == ov.Type.f32
        else None
        for port in ports
    ]
