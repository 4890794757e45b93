"""What to export, in the words of a short TOML file or of the command line."""

import math
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from edgebayes.bundle import Bundle
from edgebayes.errors import InputError
from edgebayes.files import StrPath
from edgebayes_export.exporting.pipeline import build_bundle
from edgebayes_export.exporting.sources import Audio, Layout, Source, Video
from edgebayes_export.importing.checkpoints import load_weights
from edgebayes_export.importing.factories import importing_from, make_module

MAX_EXAMPLE_VALUES = 2**28


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ArrayDescription(_Table, frozen=True, tag="array"):
    """The `shape` of one example, or a real `example` in a .npy file. Neither has a batch axis."""

    shape: tuple[int, ...] = ()
    dtype: Literal["float32", "int64"] = "float32"
    example: str | None = None


class VideoDescription(_Table, frozen=True, tag="video"):
    height: int
    width: int
    fps: float
    mean: tuple[float, float, float] = Video.mean
    std: tuple[float, float, float] = Video.std
    layout: Layout = Video.layout
    fit: Literal["stretch", "crop"] = Video.fit


class AudioDescription(_Table, frozen=True, tag="audio"):
    sample_rate: int
    front_end: str | None = None


class ModalityDescription(_Table, frozen=True):
    """`module` is `package.module:factory`, which is called with `arguments`.

    `inputs` is a .npy file of real examples, on which the cost of packing is measured.
    """

    module: str
    input: ArrayDescription | VideoDescription | AudioDescription
    checkpoint: str | None = None
    arguments: dict[str, Any] = {}
    dropout: bool | None = None
    pack: bool | None = None
    inputs: str | None = None


class Description(_Table, frozen=True):
    modalities: dict[str, ModalityDescription]
    labels: tuple[str, ...] | None = None
    window: float | None = None
    hop: float | None = None


def read_description(path: StrPath) -> Description:
    try:
        return msgspec.toml.decode(Path(path).read_text("utf-8-sig"), type=Description)
    except (OSError, UnicodeError, msgspec.MsgspecError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}.") from error


def build_described(description: Description, folder: Path) -> Bundle:
    """Import, load and export. Files and Python modules are looked for in `folder`."""
    with importing_from(folder):
        sources = {name: _source(it, folder) for name, it in description.modalities.items()}
        return build_bundle(
            sources, description.labels, window=description.window, hop=description.hop
        )


def _source(modality: ModalityDescription, folder: Path) -> Source:
    spec = modality.input
    given: Any
    if isinstance(spec, VideoDescription):
        given = Video(**msgspec.structs.asdict(spec))
    elif isinstance(spec, AudioDescription):
        given = Audio(spec.sample_rate, make_module(spec.front_end, {}) if spec.front_end else None)
    else:
        given = _example(spec, folder)[None]
    module = make_module(modality.module, modality.arguments)
    if modality.checkpoint is not None:
        load_weights(module, folder / modality.checkpoint)
    inputs = None if modality.inputs is None else _read_array(folder, modality.inputs)
    return Source(module, given, modality.dropout, modality.pack, inputs)


def _example(spec: ArrayDescription, folder: Path) -> np.ndarray:
    if spec.example is None:
        if not spec.shape or min(spec.shape) < 1 or math.prod(spec.shape) > MAX_EXAMPLE_VALUES:
            raise InputError(
                f"An array input needs an example, or a shape of 1 to {MAX_EXAMPLE_VALUES:,} "
                f"values, got the shape {spec.shape}."
            )
        return np.random.default_rng(0).random(spec.shape).astype(spec.dtype)
    example = _read_array(folder, spec.example)
    if spec.shape and spec.shape != example.shape:
        raise InputError(f"{spec.example} has the shape {example.shape}, not {spec.shape}.")
    return example


def _read_array(folder: Path, name: str) -> np.ndarray:
    try:
        with (folder / name).open("rb") as file:
            return np.lib.format.read_array(file)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {name} as a .npy file: {cause}.") from error
