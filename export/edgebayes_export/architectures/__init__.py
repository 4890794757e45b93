"""The audiovisual model of Subedar et al. (2019), at full size."""

from edgebayes_export.architectures.paper import (
    WINDOW_SECONDS,
    audio_model,
    paper_sources,
    video_model,
)
from edgebayes_export.architectures.resnet3d import ResNet3d
from edgebayes_export.architectures.vggish import Vggish, VggishLogMel

__all__ = [
    "WINDOW_SECONDS",
    "ResNet3d",
    "Vggish",
    "VggishLogMel",
    "audio_model",
    "paper_sources",
    "video_model",
]
