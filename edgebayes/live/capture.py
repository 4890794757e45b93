"""Runs sources, each on a thread of its own, and puts what they deliver on one clock."""

import dataclasses
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from edgebayes.media import Frame

_RELEASE_SECONDS = 0.7  # a read that is blocked for longer ends in the background


@dataclass
class Counters:
    """What became of one modality's frames or blocks of sound, and how often it was `reopened`."""

    received: int = 0
    dropped: int = 0
    reopened: int = 0


@dataclass(eq=False)
class Inlet:
    """Where one modality's items come in. An item is a dataclass with a `time` and an `end`.

    `listeners` are called on the source's thread and must not keep it waiting. `suspect` is
    the fault while what arrives is frozen or silent, which asks a sensor to reconnect.
    """

    kind: str
    source: "Source"
    listeners: list[Callable[[Any], None]] = field(default_factory=list)
    counters: Counters = field(default_factory=Counters)
    connected: bool = True
    suspect: str | None = None
    finished: bool = False


class Source(ABC):
    """Something that delivers items as they happen. Nothing is opened until it is streamed."""

    kinds: ClassVar[tuple[str, ...] | None]  # None stands for any
    punctual: ClassVar[bool] = True  # whether being late is a fault, or just a reason to wait
    name: str

    @abstractmethod
    def run(self, link: "Link") -> None:
        """Open, tell `link.opened`, and deliver until `link.stopping` is set or nothing is left."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


@dataclass(eq=False)
class Link:
    """A source's side of a capture. `interrupt` is called on closing, to end a blocked read."""

    capture: "Capture"
    inlets: Mapping[str, Inlet]
    stopping: threading.Event
    opened: Future[None] = field(default_factory=Future)
    interrupt: Callable[[], None] = lambda: None

    def deliver(self, inlet: Inlet, item: Any, origin: float | None = None) -> None:
        """Pass on an item timed by `time.monotonic`, or by a clock that started at `origin`."""
        shift = self.capture.origin if origin is None else origin
        if item.end <= shift or self.stopping.is_set():
            return
        times = {"time": item.time - shift}
        if isinstance(item, Frame):
            times["end"] = item.end - shift
        item = dataclasses.replace(item, **times)
        inlet.counters.received += 1
        for listener in inlet.listeners:
            listener(item)


class Capture:
    """Sources that deliver to inlets, named by modality. Time zero is when the last one opened."""

    def __init__(self, inlets: Mapping[str, Inlet]) -> None:
        self.inlets = inlets
        self.origin = math.inf
        self.started = threading.Event()
        self.stopping = threading.Event()
        self._failure: BaseException | None = None
        self._links: dict[threading.Thread, Link] = {}

    def open(self) -> Self:
        """Open every source, side by side. If one fails, the others are released."""
        for source in dict.fromkeys(inlet.source for inlet in self.inlets.values()):
            own = {name: it for name, it in self.inlets.items() if it.source is source}
            link = Link(self, own, self.stopping)
            name = f"edgebayes {source!r}"
            thread = threading.Thread(target=self._run, args=(source, link), name=name, daemon=True)
            self._links[thread] = link
        try:
            for thread in self._links:
                thread.start()
            for link in self._links.values():
                link.opened.result()
        except BaseException:
            self.close()
            raise
        self.origin = time.monotonic()
        self.started.set()
        return self

    def now(self) -> float:
        return time.monotonic() - self.origin

    def check(self) -> None:
        """Raise, on the caller's thread, whatever ended a source's."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self.stopping.set()
        self.started.set()
        for link in self._links.values():
            link.interrupt()
        deadline = time.monotonic() + _RELEASE_SECONDS
        for thread in self._links:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(deadline - time.monotonic())

    def _run(self, source: Source, link: Link) -> None:
        try:
            source.run(link)
        except BaseException as error:
            if link.opened.done():
                self._failure = error
            else:
                link.opened.set_exception(error)
        finally:
            for inlet in link.inlets.values():
                inlet.finished = True
