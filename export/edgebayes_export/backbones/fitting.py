"""Fits a third-party network to what the runtime gives a backbone."""

import math
from typing import NamedTuple

import numpy as np

from edgebayes.bundle import ArrayInput, AudioInput, Graph, Input, VideoInput
from edgebayes.compute import ops, ov
from edgebayes.errors import ExportError, InputError
from edgebayes_export.backbones.pretrained import per_frame_input
from edgebayes_export.backbones.reading import Network
from edgebayes_export.backbones.surgery import (
    Cut,
    cut_classifier,
    feed,
    split_at,
    store_reproducibly,
)

MAX_TILES = 64

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


class Fitted(NamedTuple):
    """A modality's `input` and `backbone`, and the `cut` that the backbone came from."""

    input: Input
    backbone: Graph
    cut: Cut


def fit_array(network: Network) -> Fitted:
    """The network as it is, on one example at a time."""
    cut = cut_classifier(network.graph())
    port = cut.embedding.input()
    shape = tuple(port.shape)
    spec = ArrayInput(
        shape[1:] if shape[0] == 1 and shape[1:] else shape,
        "float32" if port.element_type.is_real() else "int64",
    )
    example = ops.parameter([1, *spec.shape], np.dtype(spec.dtype))
    backbone = ov.Model([feed(cut.embedding, example)], [example])
    return Fitted(spec, store_reproducibly(backbone), cut)


def fit_video(network: Network, seconds: float, *, pooled: bool) -> Fitted:
    """A network of clips spreads its frames over the window of `seconds`.

    One of single pictures sees several frames if the runtime's `pooled` features are wanted, and
    otherwise one frame of each window.
    """
    settings, cut = network.settings, cut_classifier(network.graph())
    port = cut.embedding.input()
    layout = _layout(tuple(port.shape), str(settings))
    size = dict(zip(layout, port.shape, strict=True))
    height, width, frames = size["H"], size["W"], size.get("T", 1)
    if frames == 1 and pooled:
        spec = per_frame_input(height, width, seconds)
    else:
        spec = VideoInput(height, width, frames / seconds, False, "crop", frames > 1)

    given = [1, height, width, 3] if spec.per_frame else [1, frames, height, width, 3]
    pixels = ops.parameter(given, np.uint8)
    x = ops.convert(pixels, np.float32)
    if settings.channels == "bgr":
        x = ops.gather(x, np.array([2, 1, 0]), np.int64(-1))
    if settings.scaling:
        mean, std = 255 * np.array(settings.scaling, np.float32)
        x = ops.multiply(ops.subtract(x, mean), 1 / std)
    elif port.element_type != ov.Type.u8:
        raise InputError(
            f"{settings} does not say how its pixels are scaled. State it, as in "
            f"{settings},pixels=imagenet (or 0..1, -1..1, 0..255, or mean= and std=)."
        )
    if size["C"] == 1:
        x = ops.matmul(x, _LUMA, False, False)
    ours = [axis for axis in "NTHWC" if axis in layout]
    x = ops.reshape(x, np.array([size[axis] for axis in ours]), False)
    x = ops.transpose(x, np.array([ours.index(axis) for axis in layout]))
    return Fitted(spec, store_reproducibly(ov.Model([feed(cut.embedding, x)], [pixels])), cut)


def sound_seconds(network: Network) -> float | None:
    """How much sound the network takes at once, if that is fixed."""
    rate, shape = _rate(network), network.shape
    if shape and math.prod(shape) > max(shape):
        raise ExportError(
            f"{network.settings} takes the shape {shape}, which is not a mono waveform. "
            "Put its spectrogram inside the model."
        )
    return max(shape) / rate if shape else None


def fit_audio(network: Network, seconds: float) -> Fitted:
    """A network of a fixed length is laid evenly over the window, and its features averaged."""
    rate = _rate(network)
    samples = round(rate * seconds)
    shape = network.shape if sound_seconds(network) else _open_shape(network, samples)
    cut = cut_classifier(network.graph(shape))
    length = math.prod(cut.embedding.input().shape)
    tiles = math.ceil(samples / length)
    if samples < length or tiles > MAX_TILES:
        raise InputError(
            f"{network.settings} needs a window of {length / rate:g} to "
            f"{MAX_TILES * length / rate:g} s, got {seconds:g}."
        )
    if not cut.embedding.input().element_type.is_real():
        raise ExportError(f"{network.settings} takes integers, and a waveform is floats in -1..1.")

    sound = ops.parameter([1, samples], np.float32)
    starts = np.linspace(0, samples - length, tiles).round().astype(int)
    pieces = [ops.slice(sound, [start], [start + length], [1], [1]) for start in starts.tolist()]
    source, front_end, rest = sound, None, cut.embedding
    if parts := _split_spectrogram(cut.embedding):
        spectra = ops.concat([ops.unsqueeze(feed(parts[0], it), 0) for it in pieces], 0)
        stacked = ops.convert(ops.unsqueeze(spectra, 0), np.float32)
        front_end, rest = store_reproducibly(ov.Model(stacked, [sound])), parts[1]
        source = ops.parameter(stacked.shape, np.float32)
        pieces = ops.split(source, 1, tiles).outputs()
    embeddings = ops.concat([feed(rest, piece) for piece in pieces], 0)
    backbone = ov.Model(ops.reduce_mean(embeddings, [0], keep_dims=True), [source])
    return Fitted(AudioInput(rate, front_end), store_reproducibly(backbone), cut)


def _layout(shape: tuple[int, ...], name: str) -> str:
    """The order of the axes, told by where the colours are."""
    for colours in (3, 1):
        for layout in ("NHWC", "NCHW", "NTHWC", "NCTHW", "NTCHW"):
            if len(layout) == len(shape) and (shape[0], shape[layout.index("C")]) == (1, colours):
                return layout
    raise ExportError(f"{name} takes the shape {shape}, which is not one picture or one clip.")


def _rate(network: Network) -> int:
    settings = network.settings
    if not settings.rate:
        raise InputError(
            f"{settings} does not say its sample rate. State it, as in {settings},rate=16000."
        )
    return AudioInput(settings.rate).sample_rate


def _open_shape(network: Network, samples: int) -> tuple[int, ...]:
    rank = (
        network.source.input().partial_shape.rank if isinstance(network.source, ov.Model) else None
    )
    axes = rank.get_length() if rank is not None and rank.is_static else 2
    return (*[1] * (axes - 1), samples)


def _split_spectrogram(model: ov.Model) -> tuple[ov.Model, ov.Model] | None:
    """What precedes the first logarithm needs float32, so it becomes the front end."""
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Log" and (parts := split_at(model, node.output(0))):
            return parts
    return None
