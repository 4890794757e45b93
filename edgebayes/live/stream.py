"""The iterator that `Model.stream` returns."""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Generic, Self, TypeVar

from edgebayes.features import Window
from edgebayes.live.capture import Counters
from edgebayes.live.windows import LiveWindows

Answer = TypeVar("Answer")


class Stream(Generic[Answer]):
    """An answer for each window, for `for` and `async for`.

    Its devices and files are released by `close`, which any thread may call, at the end of a
    `with` block, or when the last reference to it goes.
    """

    def __init__(self, windows: Iterator[Window], judge: Callable[[Window], Answer]) -> None:
        self.live = windows if isinstance(windows, LiveWindows) else None
        self._judge = judge
        self._turn = threading.Lock()
        if self.live:
            self._release = weakref.finalize(self, self.live.close)
            self._windows = windows
        else:
            # Taking the first window now makes a bad file or array an error at the call.
            self._windows = itertools.chain(list(itertools.islice(windows, 1)), windows)

    @property
    def counters(self) -> dict[str, Counters]:
        """For each live modality, the items received and dropped, and its reopenings."""
        inlets = self.live.capture.inlets if self.live else {}
        return {name: replace(inlet.counters) for name, inlet in inlets.items()}

    @property
    def skipped(self) -> int:
        """How many windows were passed over because the consumer was busy."""
        return self.live.skipped if self.live else 0

    def close(self) -> None:
        self._windows = iter(())
        if self.live:
            self._release()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Answer:
        try:
            with self._turn:
                return self._judge(next(self._windows))
        except Exception:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Answer:
        import asyncio

        answers = await asyncio.to_thread(lambda: list(itertools.islice(self, 1)))
        if not answers:
            raise StopAsyncIteration
        return answers[0]

    async def aclose(self) -> None:
        import asyncio

        await asyncio.to_thread(self.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
