"""Each backbone under three variational layers, and the preprocessing that its weights expect."""

from collections import OrderedDict

from torch import nn

from edgebayes.files import StrPath
from edgebayes_export.architectures.resnet3d import ResNet3d
from edgebayes_export.architectures.vggish import EMBEDDING, SAMPLE_RATE, Vggish, VggishLogMel
from edgebayes_export.exporting import Audio, Source, Video
from edgebayes_export.importing.checkpoints import load_weights
from edgebayes_export.nn import three_layer_head

WINDOW_SECONDS = 3.0

# Hara et al.'s Kinetics weights take pixels of 0 to 255, less these means.
_PIXEL_MEANS = (114.7748 / 255, 107.7354 / 255, 99.4750 / 255)
_CLIP = Video(112, 112, 16 / WINDOW_SECONDS, _PIXEL_MEANS, (1 / 255, 1 / 255, 1 / 255), fit="crop")


def video_model(
    classes: int, backbone_checkpoint: StrPath | None = None, channels: int = 64
) -> nn.Sequential:
    """ResNet-101 3D and an untrained head. A checkpoint's own classifier is left out."""
    backbone = ResNet3d(channels)
    if backbone_checkpoint:
        load_weights(backbone, backbone_checkpoint, ignore=("fc.",))
    hidden = (backbone.features // 2, backbone.features // 4)
    head = three_layer_head(backbone.features, classes, hidden)
    return nn.Sequential(OrderedDict(backbone=backbone, head=head))


def audio_model(
    classes: int, backbone_checkpoint: StrPath | None = None, channels: int = 64
) -> nn.Sequential:
    """VGGish and an untrained head. It takes what `VggishLogMel` gives."""
    backbone = Vggish(channels)
    if backbone_checkpoint:
        load_weights(backbone, backbone_checkpoint, ignore=("pproc.",))
    head = three_layer_head(EMBEDDING, classes, hidden=(128, 64))
    return nn.Sequential(OrderedDict(backbone=backbone, head=head))


def paper_sources(video: nn.Module, audio: nn.Module) -> dict[str, Source]:
    """The two models as `export_modalities` takes them, with `window=WINDOW_SECONDS`."""
    return {
        "video": Source(video, _CLIP),
        "audio": Source(audio, Audio(SAMPLE_RATE, VggishLogMel())),
    }
