"""Reads a third-party model as a graph with one input of a fixed shape, and one output."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from edgebayes.compute import last_line, ov
from edgebayes.errors import ExportError, InputError
from edgebayes_export.backbones import tflite
from edgebayes_export.backbones.pretrained import fetching
from edgebayes_export.backbones.settings import MODEL_SUFFIXES, Pretrained
from edgebayes_export.backbones.surgery import fix_shapes
from edgebayes_export.checking import check_conversion
from edgebayes_export.importing import export_settings, prepare, trace
from edgebayes_export.importing.checkpoints import load_weights
from edgebayes_export.importing.factories import importing_from, make_module

_RANDOM = {"RandomUniform", "Multinomial"}
_MAX_INPUT_VALUES = 2**28


@dataclass(frozen=True)
class Network:
    """A `source` in memory. `settings` include what the model says of itself."""

    settings: Pretrained
    source: ov.Model | nn.Module
    labels: tuple[str, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """That of the input, if it is fixed, with a batch axis of 1 if the model has that axis."""
        stated = self.settings.shape
        if isinstance(self.source, nn.Module):
            return stated and (1, *stated)
        axes = self.source.input().partial_shape
        if stated:
            return stated if axes.rank == len(stated) else (1, *stated)
        if axes.rank.is_dynamic:
            return None
        lengths = [axis.get_length() if axis.is_static else 0 for axis in axes]
        if len(lengths) > 1:
            lengths[0] = lengths[0] or 1
        return tuple(lengths) if lengths and all(lengths) else None

    def graph(self, shape: tuple[int, ...] | None = None) -> ov.Model:
        """The graph for `shape`, by default its own."""
        shape = shape or self.shape
        if shape is None:
            raise InputError(
                f"{self.settings} leaves the shape of its input open. "
                f"State it, with no batch axis, as in {self.settings},shape=3x224x224."
            )
        if torch.Size(shape).numel() > _MAX_INPUT_VALUES:
            raise InputError(f"An input may hold {_MAX_INPUT_VALUES:,} values, got shape {shape}.")
        if isinstance(self.source, nn.Module):
            return _convert(self.source, shape)
        model = self.source.clone()
        try:
            model.reshape(ov.PartialShape(list(shape)))
        except RuntimeError as error:
            cause = last_line(error)
            raise InputError(f"{self.settings} cannot take the shape {shape}: {cause}") from error
        model = fix_shapes(model)
        if model.output().partial_shape.is_dynamic:
            raise ExportError(f"The shape of what {self.settings} gives depends on the data.")
        return model


def read_network(settings: Pretrained) -> Network:
    labels: tuple[str, ...] = ()
    source: ov.Model | nn.Module
    if isinstance(settings.model, nn.Module):
        source = settings.model
    elif settings.is_file:
        path = Path(settings.model)
        source = _read_file(path, settings.output)
        if path.suffix.lower() == ".tflite":
            stated = tflite.read_settings(path)
            if source.input().element_type.is_integral():  # it scales the bytes by itself
                stated = {}
            settings = settings.with_defaults(**stated)
            labels = _parse_labels(tflite.read_label_file(path), path)
    elif settings.is_factory:
        with importing_from(Path()):
            source = make_module(str(settings.model), {})
    else:
        from edgebayes_export.backbones.image import timm_classifier

        with fetching(str(settings), "a timm model"):
            source, names = timm_classifier(str(settings))
        labels = _distinct(names)
    if settings.checkpoint:
        if not isinstance(source, nn.Module) or source is settings.model:
            raise InputError(f"checkpoint= goes with a factory or a timm name, not {settings}.")
        load_weights(source, settings.checkpoint)
    timm: dict[str, Any] = getattr(source, "pretrained_cfg", {})
    if {"input_size", "mean", "std"} <= timm.keys() and len(timm["mean"]) == 3:
        settings = settings.with_defaults(
            shape=timm["input_size"], mean=timm["mean"], std=timm["std"]
        )
    if settings.labels:
        try:
            labels = _parse_labels(Path(settings.labels).read_bytes(), Path(settings.labels))
        except OSError as error:
            raise InputError(f"Cannot read {settings.labels}: {error.strerror}.") from error
    return Network(settings, source, labels or None)


def _read_file(path: Path, output: str | None) -> ov.Model:
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    if path.suffix.lower() not in MODEL_SUFFIXES:
        raise InputError(
            f"Cannot read {path}: expected a file ending in {', '.join(MODEL_SUFFIXES)}. "
            f"PyTorch weights need their code, as in package.module:factory,checkpoint={path}."
        )
    try:
        model = ov.Core().read_model(path)
    except Exception as error:  # OpenVINO's front ends have no common base for their errors
        raise InputError(f"OpenVINO cannot read {path}: {last_line(error)}") from error
    if len(model.inputs) != 1:
        raise ExportError(f"{path} takes {len(model.inputs)} inputs, and a backbone takes one.")
    for node in model.get_ops():
        if node.get_type_name() in _RANDOM:
            raise ExportError(
                f"{path} draws noise in {node.friendly_name}, which a backbone would freeze. "
                "Export its PyTorch module instead."
            )
    chosen = [it for it in model.outputs if output is None or output in it.names]
    if len(chosen) != 1:
        names = ", ".join(min(it.names, default="?") for it in model.outputs)
        raise InputError(f"{path} has the outputs {names}. Choose one, as in {path},output=NAME.")
    return ov.Model([chosen[0].node.input_value(0)], model.get_parameters()).clone()


def _convert(module: nn.Module, shape: tuple[int, ...]) -> ov.Model:
    with export_settings():
        examples = [torch.rand(shape) - 0.5 for _ in range(2)]
        traced = trace(prepare(module, examples[0], dropout=False), examples[0])
        for draw in traced.draws:
            raise ExportError(
                f"The layer {draw.layer!r} draws noise, which a backbone would freeze. "
                "Export the module instead."
            )
        check_conversion(traced, examples)
    return traced.model


def _parse_labels(content: bytes | None, path: Path) -> tuple[str, ...]:
    try:
        lines = (content or b"").decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"The labels in {path} are not UTF-8 text.") from error
    return _distinct([line.strip() for line in lines if line.strip()])


def _distinct(labels: list[str]) -> tuple[str, ...]:
    """A name that stands twice, as ImageNet's "crane" does, gets its class's number."""
    counts = Counter(labels)
    return tuple(f"{it} ({index})" if counts[it] > 1 else it for index, it in enumerate(labels))
