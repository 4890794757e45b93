"""One source's way into a bundle: import, lower, check."""

import contextlib
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from edgebayes.bundle import ArrayInput, AudioInput, Input, Modality, VideoInput, Windowing
from edgebayes.compute import store_graph
from edgebayes.errors import ExportError, InputError
from edgebayes_export.checking import check_conversion
from edgebayes_export.exporting.packing import shrink
from edgebayes_export.exporting.sources import Audio, FramesToInput, Source, Video
from edgebayes_export.importing import Traced, export_settings, prepare, trace
from edgebayes_export.lowering import split


def build_modality(
    name: str, source: Source, windowing: Windowing | None
) -> tuple[Modality, dict[str, Any] | None]:
    """The modality, and the report on its compression if it is packed.

    The caller's module and torch's generator are left as they were.
    """
    with export_settings():
        spec, examples, adapter = _describe_input(source.input, windowing)
        inputs = None if source.inputs is None else _as_inputs(source.inputs, spec)
        module = prepare(source.module, adapter(examples[0]), source.dropout)
        traced = trace(module, examples[0], adapter)
        examples = _usable_examples(traced, examples)
        check_conversion(traced, examples)
        is_media = not isinstance(spec, ArrayInput)
        backbone, head, origins = split(traced, examples[-1].numpy(), needs_backbone=is_media)
        modality = Modality(spec, head, backbone)
        modality, report = shrink(modality, traced, origins, examples, inputs, source.pack)
    if not traced.draws:
        warnings.warn(
            f"The module for {name!r} draws no noise, so its mutual information is always zero. "
            "A layer that samples only in training mode must be in that mode.",
            stacklevel=4,
        )
    return modality, report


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
    frames = video.frames_in(windowing.length)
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


def _as_tensor(given: Any, title: str) -> Tensor:
    try:
        values = (given if isinstance(given, Tensor) else torch.tensor(given)).detach().cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        kind = type(given).__name__
        raise InputError(f"{title} must be one tensor or array, got {kind}.") from error
    if values.is_complex() or not values.isfinite().all():
        raise InputError(f"{title} must hold finite real numbers.")
    return (values.float() if values.is_floating_point() else values.long()).contiguous().clone()


def _as_example(given: Any) -> Tensor:
    example = _as_tensor(given, "The example input")
    if example.dim() < 2 or len(example) != 1 or not example.numel():
        raise InputError(
            f"The example input needs a batch axis of 1, got shape {tuple(example.shape)}. "
            "Pass `rows[:1]` or `row[None]`."
        )
    return example


def _as_inputs(given: Any, spec: Input) -> Tensor:
    if not isinstance(spec, ArrayInput):
        raise InputError("`inputs` go with an array input, not with video or audio.")
    inputs = _as_tensor(given, "`inputs`")
    kind = "float32" if inputs.is_floating_point() else "int64"
    if not inputs.numel() or (inputs.shape[1:], kind) != (spec.shape, spec.dtype):
        raise InputError(
            f"`inputs` must be a batch of {spec.dtype} examples of shape {spec.shape}, "
            f"got {kind} of shape {tuple(inputs.shape)}."
        )
    return inputs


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
