"""A third-party classifier as a bundle that still has no uncertainty of its own."""

from collections.abc import Sequence

from edgebayes import __version__
from edgebayes.bundle import Bundle, LayerHead, Modality, Windowing
from edgebayes.compute import ov
from edgebayes.errors import ExportError, InputError
from edgebayes_export.backbones.fitting import fit_array, fit_audio, fit_video, sound_seconds
from edgebayes_export.backbones.reading import Network, read_network
from edgebayes_export.backbones.settings import ModelChoice, Pretrained

_PICTURE_SECONDS = 0.5
_CLIP_SECONDS = 3.0
_HOP = 0.5


def classifier_bundle(
    model: ModelChoice, labels: Sequence[str] | None = None, window: float | None = None
) -> Bundle:
    """Its modality is "audio" given a sample rate, "video" given a scaling of pixels, and
    otherwise the array "input". `window` is in seconds, by default the model's own length."""
    network = read_network(Pretrained.of(model))
    settings, windowing = network.settings, None
    if settings.rate:
        windowing = _windowing(window, sound_seconds(network) or _CLIP_SECONDS)
        name, fitted = "audio", fit_audio(network, windowing.length)
    elif settings.scaling or _takes_pixels(network):
        is_clip = len(network.shape or ()) == 5
        windowing = _windowing(window, _CLIP_SECONDS if is_clip else _PICTURE_SECONDS)
        name, fitted = "video", fit_video(network, windowing.length, pooled=False)
    else:
        name, fitted = "input", fit_array(network)

    layer = fitted.cut.weights()
    if layer is None:
        raise ExportError(
            f"{settings} does not end in a linear layer of two classes or more, so it has no "
            "classifier to keep. It can still be a backbone for train."
        )
    classes, features = layer.weight_mean.shape
    labels = network.labels if labels is None else labels
    if isinstance(labels, str) or (labels is not None and len(labels) != classes):
        got = "one string" if isinstance(labels, str) else len(labels)
        raise InputError(f"{settings} needs a list of {classes} labels, got {got}.")
    modality = Modality(fitted.input, LayerHead(features, (layer,)), fitted.backbone)
    provenance = {"made_by": f"edgebayes {__version__} export", "modules": {name: str(settings)}}
    names = tuple(map(str, range(classes) if labels is None else labels))
    return Bundle(names, {name: modality}, windowing, provenance=provenance)


def _windowing(window: float | None, default: float) -> Windowing:
    length = default if window is None else window
    return Windowing(length, min(_HOP, length))


def _takes_pixels(network: Network) -> bool:
    source = network.source
    takes_bytes = isinstance(source, ov.Model) and source.input().element_type == ov.Type.u8
    return takes_bytes and len(network.shape or ()) > 3
