"""Slides a window over finite feeds of frames and sound."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from edgebayes.bundle import Windowing
from edgebayes.features.observation import BackboneTrack, Observation, Track, Window
from edgebayes.stopwatch import stage

_SLACK = 0.1  # seconds; codecs pad a track by about this much, which earns no window of its own
_AHEAD = 3  # windows; enough that no backbone waits for the reader or the consumer

Feeds = Mapping[str, Iterable[object]]


def slide(tracks: Mapping[str, Track], feeds: Feeds, windowing: Windowing) -> Iterator[Window]:
    """Windows one hop apart, and a last one that ends where the clip does.

    A clip shorter than a window gives one window of its own length. Each feed is read only as far
    as the current window, so memory does not depend on the clip's length.
    """
    for start, end in _spans(tracks, feeds, windowing):
        yield _window(
            start, end, {name: _plan(name, it, start, end) for name, it in tracks.items()}
        )


def slide_ahead(
    tracks: Mapping[str, Track], feeds: Feeds, windowing: Windowing
) -> Iterator[Window]:
    """The windows of `slide`, with each backbone on a thread of its own while this one reads on.

    Only this thread touches the feeds and the tracks. It runs a few windows ahead, from the
    second on, and an error in a feed comes after the windows that precede it.
    """
    lanes = {name: ThreadPoolExecutor(1, f"edgebayes-{name}") for name in tracks}

    def begin(name: str, start: float, end: float) -> Callable[[], Observation]:
        work = _plan(name, tracks[name], start, end)
        try:
            return lanes[name].submit(work).result
        except RuntimeError:  # no thread can be had, as after the main one has returned
            return work

    spans = _spans(tracks, feeds, windowing)
    begun: deque[Callable[[], Window]] = deque()
    failure = None
    try:
        for ahead in itertools.chain([0], itertools.repeat(_AHEAD)):
            try:
                for start, end in itertools.islice(spans, ahead + 1 - len(begun)):
                    results = {name: begin(name, start, end) for name in tracks}
                    begun.append(partial(_window, start, end, results))
            except Exception as error:
                failure, spans = error, iter(())
            if not begun:
                break
            with stage("waiting"):
                window = begun.popleft()()
            yield window
    finally:
        for lane in lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)
    if failure:
        raise failure


def last_span(windowing: Windowing, given: int, reached: float) -> tuple[float, float] | None:
    """The window that ends with a feed at `reached` seconds, if the `given` ones leave it any."""
    covered = (given - 1) * windowing.hop + windowing.length
    if given and reached <= covered + _SLACK:
        return None
    return max(0.0, reached - windowing.length), reached


def _spans(
    tracks: Mapping[str, Track], feeds: Feeds, windowing: Windowing
) -> Iterator[tuple[float, float]]:
    """The start and end of each window, given once the tracks have been fed that far."""
    readers = {name: iter(feeds.get(name, ())) for name in tracks}

    def read_until(time: float) -> float:
        for name, track in tracks.items():
            with stage("decoding"):
                while track.end < time and (item := next(readers[name], None)) is not None:
                    with stage("preprocessing", name):
                        track.push(item)
        return max(track.end for track in tracks.values())

    for index in itertools.count():
        start = index * windowing.hop
        end = start + windowing.length
        reached = read_until(end)
        if reached < end - 1e-6:
            if span := last_span(windowing, index, reached):
                yield span
            return
        yield start, end


def _plan(name: str, track: Track, start: float, end: float) -> Callable[[], Observation]:
    """Take a window from a track, and return what remains to be done for it."""
    with stage("preprocessing", name):
        if not isinstance(track, BackboneTrack):
            observation = track.observe(start, end)
            return lambda: observation
        encode = track.excerpt(start, end)

    def finish() -> Observation:
        with stage("preprocessing", name):
            return encode()

    return finish


def _window(start: float, end: float, parts: Mapping[str, Callable[[], Observation]]) -> Window:
    return Window(round(start, 6), round(end, 6), {name: part() for name, part in parts.items()})
