"""What each sensor offers about one stretch of time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from edgebayes.bundle import Floats


@dataclass(frozen=True, slots=True)
class Observation:
    """The features (F,) that a head takes, or the `fault` that keeps a sensor from giving any."""

    features: Floats | None = None
    fault: str | None = None


MISSING = Observation(fault="missing")


@dataclass(frozen=True, slots=True)
class Window:
    """An observation for every modality. Times are in seconds, and None for plain arrays."""

    start: float | None
    end: float | None
    observations: Mapping[str, Observation]


class Track(Protocol):
    """The recent past of one sensor. It holds little more than one window."""

    @property
    def end(self) -> float:
        """The time up to which it has been fed."""

    def push(self, item: Any) -> None:
        """Take the next frame or sound."""

    def observe(self, start: float, end: float) -> Observation:
        """Describe a window and forget what came before it."""


class BackboneTrack(ABC):
    """A track that can leave the costly part of a window to another thread."""

    @abstractmethod
    def excerpt(self, start: float, end: float) -> Callable[[], Observation]:
        """`observe`, up to the work that needs the track no more, which is returned."""

    def observe(self, start: float, end: float) -> Observation:
        return self.excerpt(start, end)()
