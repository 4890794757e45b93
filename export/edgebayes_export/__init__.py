"""The workstation side of edgebayes: layers, training and export."""

import os
from typing import TYPE_CHECKING

from edgebayes.lazy import lazy_names

# These libraries report their use unless told otherwise before they are imported. NNCF reports
# through OpenVINO's telemetry package, so the first variable covers it too.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from edgebayes_export import nn
    from edgebayes_export.backbones.settings import Pretrained
    from edgebayes_export.exporting import Audio, Source, Video, export, export_modalities
    from edgebayes_export.int8 import quantize
    from edgebayes_export.laplace import fit_laplace
    from edgebayes_export.training import train

__all__ = [
    "Audio",
    "Pretrained",
    "Source",
    "Video",
    "export",
    "export_modalities",
    "fit_laplace",
    "nn",
    "quantize",
    "train",
]

# torch takes seconds to import, so each name loads on first use.
_HOMES = {
    "backbones.settings": ("Pretrained",),
    "exporting": ("Audio", "Source", "Video", "export", "export_modalities"),
    "int8": ("quantize",),
    "laplace": ("fit_laplace",),
    "nn": (),
    "training": ("train",),
}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
