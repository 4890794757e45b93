"""The short-time spectrum that audio front ends start from."""

import math

import torch
from torch import Tensor, nn


class PowerSpectrum(nn.Module):
    """Sound (batch, samples) to squared magnitudes (batch, fft_size // 2 + 1, frames).

    The transform is a strided convolution, which every graph format and runtime has.
    """

    basis: Tensor

    def __init__(self, window_size: int, hop_size: int, fft_size: int) -> None:
        super().__init__()
        self.hop_size = hop_size
        frequencies = torch.arange(fft_size // 2 + 1, dtype=torch.float64)
        angles = 2 * math.pi / fft_size * frequencies[:, None] * torch.arange(window_size)
        basis = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(window_size)
        self.register_buffer("basis", basis[:, None].float(), persistent=False)

    def forward(self, sound: Tensor) -> Tensor:
        parts = nn.functional.conv1d(sound[:, None], self.basis, stride=self.hop_size)
        real, imaginary = parts.chunk(2, dim=1)
        return real * real + imaginary * imaginary
