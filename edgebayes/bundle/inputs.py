"""What each modality takes, and how that is prepared for its backbone."""

from typing import Literal

from edgebayes.bundle.record import Graph, Record, require
from edgebayes.bundle.sequence import SequenceInput

MAX_WINDOW_SECONDS = 60.0


class ArrayInput(Record, frozen=True, tag="array"):
    """One example of a fixed `shape`. The backbone takes it with a leading batch axis."""

    shape: tuple[int, ...]
    dtype: Literal["float32", "int64"] = "float32"

    def __post_init__(self) -> None:
        require(self.shape and min(self.shape) > 0, f"{self.shape} is not a usable input shape")


class VideoInput(Record, frozen=True, tag="video"):
    """Frames taken `fps` times a second and resized. Scaling to floats is the backbone's job.

    With `per_frame`, the backbone takes RGB uint8 (1, height, width, 3) for one frame in every
    `stride`, and the runtime pools its embeddings with the movement between all frames. Otherwise
    it takes the window's frames at once, as (1, frames, height, width, 3). With `expects_motion`,
    a picture in which nothing moves is a frozen camera rather than a still scene.
    """

    height: int
    width: int
    fps: float
    per_frame: bool
    fit: Literal["stretch", "crop"] = "stretch"
    expects_motion: bool = True
    stride: int = 1

    def __post_init__(self) -> None:
        require(0 < self.height <= 4096 and 0 < self.width <= 4096, "frames must be 1 to 4096 px")
        require(0 < self.fps <= 240, f"the frame rate must lie in (0, 240], got {self.fps}")
        require(self.stride > 0, "the stride must be positive")

    def frames_in(self, seconds: float) -> int:
        return max(1, round(self.fps * seconds))


class AudioInput(Record, frozen=True, tag="audio"):
    """A window of mono sound in -1..1, as float32 (1, samples).

    `front_end` turns that into what the backbone takes. It always runs in float32 on the CPU,
    because a power spectrum does not fit in the float16 of an accelerator.
    """

    sample_rate: int
    front_end: Graph | None = None

    def __post_init__(self) -> None:
        require(1_000 <= self.sample_rate <= 192_000, "the sample rate must be 1 to 192 kHz")


Input = ArrayInput | VideoInput | AudioInput | SequenceInput


class Windowing(Record, frozen=True):
    """A stream gets a prediction every `hop` seconds, about the last `length` seconds."""

    length: float
    hop: float

    def __post_init__(self) -> None:
        require(
            0.01 <= self.hop <= self.length <= MAX_WINDOW_SECONDS,
            f"windows need 0.01 <= hop <= length <= {MAX_WINDOW_SECONDS:g} seconds, "
            f"got a hop of {self.hop:g} and a length of {self.length:g}",
        )
