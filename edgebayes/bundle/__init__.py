"""The description of a model, and the file that holds it. Every other stage builds on this."""

from edgebayes.bundle.archive import FORMAT_VERSION, read_bundle, write_bundle
from edgebayes.bundle.calibration import Calibration, Familiarity, Levels, Rule, Trust
from edgebayes.bundle.heads import Head, unpacked
from edgebayes.bundle.inputs import ArrayInput, AudioInput, Input, VideoInput, Windowing
from edgebayes.bundle.layers import (
    Activation,
    Affine,
    Convolution,
    Dense,
    Dropout,
    Layer,
    LayerHead,
    MaxPool,
    Winners,
)
from edgebayes.bundle.manifest import Bundle, Modality
from edgebayes.bundle.packed import PackedHead
from edgebayes.bundle.record import Floats, Graph
from edgebayes.bundle.sequence import SequenceInput

__all__ = [
    "FORMAT_VERSION",
    "Activation",
    "Affine",
    "ArrayInput",
    "AudioInput",
    "Bundle",
    "Calibration",
    "Convolution",
    "Dense",
    "Dropout",
    "Familiarity",
    "Floats",
    "Graph",
    "Head",
    "Input",
    "Layer",
    "LayerHead",
    "Levels",
    "MaxPool",
    "Modality",
    "PackedHead",
    "Rule",
    "SequenceInput",
    "Trust",
    "VideoInput",
    "Windowing",
    "Winners",
    "read_bundle",
    "unpacked",
    "write_bundle",
]
