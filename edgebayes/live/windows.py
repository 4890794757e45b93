"""Slides a window along the clock, over whatever the sources have delivered."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from edgebayes.errors import InputError
from edgebayes.features import MISSING, Extractor, Window
from edgebayes.features.audio import AudioEncoder
from edgebayes.features.sequence import SequenceEncoder
from edgebayes.features.video import VideoEncoder
from edgebayes.features.windows import last_span
from edgebayes.live.capture import Capture, Inlet, Source
from edgebayes.live.channel import Channel

_KINDS: dict[type, str] = {
    VideoEncoder: "video",
    AudioEncoder: "audio",
    SequenceEncoder: "sequence",
}
_GRACE = 0.2  # seconds that a window waits for a sensor that is running late
_POLL = 0.004
_HEAD_START = 0.4  # of a hop; by then a window's frames have come, at the default rate


def names_a_source(values: Iterable[object]) -> bool:
    return any(isinstance(value, Source) for value in values)


def modality_kinds(extractor: Extractor) -> dict[str, str]:
    """The kind of item that each modality takes from a live source."""
    if not extractor.media:
        raise InputError("This model takes single arrays, so it cannot follow a live source.")
    return {name: _KINDS[type(encoder)] for name, encoder in extractor.media.items()}


class LiveWindows:
    """Opens sources and gives a window every hop: always the newest, never a backlog.

    `listeners` hear the first video and the first audio modality, as an `Inlet`'s do.
    """

    def __init__(
        self,
        extractor: Extractor,
        sources: Iterable[Any],
        named: Mapping[str, Any],
        listeners: Sequence[Callable[[Any], None]] = (),
    ) -> None:
        kinds = modality_kinds(extractor)
        assert extractor.windowing  # every model with tracks has one
        inlets = {
            name: Inlet(kinds[name], source) for name, source in _assign(kinds, sources, named)
        }
        self._absent = dict.fromkeys(extractor.names, MISSING)
        self._windowing = extractor.windowing
        self._length, self._hop = extractor.windowing.length, extractor.windowing.hop
        self._channels = {
            name: Channel(inlet, extractor.media[name].track, extractor.windowing)
            for name, inlet in inlets.items()
        }
        self._frame_by_frame = [
            self._channels[name]
            for name, encoder in extractor.media.items()
            if name in inlets and isinstance(encoder, VideoEncoder) and encoder.spec.per_frame
        ]
        for kind in ("video", "audio"):
            for inlet in [it for it in inlets.values() if it.kind == kind][:1]:
                inlet.listeners.extend(listeners)
        self._index = 0
        self._ended = False
        self.skipped = 0
        self.name = " + ".join(dict.fromkeys(inlet.source.name for inlet in inlets.values()))
        self.capture = Capture(inlets).open()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Window:
        newest = math.floor((self._present() - self._length) / self._hop)
        if newest > self._index:
            self.skipped += newest - self._index
            self._index = newest
        start = self._index * self._hop
        end = start + self._length
        if not self._index:
            self._rehearse(end - self._hop)
        self._embed_early(start, end - _HEAD_START * self._hop)
        self._wait_for(end)
        if self._is_finished() and (reached := self._reached()) < end - 1e-6:
            self._ended = True
            if not reached or not (span := last_span(self._windowing, self._index, reached)):
                raise StopIteration
            start, end = span
        self._index += 1
        seen = {name: channel.observe(start, end) for name, channel in self._channels.items()}
        return Window(round(start, 6), round(end, 6), self._absent | seen)

    def close(self) -> None:
        self.capture.close()

    def _rehearse(self, end: float) -> None:
        """Do most of the first window's work early, as its predecessor would have."""
        self._wait_for(end)
        for channel in self._channels.values():
            channel.observe(0.0, end)

    def _embed_early(self, start: float, until: float) -> None:
        """Embed a window's frames before it ends, so that only the sound is left to do then."""
        if not self._frame_by_frame or self.capture.now() > until:
            return
        self._wait_for(until)
        for channel in self._frame_by_frame:
            # A file's last window starts up to a hop earlier, so nothing of that is forgotten.
            channel.prepare(max(0.0, start - self._hop), until)

    def _wait_for(self, end: float) -> None:
        while not (self._ended or self.capture.stopping.is_set()):
            finished = self._is_finished()
            self.capture.check()
            early = end - self.capture.now()
            if finished or (early <= 0 and not self._is_awaited(end, -early)):
                return
            self.capture.stopping.wait(min(early, 0.1) if early > 0 else _POLL)
        raise StopIteration

    def _is_awaited(self, end: float, late: float) -> bool:
        expected = [it for it in self._channels.values() if it.is_expected(end)]
        if any(it.inlet.source.punctual for it in expected) and late < _GRACE:
            return True
        # A file's shorter track never arrives; that shows once the other is well past the end.
        files = [it for it in expected if not it.inlet.source.punctual]
        return any(self._reached(it.inlet.source) < end + _GRACE for it in files)

    def _present(self) -> float:
        """The time by the clock, unless a file is behind it or every source has finished."""
        if self._is_finished():
            return self._reached()
        inlets = self.capture.inlets.values()
        files = [it.source for it in inlets if not (it.source.punctual or it.finished)]
        return min([self.capture.now(), *map(self._reached, files)])

    def _reached(self, source: Source | None = None) -> float:
        return max(it.end for it in self._channels.values() if source in (None, it.inlet.source))

    def _is_finished(self) -> bool:
        return all(inlet.finished for inlet in self.capture.inlets.values())


def _assign(
    kinds: Mapping[str, str], sources: Iterable[Any], named: Mapping[str, Any]
) -> list[tuple[str, Source]]:
    """Pair modalities with sources: those named first, then the rest by kind, in order."""
    sources = [source for source in sources if source is not None]
    assigned = {name: source for name, source in named.items() if source is not None}
    for source in (*sources, *assigned.values()):
        if not isinstance(source, Source):
            raise InputError(
                f"A live source cannot be mixed with {type(source).__name__}. "
                "Play a file with Replay, and push arrays through a Feed."
            )
    for name, source in assigned.items():
        if name not in kinds or not _offers(source, kinds[name]):
            raise InputError(f"{source!r} cannot be {name}=: this model takes {_takes(kinds)}.")
    # As in a file, a spare track is no error, so one program serves any model.
    useful = [it for it in sources if any(_offers(it, kind) for kind in kinds.values())]
    if not (useful or assigned):
        raise InputError(f"This model takes {_takes(kinds)}, and got {sources or 'no source'}.")
    for source in sorted(useful, key=lambda it: len(it.kinds or ()) or math.inf):
        free = [name for name in kinds if name not in assigned and _offers(source, kinds[name])]
        if not free:
            raise InputError(f"This model has no use for {source!r}: it takes {_takes(kinds)}.")
        is_alone = sum(type(other) is type(source) for other in sources) == 1
        assigned |= dict.fromkeys(free if is_alone else free[:1], source)
    return [(name, assigned[name]) for name in kinds if name in assigned]


def _offers(source: Source, kind: str) -> bool:
    return source.kinds is None or kind in source.kinds


def _takes(kinds: Mapping[str, str]) -> str:
    return " and ".join(
        name if name == kind else f"{name} ({kind})" for name, kind in kinds.items()
    )
