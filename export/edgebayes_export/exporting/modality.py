"""One source's way into a bundle: import, lower, check."""

import contextlib
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from edgebayes.bundle import ArrayInput, AudioInput, Input, Modality, VideoInput, Windowing
from edgebayes.compute import store_graph
from edgebayes.errors import ExportError, InputError
from edgebayes_export.checking import check_conversion, check_passes
from edgebayes_export.exporting.sources import Audio, FramesToInput, Source, Video
from edgebayes_export.importing import Traced, export_settings, prepare, trace
from edgebayes_export.lowering import split


def build_modality(name: str, source: Source, windowing: Windowing | None) -> Modality:
    """The caller's module and torch's generator are left as they were."""
    with export_settings():
        spec, examples, adapter = _describe_input(source.input, windowing)
        module = prepare(source.module, adapter(examples[0]), source.dropout)
        traced = trace(module, examples[0], adapter)
        examples = _usable_examples(traced, examples)
        check_conversion(traced, examples)
        is_media = not isinstance(spec, ArrayInput)
        backbone, head = split(traced, examples[-1].numpy(), needs_backbone=is_media)
        modality = Modality(spec, head, backbone)
        check_passes(modality, traced, examples[-1])
    if not traced.draws:
        warnings.warn(
            f"The module for {name!r} draws no noise, so its mutual information is always zero. "
            "A layer that samples only in training mode must be in that mode.",
            stacklevel=4,
        )
    return modality


def _describe_input(
    given: Any, windowing: Windowing | None
) -> tuple[Input, list[Tensor], nn.Module]:
    """The bundle's record, two inputs of the backbone, and what turns those into the module's."""
    if not isinstance(given, Video | Audio):
        example = _as_example(given)
        shape = tuple(example.shape[1:])
        spec = ArrayInput(shape, "float32" if example.is_floating_point() else "int64")
        return spec, [example, _vary(example)], nn.Identity()
    if windowing is None:
        raise InputError("Video and audio need `window`, the seconds that the module takes.")
    if isinstance(given, Audio):
        return *_describe_audio(given, windowing.length), nn.Identity()

    # A model of single images is not troubled by a still scene.
    moving = given.layout != "CHW"
    video = VideoInput(given.height, given.width, given.fps, False, given.fit, moving)
    frames = max(1, round(given.fps * windowing.length))
    if frames > 1 and not moving:
        raise InputError(f"The layout CHW takes one frame, but fps times window gives {frames}.")
    size = (1, frames, given.height, given.width, 3)
    clips = [torch.randint(top, size, dtype=torch.uint8) for top in (256, 96)]
    return video, clips, FramesToInput(given)


def _describe_audio(audio: Audio, seconds: float) -> tuple[AudioInput, list[Tensor]]:
    plain = AudioInput(audio.sample_rate)
    length = round(audio.sample_rate * seconds)
    sounds = [loudness * (2 * torch.rand(1, length) - 1) for loudness in (0.5, 0.02)]
    if audio.front_end is None:
        return plain, sounds
    traced = trace(prepare(audio.front_end, sounds[0], dropout=False), sounds[0])
    for draw in traced.draws:
        raise ExportError(f"A front end must not be random, but its layer {draw.layer!r} is.")
    check_conversion(traced, sounds)
    spectra = [traced.replay(sound, []).contiguous() for sound in sounds]
    return AudioInput(audio.sample_rate, store_graph(traced.model)), spectra


def _as_example(given: Any) -> Tensor:
    try:
        example = (given if isinstance(given, Tensor) else torch.tensor(given)).detach().cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        kind = type(given).__name__
        raise InputError(f"The example input must be one tensor or array, got {kind}.") from error
    if example.dim() < 2 or len(example) != 1 or not example.numel():
        raise InputError(
            f"The example input needs a batch axis of 1, got shape {tuple(example.shape)}. "
            "Pass `rows[:1]` or `row[None]`."
        )
    if example.is_complex() or not example.isfinite().all():
        raise InputError("The example input must hold finite real numbers.")
    return (example.float() if example.is_floating_point() else example.long()).contiguous().clone()


def _vary(example: Tensor) -> Tensor:
    """A second input like the first. An example of zeros alone would test no first-layer weight."""
    if not example.is_floating_point():
        return example.flatten()[torch.randperm(example.numel())].reshape(example.shape)
    spread = example.square().mean().sqrt().item() or 1.0
    return example + spread * torch.rand_like(example)


def _usable_examples(traced: Traced, examples: list[Tensor]) -> list[Tensor]:
    """Refuse outputs that are not logits, and drop a made-up input that the module cannot take."""
    generator = torch.Generator().manual_seed(2)
    noise = [draw.sample(generator) for draw in traced.draws]
    example, varied = examples
    outputs = [traced.replay(example, noise)]
    shape = tuple(outputs[0].shape)
    if len(shape) != 2 or shape[0] != 1 or shape[1] < 2 or not outputs[0].is_floating_point():
        raise ExportError(
            "The module must return float logits (1, classes), of two classes or more, "
            f"got {shape}. The members of an ensemble go in edgebayes_export.nn.Ensemble."
        )
    if not outputs[0].isfinite().all():
        raise ExportError("The module gives NaN or infinity for the example input.")
    with contextlib.suppress(AssertionError, ValueError):  # the module's own checks of its input
        if (output := traced.replay(varied, noise)).isfinite().all():
            outputs.append(output)
    if all(y.min() >= 0 and abs(y.sum() - 1) < 1e-5 for y in outputs):
        raise ExportError("The module returns probabilities. Remove its final softmax.")
    return examples[: len(outputs)]
