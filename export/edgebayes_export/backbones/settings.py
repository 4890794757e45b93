"""Names a third-party model, and states what its file does not."""

import contextlib
import os
import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
from torch import nn

from edgebayes.errors import InputError
from edgebayes.files import StrPath

MODEL_SUFFIXES = (".onnx", ".xml", ".tflite")

Triple = tuple[float, float, float]
Scaling = tuple[Triple, Triple]

_SCALINGS: dict[str, Scaling] = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "0..1": ((0, 0, 0), (1, 1, 1)),
    "-1..1": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "0..255": ((0, 0, 0), (1 / 255, 1 / 255, 1 / 255)),
}


@dataclass(frozen=True)
class Pretrained:
    """A deterministic `model`: an ONNX, OpenVINO IR or TFLite file, the name of a timm or Whisper
    model, a torch module, or "package.module:factory" with a `checkpoint`.

    `shape` is that of its input with no batch axis, where the file leaves it open. A model of
    pictures takes `pixels` in one of the usual ranges, or as `(value / 255 - mean) / std`. A model
    of sound takes a waveform at `rate` samples a second. `output` names one of several outputs,
    and `labels` is a text file with a label a line.
    """

    model: StrPath | nn.Module
    shape: tuple[int, ...] | None = None
    pixels: Literal["imagenet", "0..1", "-1..1", "0..255"] | None = None
    mean: Triple | None = None
    std: Triple | None = None
    channels: Literal["rgb", "bgr"] = "rgb"
    rate: int | None = None
    output: str | None = None
    checkpoint: str | None = None
    labels: str | None = None

    def __post_init__(self) -> None:
        for name in _SETTINGS:
            value = getattr(self, name)
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            try:
                converted = msgspec.convert(value, _SETTINGS[name], strict=False)
            except msgspec.ValidationError as error:
                raise InputError(f"{name}={value!r} is not valid for {self}: {error}.") from error
            object.__setattr__(self, name, converted)
        if (self.mean is None) != (self.std is None) or (self.mean and self.pixels):
            raise InputError(f"Give {self} either pixels=, or both mean= and std=.")
        if not all(value > 0 for value in (*(self.std or ()), *(self.shape or ()))):
            raise InputError(f"The std= and shape= of {self} must be positive.")

    @classmethod
    def of(cls, given: "ModelChoice") -> "Pretrained":
        """Read text such as "net.onnx,pixels=imagenet,shape=3x224x224"."""
        if isinstance(given, Pretrained):
            return given
        if not isinstance(given, str | os.PathLike | nn.Module):
            raise InputError(f"Expected a name, a file or a module, got {type(given).__name__}.")
        if not isinstance(given, str) or Path(given[:255]).is_file():
            return cls(given)
        model, *pairs = re.split(r",\s*(?=\w+\s*=)", given)
        settings: dict[str, Any] = {}
        for pair in pairs:
            name, value = (part.strip() for part in pair.split("=", 1))
            name = name.lower()
            if name not in _SETTINGS:
                raise InputError(f"{model} has no setting {name}. Known: {', '.join(_SETTINGS)}.")
            settings[name] = value.lower() if name in ("pixels", "channels") else value
            if name in ("mean", "std", "shape"):
                with contextlib.suppress(ValueError):  # what stays text is refused by its name
                    settings[name] = [float(number) for number in re.split("[,xX]", value)]
        return cls(model.strip(), **settings)

    @property
    def scaling(self) -> Scaling | None:
        if self.mean and self.std:
            return self.mean, self.std
        return _SCALINGS[self.pixels] if self.pixels else None

    @property
    def is_file(self) -> bool:
        if isinstance(self.model, nn.Module):
            return False
        return Path(self.model).suffix.lower() in MODEL_SUFFIXES or Path(self.model).is_file()

    @property
    def is_factory(self) -> bool:
        return isinstance(self.model, str) and bool(re.fullmatch(r"[\w.]+:[\w.]+", self.model))

    @property
    def is_bare_hub_name(self) -> bool:
        is_local = isinstance(self.model, nn.Module) or self.is_file or self.is_factory
        return not is_local and self == Pretrained(self.model)

    def with_defaults(self, **known: Any) -> "Pretrained":
        """Fill in, from what the model says of itself, the settings that were not given."""
        if self.scaling:
            known = {name: it for name, it in known.items() if name not in ("mean", "std")}
        return replace(self, **{name: it for name, it in known.items() if not getattr(self, name)})

    def __str__(self) -> str:
        """Its name, with no folder of this machine."""
        if isinstance(self.model, nn.Module):
            return type(self.model).__name__
        return Path(self.model).name if self.is_file else os.fspath(self.model)


ModelChoice = Pretrained | StrPath | nn.Module

_SETTINGS = {field.name: field.type for field in fields(Pretrained) if field.name != "model"}
