"""The encoder of a Whisper model as an audio backbone."""

import torch
from torch import Tensor, nn
from transformers import WhisperFeatureExtractor, WhisperModel, logging

from edgebayes_export.backbones.spectrum import PowerSpectrum


class WhisperLogMel(nn.Module):
    """Sound (batch, samples) at 16 kHz to Whisper's input (batch, bands, frames)."""

    filters: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        settings = WhisperFeatureExtractor.from_pretrained(name)
        self.margin = settings.n_fft // 2
        self.spectrum = PowerSpectrum(settings.n_fft, settings.hop_length, settings.n_fft)
        self.register_buffer("filters", torch.tensor(settings.mel_filters.T, dtype=torch.float32))

    def forward(self, sound: Tensor) -> Tensor:
        centred = nn.functional.pad(sound, (self.margin, self.margin), mode="reflect")
        level = (self.filters @ self.spectrum(centred)[..., :-1]).clamp(min=1e-10).log10()
        level = torch.maximum(level, level.amax(dim=(1, 2), keepdim=True) - 8)  # keep 80 dB
        return (level + 4) / 4


class WhisperEmbedding(nn.Module):
    """Log-mel frames, up to 30 s of them, to the mean and log deviation over time of every layer.

    The last layers are tuned to speech; other sounds are told apart better by the early ones.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        logging.set_verbosity_error()  # it warns about a decoder that is never used
        logging.disable_progress_bar()
        self.encoder = WhisperModel.from_pretrained(name, dtype=torch.float32).encoder

    def forward(self, log_mel: Tensor) -> Tensor:
        return self.pool(self.states(log_mel, len(self.encoder.layers))[1])

    def states(self, log_mel: Tensor, layers: int) -> tuple[Tensor, list[Tensor]]:
        """After so many `layers`: what the next one takes, and every state up to there."""
        encoder, gelu = self.encoder, nn.functional.gelu
        hidden = gelu(encoder.conv2(gelu(encoder.conv1(log_mel)))).transpose(1, 2)
        states = [hidden]
        hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
        for layer in encoder.layers[:layers]:
            hidden = layer(hidden, None)
            states.append(hidden)
        return hidden, states

    def pool(self, states: list[Tensor]) -> Tensor:
        """States (batch, time, width) to all their means, followed by all their deviations."""
        stacked = torch.cat(states, dim=2)
        mean = stacked.mean(dim=1, keepdim=True)
        deviation = ((stacked - mean).square().mean(dim=1) + 1e-8).sqrt()
        return torch.cat([mean[:, 0], (deviation + 1e-3).log()], dim=1)
