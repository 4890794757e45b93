"""Slides a window over finite feeds of frames and sound."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from edgebayes.bundle import Windowing
from edgebayes.features.observation import Track, Window
from edgebayes.stopwatch import stage

_SLACK = 0.1  # seconds; codecs pad a track by about this much, which earns no window of its own


def slide(
    tracks: Mapping[str, Track], feeds: Mapping[str, Iterable[object]], windowing: Windowing
) -> Iterator[Window]:
    """Windows one hop apart, and a last one that ends where the clip does.

    A clip shorter than a window gives one window of its own length. Each feed is read only as far
    as the current window, so memory does not depend on the clip's length.
    """
    readers = {name: iter(feeds.get(name, ())) for name in tracks}

    def read_until(time: float) -> float:
        for name, track in tracks.items():
            with stage("decoding"):
                while track.end < time and (item := next(readers[name], None)) is not None:
                    with stage("preprocessing", name):
                        track.push(item)
        return max(track.end for track in tracks.values())

    def observe(start: float, end: float) -> Window:
        observations = {}
        for name, track in tracks.items():
            with stage("preprocessing", name):
                observations[name] = track.observe(start, end)
        return Window(round(start, 6), round(end, 6), observations)

    for index in itertools.count():
        start = index * windowing.hop
        end = start + windowing.length
        reached = read_until(end)
        if reached < end - 1e-6:
            if index == 0 or reached > end - windowing.hop + _SLACK:
                yield observe(max(0.0, reached - windowing.length), reached)
            return
        yield observe(start, end)
