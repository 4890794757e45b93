"""A file played at its real speed, as if by sensors."""

import functools
import heapq
import os
from collections.abc import Iterable
from dataclasses import replace

from edgebayes.errors import InputError
from edgebayes.files import StrPath
from edgebayes.live.capture import Link, Source
from edgebayes.media import Frame, Sound, open_clip


class Replay(Source):
    """The picture and sound of a media file. The stream ends where the file does."""

    kinds = ("video", "audio")
    punctual = False

    def __init__(self, path: StrPath) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Expected a file name, got {type(path).__name__}.")
        if "://" in str(path):
            raise InputError("Only a file can be replayed. Open a URL as a camera.")
        self.name = os.fspath(path)

    def run(self, link: Link) -> None:
        with open_clip(self.name, threads=1) as clip:
            link.opened.set_result(None)
            link.capture.started.wait()
            tracks: dict[str, Iterable[Frame | Sound]] = {
                "video": clip.frames,
                "audio": clip.sounds,
            }
            wanted = {inlet.kind for inlet in link.inlets.values()}
            for item in heapq.merge(*(tracks[kind] for kind in sorted(wanted)), key=_due):
                if link.stopping.wait(max(0, _due(item) - link.capture.now())):
                    return
                kind = "video" if isinstance(item, Frame) else "audio"
                if isinstance(item, Frame):
                    item = replace(item, pixels=functools.cache(item.pixels))
                for inlet in link.inlets.values():
                    if inlet.kind == kind:
                        link.deliver(inlet, item, origin=0)


def _due(item: Frame | Sound) -> float:
    return item.time if isinstance(item, Frame) else item.end
