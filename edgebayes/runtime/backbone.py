"""Compiles a backbone, and checks that it fits between its input and its head."""

import math

from edgebayes.bundle import ArrayInput, AudioInput, Modality, VideoInput, Windowing
from edgebayes.bundle.record import require
from edgebayes.compute import CompiledGraph, ov
from edgebayes.features.motion import MOTION_FEATURES

_Port = tuple[tuple[int, ...], str]  # a shape and a dtype
_DTYPES = {"f32": "float32", "i64": "int64", "u8": "uint8"}


def open_backbone(
    name: str, modality: Modality, windowing: Windowing | None, threads: int | None, device: str
) -> CompiledGraph:
    """The backbone of a modality that has one, on `device`."""
    assert modality.backbone
    spec, seconds = modality.input, windowing.length if windowing else 0
    given: _Port
    match spec:
        case ArrayInput():
            given = (1, *spec.shape), spec.dtype
        case VideoInput():
            frames = () if spec.per_frame else (spec.frames_in(seconds),)
            given = (1, *frames, spec.height, spec.width, 3), "uint8"
        case AudioInput():
            given = (1, round(spec.sample_rate * seconds)), "float32"
            if spec.front_end:
                front_end = CompiledGraph(spec.front_end, "CPU", threads)
                given = _output_for(f"The {name} front end", front_end, given), "float32"
    backbone = CompiledGraph(modality.backbone, device, threads)
    features = math.prod(_output_for(f"The {name} backbone", backbone, given))
    if isinstance(spec, VideoInput) and spec.per_frame:
        features = 2 * features + MOTION_FEATURES
    _require_features(name, modality, features)
    return backbone


def check_without_backbone(name: str, modality: Modality) -> None:
    if isinstance(modality.input, ArrayInput):
        _require_features(name, modality, math.prod(modality.input.shape))


def _require_features(name: str, modality: Modality, features: int) -> None:
    wanted = modality.head.features
    require(features == wanted, f"The {name} head takes {wanted} features but gets {features}.")


def _output_for(subject: str, graph: CompiledGraph, given: _Port) -> tuple[int, ...]:
    takes, gives = list(map(_port, graph.inputs)), list(map(_port, graph.outputs))
    require(takes == [given], f"{subject} takes {takes}, but the manifest gives it {given}.")
    shape, dtype = gives[0] if gives else ((), "nothing")
    require(
        dtype == "float32" and min(shape, default=0) > 0,
        f"{subject} must give float32 of a fixed shape, and gives {gives}.",
    )
    return shape


def _port(port: ov.Output) -> _Port:
    """An axis of no fixed length counts as -1."""
    axes = port.partial_shape if port.partial_shape.rank.is_static else ()
    shape = tuple(axis.get_length() if axis.is_static else -1 for axis in axes)
    kind = port.element_type.get_type_name()
    return shape, _DTYPES.get(kind, kind)
