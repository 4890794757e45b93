"""The Monte Carlo head as a careful engineer would write it without edgebayes.

Each contender runs the first layer once, keeps its variances precomputed, fills one preallocated
noise buffer by the fastest generator at hand, and returns the same measures as `predict`.
"""

import io
import itertools
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import onnxruntime
import torch
from bayesian_torch.layers import LinearFlipout

from edgebayes.bundle import Dense, Dropout, Floats, Layer, LayerHead
from edgebayes.compute import ov
from timing import time_side_by_side

Contender = Callable[[], object]


class LocalReparameterisation(torch.nn.Module):
    """Rows (N, F) and a noise tensor (samples, 1, width) per noisy layer in, the measures out."""

    def __init__(self, head: LayerHead) -> None:
        super().__init__()
        self.steps = [_step_for(layer) for layer in head.layers]

    def forward(self, x: torch.Tensor, *noises: torch.Tensor) -> tuple[torch.Tensor, ...]:
        upcoming = iter(noises)
        for step in self.steps:
            x = step(x, upcoming)
        return (measures(x),)


def _step_for(layer: Layer) -> Callable[[torch.Tensor, Iterator[torch.Tensor]], torch.Tensor]:
    if isinstance(layer, Dropout):
        return lambda x, noises: x * ((next(noises) >= layer.rate) / (1 - layer.rate))
    if not isinstance(layer, Dense):
        return lambda x, _: x.relu_()
    linear = torch.nn.functional.linear
    means = torch.tensor(layer.weight_mean), torch.tensor(layer.bias_mean)
    if layer.weight_std is None:
        return lambda x, _: linear(x, *means)
    variances = torch.tensor(layer.weight_std**2), torch.tensor(layer.bias_std**2)
    return lambda x, noises: torch.addcmul(
        linear(x, *means), linear(x * x, *variances).sqrt_(), next(noises)
    )


def _noise_widths(head: LayerHead) -> Iterator[int]:
    width = head.features
    for layer in head.layers:
        if isinstance(layer, Dense):
            width = len(layer.bias_mean)
        if isinstance(layer, Dropout) or getattr(layer, "weight_std", None) is not None:
            yield width


def measures(logits: torch.Tensor) -> torch.Tensor:
    """Mean probabilities, entropy and mutual information side by side, (N, classes + 2)."""
    passes = logits.softmax(-1)
    mean = passes.mean(0)
    entropy = -(mean * (mean + 1e-15).log()).sum(-1, keepdim=True)
    expected = -(passes * (passes + 1e-15).log()).sum(-1, keepdim=True).mean(0)
    return torch.cat([mean, entropy, entropy - expected], -1)


def read(result: Floats) -> list[tuple[int, float, float, float]]:
    """The label, confidence, entropy and mutual information of each row."""
    best = result[:, :-2].argmax(1).tolist()
    return [(i, row[i], row[-2], row[-1]) for i, row in zip(best, result.tolist(), strict=True)]


def fastest_filler(buffer: Floats, uniform: bool) -> Contender:
    generator, tensor = np.random.Generator(np.random.SFC64(0)), torch.from_numpy(buffer)
    draw = generator.random if uniform else generator.standard_normal
    fillers = {
        "numpy": lambda: draw(dtype=np.float32, out=buffer),
        "torch": tensor.uniform_ if uniform else tensor.normal_,
    }
    times = time_side_by_side(fillers, seconds=0.03, turn=0.003)
    return fillers[min(times, key=times.get)]


def hand_written(
    head: LayerHead, batches: Floats, samples: int, threads: int, avx2: bool
) -> dict[str, Contender]:
    """Each call takes the next of the `batches` (count, N, F)."""
    torch.set_num_threads(threads)
    rows, upcoming = batches[0].copy(), itertools.cycle(batches)
    # Like the native engine with a seed, the rows of a batch share their noise.
    sizes = [samples * width for width in _noise_widths(head)]
    buffer = np.zeros(sum(sizes), np.float32)
    fill = fastest_filler(buffer, uniform=any(isinstance(it, Dropout) for it in head.layers))
    noises = [part.reshape(samples, 1, -1) for part in np.split(buffer, np.cumsum(sizes)[:-1])]
    arrays = [rows, *noises]
    tensors = tuple(map(torch.from_numpy, arrays))
    module = LocalReparameterisation(head)

    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tensors, graph, dynamo=False, opset_version=17)

    def with_noise(run: Callable[[], Floats]) -> Contender:
        def contender() -> object:
            rows[:] = next(upcoming)
            fill()
            return read(run())

        return contender

    # On a real AVX2 processor the default is float32; under the cap OpenVINO must be told so.
    float32 = {"INFERENCE_PRECISION_HINT": "f32"}
    default = float32 if avx2 else {}
    runs = {
        "torch": torch.inference_mode()(lambda: module(*tensors)[0].numpy()),
        "onnxruntime": _onnxruntime(graph.getvalue(), arrays, threads),
        "openvino f32": _openvino(graph.getvalue(), arrays, threads, **float32),
        "openvino default": _openvino(graph.getvalue(), arrays, threads, **default),
    }
    return {name: with_noise(run) for name, run in runs.items()}


def _onnxruntime(graph: bytes, arrays: list[Floats], threads: int) -> Callable[[], Floats]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its workers still spin within a run, but not through the other contenders' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    feed = {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, feed)[0]


def _openvino(
    graph: bytes, arrays: list[Floats], threads: int, **settings: str
) -> Callable[[], Floats]:
    core = ov.Core()
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, **settings}
    request = core.compile_model(core.read_model(graph), "CPU", hints).create_infer_request()
    for index, array in enumerate(arrays):
        request.set_input_tensor(index, ov.Tensor(array, shared_memory=True))
    return lambda: request.infer(share_outputs=True)[0]


def bayesian_torch(head: LayerHead, rows: Floats, samples: int) -> Contender:
    """The library's fastest use: all passes as one Flipout batch, without the KL."""
    layers = [
        LinearFlipout(*layer.weight_mean.shape[::-1])
        for layer in head.layers
        if isinstance(layer, Dense)
    ]

    @torch.inference_mode()
    def contender() -> object:
        x = torch.from_numpy(rows).repeat(samples, 1)
        for index, layer in enumerate(layers):
            x = layer(x.relu() if index else x, return_kl=False)
        return read(measures(x.reshape(samples, len(rows), -1)).numpy())

    return contender
