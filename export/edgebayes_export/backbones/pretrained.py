"""Pretrained backbones by name, converted once and then kept in the cache."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import torch
from torch import Tensor, nn

from edgebayes.bundle import AudioInput, Graph, VideoInput
from edgebayes.caches import read_entry, write_entry
from edgebayes.compute import CompiledGraph, allow_bfloat16, ov, read_graph, store_graph
from edgebayes.errors import ExportError, InputError
from edgebayes.files import cache_folder

DEFAULT_VIDEO_BACKBONE = "timm/efficientnet_b0.ra_in1k"
DEFAULT_AUDIO_BACKBONE = "openai/whisper-tiny"

# By benchmarks/streaming_precision.py. EfficientNet is not: bfloat16 changes its decisions.
_SAFE_IN_BFLOAT16 = {"openai/whisper-tiny"}

_WHISPER_RATE = 16_000
_MAX_CONVERSION_ERROR = 0.03  # relative; weights are stored as float16


def video_backbone(name: str, seconds: float) -> tuple[VideoInput, Graph]:
    """A timm model, by its name or its Hugging Face repository, for windows of `seconds`."""

    def build() -> list[Graph]:
        from edgebayes_export.backbones.image import FrameEmbedding

        with fetching(name, "a timm model"):
            module = FrameEmbedding(name)
        shape = (1, module.height, module.width, 3)
        ramp = torch.linspace(0, 255, shape[2])[:, None].expand(shape)
        return [convert(name, module, ramp.to(torch.uint8).contiguous(), half_weights=True)]

    (graph,) = _cached(f"video {name}", build)
    _, height, width, _ = read_graph(graph).input().shape
    return per_frame_input(height, width, seconds), graph


def per_frame_input(height: int, width: int, seconds: float) -> VideoInput:
    # Movement needs more frames than appearance does, and a short window needs them sooner.
    return VideoInput(height, width, 4.0 if seconds >= 2 else 8.0, per_frame=True, stride=2)


def audio_backbone(name: str, seconds: float) -> tuple[AudioInput, Graph]:
    """The encoder of a Whisper model on Hugging Face, cut to windows of `seconds`."""
    if seconds > 30:
        raise InputError(f"{name} hears at most 30 s at once, and the window is {seconds:g} s.")

    def build() -> list[Graph]:
        from edgebayes_export.backbones.whisper import WhisperEmbedding, WhisperLogMel

        with fetching(name, "a Whisper model"):
            front_end, encoder = WhisperLogMel(name), WhisperEmbedding(name)
        generator = torch.Generator().manual_seed(0)
        sound = 0.1 * torch.randn(1, round(seconds * _WHISPER_RATE), generator=generator)
        graph = convert(name, encoder, front_end(sound), half_weights=True)
        return [
            convert(name, front_end, sound, half_weights=False),
            allow_bfloat16(graph) if name in _SAFE_IN_BFLOAT16 else graph,
        ]

    front_end, graph = _cached(f"audio {name} {seconds}", build)
    return AudioInput(_WHISPER_RATE, front_end), graph


@contextmanager
def fetching(name: str, expected: str) -> Iterator[None]:
    """Words a hub's errors as ours."""
    try:
        yield
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the backbone {name} as {expected}: {cause}") from error


def convert(name: str, module: nn.Module, example: Tensor, *, half_weights: bool) -> Graph:
    """`module` as a graph for inputs like `example`, on which the two are checked to agree."""
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        expected = module.eval()(example)
        converted = ov.convert_model(module, example_input=example, input=[example.shape])
    graph = store_graph(converted, half_weights=half_weights)
    error = (torch.from_numpy(CompiledGraph(graph)(example.numpy())) - expected).norm()
    if not error <= _MAX_CONVERSION_ERROR * expected.norm():
        raise ExportError(f"OpenVINO's {name} is {error / expected.norm():.0%} off the original.")
    return graph


def _cached(key: str, build: Callable[[], list[Graph]]) -> list[Graph]:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    digest = hashlib.sha256(f"{key} {ov.__version__}".encode() + sources).hexdigest()[:24]
    entry = cache_folder("backbones") / digest
    if (stored := read_entry(entry)) is None:
        stored = msgspec.msgpack.encode([(graph.xml, graph.weights) for graph in build()])
        write_entry(entry, stored)
    return [Graph(*part) for part in msgspec.msgpack.decode(stored)]
