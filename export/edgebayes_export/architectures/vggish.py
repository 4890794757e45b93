"""VGGish (Hershey et al., 2017) and its front end. Attribute names follow torchvggish."""

import torch
from torch import Tensor, nn

from edgebayes.errors import InputError
from edgebayes_export.backbones.spectrum import PowerSpectrum

SAMPLE_RATE = 16_000
EMBEDDING = 128

_WINDOW, _HOP, _FFT_SIZE = 400, 160, 512
_BANDS, _LOWEST_HZ, _HIGHEST_HZ = 64, 125.0, 7500.0
_LOG_OFFSET = 0.01
_PATCH_FRAMES = 96
_STAGES = ((1,), (2,), (4, 4), (8, 8))  # the width of each convolution, in units of `channels`


class VggishLogMel(nn.Module):
    """From sound (batch, samples) at 16 kHz to patches (batch, patches, 96 frames, 64 bands).

    Patches do not overlap, and frames after the last whole one are dropped.
    """

    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.spectrum = PowerSpectrum(_WINDOW, _HOP, _FFT_SIZE)
        self.register_buffer("filters", _mel_filters(), persistent=False)

    def forward(self, sound: Tensor) -> Tensor:
        shortest = _WINDOW + (_PATCH_FRAMES - 1) * _HOP
        if sound.shape[1] < shortest:
            raise InputError(f"VGGish needs at least {shortest / SAMPLE_RATE} seconds of sound.")
        magnitudes = self.spectrum(sound).sqrt().transpose(1, 2)
        frames = (magnitudes @ self.filters + _LOG_OFFSET).log()
        patches = frames.shape[1] // _PATCH_FRAMES
        return frames[:, : patches * _PATCH_FRAMES].reshape(-1, patches, _PATCH_FRAMES, _BANDS)


class Vggish(nn.Module):
    """From `VggishLogMel`'s patches to the mean of their embeddings (batch, 128), without PCA."""

    def __init__(self, channels: int = 64) -> None:
        super().__init__()
        self.features = nn.Sequential()
        width = 1
        for stage in _STAGES:
            for factor in stage:
                self.features.append(nn.Conv2d(width, factor * channels, 3, padding=1))
                self.features.append(nn.ReLU())
                width = factor * channels
            self.features.append(nn.MaxPool2d(2))
        positions, hidden = _PATCH_FRAMES * _BANDS // 4 ** len(_STAGES), 64 * channels
        self.embeddings = nn.Sequential(
            *(nn.Linear(width * positions, hidden), nn.ReLU()),
            *(nn.Linear(hidden, hidden), nn.ReLU()),
            *(nn.Linear(hidden, EMBEDDING), nn.ReLU()),
        )
        for layer in self.modules():  # torch's default would let the signal die out in nine layers
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_uniform_(layer.weight)

    def forward(self, patches: Tensor) -> Tensor:
        maps = self.features(patches.reshape(-1, 1, _PATCH_FRAMES, _BANDS))
        # The weights come from TensorFlow, which keeps channels last.
        embeddings = self.embeddings(maps.permute(0, 2, 3, 1).flatten(1))
        return embeddings.reshape(-1, patches.shape[1], EMBEDDING).mean(1)


def _mel_filters() -> Tensor:
    """Unnormalised triangles (frequencies, bands), with straight sides on HTK's mel scale."""

    def mel(hertz: Tensor) -> Tensor:
        return 1127 * (hertz.double() / 700).log1p()

    bins = mel(torch.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE, dtype=torch.float64))
    lowest, highest = mel(torch.tensor([_LOWEST_HZ, _HIGHEST_HZ]))
    step = (highest - lowest) / (_BANDS + 1)
    centres = lowest + step * torch.arange(1, _BANDS + 1)
    return (1 - (bins[:, None] - centres).abs() / step).clamp(min=0).float()
