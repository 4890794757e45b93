"""Records labelled takes into the folders that `train` reads."""

import contextlib
import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from edgebayes.errors import InputError
from edgebayes.files import StrPath
from edgebayes.live import Capture, Source
from edgebayes.live.capture import Inlet
from edgebayes.live.channel import Stillness
from edgebayes.media import Frame, Sound
from edgebayes.recording.recorder import Recorder
from edgebayes.text import plain_spelling

_LONGEST_SIDE = 640  # well above what a backbone takes
_LONGEST_GAP = 1.0  # seconds
_SETTLING = 0.1  # seconds for the last items to arrive


@dataclass(frozen=True)
class Take:
    """A saved clip, or no `path` if a sensor failed. `faults` says what was wrong, by modality."""

    path: Path | None
    faults: dict[str, str]


class Studio:
    """Keeps a camera and a microphone open, and records takes as CLIPS/LABEL/RECORDING/take-01.mp4.

    The takes of one label in one studio share a folder. That makes them a group, which training
    keeps on one side of a split, because they share a place, a light and a performer.
    """

    def __init__(self, clips: StrPath, sensors: Iterable[Source]) -> None:
        self._clips = Path(clips)
        self._folders: dict[str, Path] = {}
        self._rolling: tuple[Recorder, dict[str, _Coverage]] | None = None
        inlets = {kind: Inlet(kind, it, [self._add]) for it in sensors for kind in it.kinds or ()}
        self._capture = Capture(inlets).open()

    def record(self, label: str, seconds: float) -> Take:
        """Record from now. An interrupted take is discarded."""
        path = self._next_path(label)
        draft = path.with_name(f".{path.name}")
        start = self._capture.now()
        coverages = {kind: _Coverage(start) for kind in self._capture.inlets}
        try:
            with Recorder(draft, coverages, _LONGEST_SIDE, (start, start + seconds)) as recorder:
                self._rolling = recorder, coverages
                while self._capture.now() - start < seconds + _SETTLING:
                    self._capture.check()
                    time.sleep(0.02)
            faults = {kind: fault for kind, it in coverages.items() if (fault := it.fault(seconds))}
            if "stalled" in faults.values() or len(faults) == len(coverages):
                return Take(None, faults)
            return Take(draft.replace(path), faults)
        finally:
            self._rolling = None
            draft.unlink(missing_ok=True)

    def close(self) -> None:
        self._capture.close()
        for folder in self._folders.values():
            with contextlib.suppress(OSError):  # only if they are empty
                folder.rmdir()
                folder.parent.rmdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, item: Frame | Sound) -> None:
        if rolling := self._rolling:
            recorder, coverages = rolling
            recorder.add(coverages["video" if isinstance(item, Frame) else "audio"].watch(item))

    def _next_path(self, label: str) -> Path:
        if label not in self._folders:
            parent, stamp = label_folder(self._clips, label), time.strftime("%Y-%m-%d-%H%M%S")
            names = (f"{stamp}-{count}" if count > 1 else stamp for count in itertools.count(1))
            self._folders[label] = next(it for name in names if not (it := parent / name).exists())
            self._folders[label].mkdir(parents=True)
        paths = (self._folders[label] / f"take-{number:02}.mp4" for number in itertools.count(1))
        return next(path for path in paths if not path.exists())


def label_folder(clips: StrPath, label: str) -> Path:
    """Where a label's recordings go. Case and spacing do not make a new folder."""
    label = label.strip()
    if not label or label[0] == "." or not label.isprintable() or set(label) & set("/\\"):
        raise InputError(
            f"A label names a folder, so it cannot be empty, start with a dot or hold a slash: "
            f"got {label!r}."
        )
    if Path(clips).exists() and not Path(clips).is_dir():
        raise InputError(f"Cannot record into {clips}: it is not a folder.")
    wanted = plain_spelling(label)
    same = (it for it in sorted(Path(clips).glob("*/")) if plain_spelling(it.name) == wanted)
    return next(same, Path(clips, label))


class _Coverage:
    """Whether one sensor worked throughout a take."""

    def __init__(self, start: float) -> None:
        self._start = self._reached = start
        self._longest_gap = 0.0
        self._stillness = Stillness()
        self._has_sound: bool | None = None

    def watch(self, item: Frame | Sound) -> Frame | Sound:
        self._longest_gap = max(self._longest_gap, item.time - self._reached)
        self._reached = item.end
        if isinstance(item, Frame):
            return self._stillness.watch(item)
        self._has_sound = self._has_sound or bool(item.samples.min() < item.samples.max())
        return item

    def fault(self, seconds: float) -> str | None:
        gap = max(self._longest_gap, self._start + seconds - self._reached)
        if gap > min(_LONGEST_GAP, seconds / 2):
            return "stalled"
        if self._stillness.seconds > 0.75 * seconds:
            return "frozen"
        return "silent" if self._has_sound is False else None
