"""Writes a copy of a clip with its predictions drawn on it."""

import bisect
import heapq
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from edgebayes.display.overlay import annotate
from edgebayes.errors import InputError
from edgebayes.files import StrPath
from edgebayes.media import Frame, Sound, open_clip, write_clip
from edgebayes.media.writing import BACKDROP
from edgebayes.runtime import Prediction

_BACKDROP_SECONDS = 0.1


def annotate_clip(source: StrPath, predictions: Iterable[Prediction], output: StrPath) -> None:
    """Copy `source` with its sound, showing on each frame the window centred nearest to it."""
    timeline = list(predictions)
    if not timeline:
        raise InputError(f"There are no predictions to draw on {source}.")
    middles = [((it.start or 0) + (it.end or 0)) / 2 for it in timeline]
    changes = [(before + after) / 2 for before, after in itertools.pairwise(middles)]
    with open_clip(source) as clip:
        frames, sounds = iter(clip.frames), iter(clip.sounds)
        sound = next(sounds, None)
        frame = next(frames, None) or next(frames := _backdrops(timeline[-1].end or 0))
        height, width = frame.pixels().shape[:2]
        items: Iterable[Frame | Sound] = heapq.merge(
            itertools.chain([frame], frames),
            itertools.chain([sound] if sound else [], sounds),
            key=lambda item: item.time,
        )
        rate = sound.sample_rate if sound else None
        with write_clip(output, size=(width, height), sample_rate=rate) as writer:
            for item in items:
                if isinstance(item, Sound):
                    writer.place_sound(item)
                else:
                    prediction = timeline[bisect.bisect(changes, item.time)]
                    writer.add_frame(item.time, annotate(item.pixels(), prediction))


def _backdrops(duration: float) -> Iterator[Frame]:
    for time in np.arange(0, max(duration, _BACKDROP_SECONDS), _BACKDROP_SECONDS).tolist():
        yield Frame(time, time + _BACKDROP_SECONDS, lambda: BACKDROP)
