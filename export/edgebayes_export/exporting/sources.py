"""A module, with a description of what it takes."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from edgebayes.errors import InputError

Layout = Literal["CTHW", "TCHW", "THWC", "CHW"]


@dataclass(frozen=True)
class Video:
    """A window's RGB frames, `fps` a second, each pixel as `(value / 255 - mean) / std`.

    `layout` orders the module's axes after the batch: channels, time, height and width.
    "CHW" is a model of single images, whose window holds one frame.
    """

    height: int
    width: int
    fps: float
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    layout: Layout = "CTHW"
    fit: Literal["stretch", "crop"] = "stretch"

    def __post_init__(self) -> None:
        if self.layout not in get_args(Layout):
            raise InputError(f"layout must be one of {get_args(Layout)}, got {self.layout!r}.")
        if self.fit not in ("stretch", "crop"):
            raise InputError(f"fit must be 'stretch' or 'crop', got {self.fit!r}.")
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise InputError("mean and std need a value for each of R, G and B, and std above 0.")


@dataclass(frozen=True)
class Audio:
    """A window of mono sound (1, samples) in -1..1, which passes through `front_end` first.

    A spectrogram belongs in `front_end`: that runs in float32 whatever device the rest is on.
    """

    sample_rate: int
    front_end: nn.Module | None = None


@dataclass(frozen=True)
class Source:
    """One modality. `input` is `Video`, `Audio`, or an example with a batch axis of 1.

    By default, dropout is sampled where it is on in `module`, or everywhere if nothing else
    samples. `dropout=True` or `False` switches all of it on or off.

    A head with stick-breaking layers is pruned, rounded and packed unless `pack` is False, and any
    other variational head if it is True. What that does to the predictions is measured, and kept
    small, on `inputs`, a batch of real examples, or else on noisy copies of the one example.
    """

    module: nn.Module
    input: Video | Audio | Any
    dropout: bool | None = None
    pack: bool | None = None
    inputs: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError(f"Expected a torch.nn.Module, got {type(self.module).__name__}.")


class FramesToInput(nn.Module):
    """From the runtime's uint8 (1, frames, height, width, 3) to what the module takes."""

    def __init__(self, video: Video) -> None:
        super().__init__()
        self.layout = video.layout
        self.scale = 1 / (255 * torch.tensor(video.std))
        self.shift = -torch.tensor(video.mean) / torch.tensor(video.std)

    def forward(self, frames: Tensor) -> Tensor:
        pixels = frames.float() * self.scale + self.shift
        if self.layout == "CHW":
            return pixels[:, 0].permute(0, 3, 1, 2).contiguous()
        return pixels.permute(0, *(1 + "THWC".index(axis) for axis in self.layout)).contiguous()
