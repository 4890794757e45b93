"""Marks the stages of a prediction, so that `bench` can time the code that really runs."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter

Mark = tuple[str, Hashable]  # a kind of work, and the modality, graph or head that it is for

_UNTIMED = nullcontext()
_running: "Stopwatch | None" = None


def stage(kind: str, of: Hashable = None) -> AbstractContextManager[None]:
    """A block that counts towards a stage while a stopwatch runs. It must not span a `yield`."""
    return _UNTIMED if _running is None else _running.block((kind, of))


class Stopwatch:
    """Adds up the seconds of the marks that it has `names` for, in every thread.

    A block's time leaves out that of the named blocks inside it.
    """

    def __init__(self, names: Mapping[Mark, str]) -> None:
        self._names = names
        self._spent: list[tuple[str, float]] = []
        self._thread = threading.local()

    def __enter__(self) -> "Stopwatch":
        global _running
        _running = self
        return self

    def __exit__(self, *_: object) -> None:
        global _running
        _running = None

    def block(self, mark: Mark) -> AbstractContextManager[None]:
        return self._time(self._names[mark]) if mark in self._names else _UNTIMED

    def lap(self) -> dict[str, float]:
        """The seconds of each stage since the last lap."""
        spent, self._spent = self._spent, []
        totals: dict[str, float] = defaultdict(float)
        for name, seconds in spent:
            totals[name] += seconds
        return totals

    @contextmanager
    def _time(self, name: str) -> Iterator[None]:
        counted, start = getattr(self._thread, "counted", 0.0), perf_counter()
        try:
            yield
        finally:
            seconds = perf_counter() - start
            inside = getattr(self._thread, "counted", 0.0) - counted
            self._thread.counted = counted + seconds
            self._spent.append((name, seconds - inside))
