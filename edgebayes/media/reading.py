"""Reads a media file by its timestamps, a little at a time."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from edgebayes.cores import available_cores
from edgebayes.errors import InputError, MediaError
from edgebayes.files import StrPath
from edgebayes.media.arrays import as_mono
from edgebayes.media.skipping import triage
from edgebayes.media.timed import LONGEST_PAUSE, Clip, Frame, Pixels, Sound

_LAST_FRAME_SECONDS = 0.25  # how far a track's stated end may lie beyond its last frame
_CLOCK_RESET = 0.5  # seconds; a longer step back is the joint between two recordings
_MOST_THREADS = 16  # as FFmpeg advises
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would render these as video
_TURNS = {
    90: cv2.ROTATE_90_COUNTERCLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_CLOCKWISE,
}


@contextmanager
def open_clip(
    path: StrPath, threads: int | None = None, rates: Collection[float] = ()
) -> Iterator[Clip]:
    """The main video and audio tracks of a file. A track that it lacks is empty.

    If the frames are to be sampled at `rates` a second, others may be left out.
    """
    with ExitStack() as stack:
        # Each track has its own reader, so neither queues up however the file is interleaved.
        video = _main_stream(stack.enter_context(_open(path)), "video")
        # FFmpeg decodes a few frames to learn about a file, which the second reader can do without.
        options = {"skip_frame": "all"} if video else {}
        audio = _main_stream(stack.enter_context(_open(path, **options)), "audio")
        origin = min(_start(stream) for stream in _present(path, video, audio))
        yield Clip(
            _frames(path, video, origin, threads, rates) if video else (),
            _sounds(path, audio, origin) if audio else (),
        )


@dataclass(frozen=True)
class Contents:
    """What a file says that it holds. `duration` is in seconds."""

    has_video: bool
    has_sound: bool
    duration: float | None


def probe(path: StrPath) -> Contents:
    """Read a file's header, without decoding it."""
    with _open(path) as container:
        video, audio = (_main_stream(container, kind) for kind in ("video", "audio"))
        _present(path, video, audio)
        duration = container.duration / av.time_base if container.duration else None
        return Contents(video is not None, audio is not None, duration)


def _open(path: StrPath, **options: str) -> InputContainer:
    file = Path(path)
    with _decoding(path):
        if not file.is_file():
            raise InputError("it is a folder" if file.is_dir() else "there is no such file")
        if not file.stat().st_size:
            raise InputError("it is empty")
        # A name is never a URL, and a playlist cannot reach for one.
        return av.open(
            f"file:{file}",
            options=options,
            container_options={"protocol_whitelist": "file"},
        )


@contextmanager
def _decoding(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (av.InvalidDataError, av.EOFError) as error:
        raise MediaError(f"Cannot read {path}: it is truncated, damaged or not media.") from error
    except (av.FFmpegError, OSError) as error:
        raise MediaError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError as error:
        raise MediaError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error


def _main_stream(container: InputContainer, kind: Any) -> Any:
    stream = container.streams.best(kind)
    if stream is None or container.format.name in _TEXT_FORMATS:
        return None
    return None if stream.disposition & Disposition.attached_pic else stream  # album art


def _present(path: StrPath, *streams: Any) -> list[Any]:
    present = [stream for stream in streams if stream is not None]
    if not present:
        raise MediaError(f"Cannot read {path}: it holds neither video nor sound.")
    return present


def _start(stream: Any) -> float:
    return float((stream.start_time or 0) * stream.time_base)


def _decode(
    stream: Any, origin: float, rates: Collection[float] = ()
) -> Iterator[tuple[float, float, Any]]:
    """Each decoded frame of a stream, after its start and end in seconds from `origin`."""
    if stream.codec_context is None:
        raise InputError(f"there is no decoder for its {stream.type}")
    tick, is_sound = float(stream.time_base), stream.type == "audio"
    time = end = 0.0
    packets = 0
    for packet, is_needed in triage(stream, origin, rates):
        packets += packet.size > 0
        for frame in packet.decode() if is_needed else ():
            previous = time
            time = end if frame.pts is None else frame.pts * tick - origin
            if end and time <= previous:
                if previous - time > _CLOCK_RESET:
                    origin -= end - time
                time = end
            elif end and time - end > LONGEST_PAUSE:
                origin, time = origin + time - end, end
            if is_sound:
                end = time + frame.samples / frame.sample_rate
            else:
                end = time + (frame.duration * tick or time - previous or 1 / 30)
            yield time, end, frame
    if _promises_more(stream, packets, origin + end):
        raise InputError("it is truncated")


def _promises_more(stream: Any, packets: int, end: float) -> bool:
    """Whether a track's header goes on past what was read, in the formats that state it exactly."""
    if "mp4" in stream.container.format.name:
        return packets < len(stream.index_entries)
    stated = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))
    if not stated or "matroska" not in stream.container.format.name:
        return False
    hours, minutes, seconds = map(float, stated.groups())
    return end < 3600 * hours + 60 * minutes + seconds - _LAST_FRAME_SECONDS


def _frames(
    path: StrPath, stream: Any, origin: float, threads: int | None, rates: Collection[float]
) -> Iterator[Frame]:
    reformatter = VideoReformatter()

    def upright(frame: av.VideoFrame) -> Pixels:
        with _decoding(path):
            pixels = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        turn = _TURNS.get(round(frame.rotation / 90) * 90 % 360)
        return np.asarray(pixels if turn is None else cv2.rotate(pixels, turn), np.uint8)

    if (decoder := stream.codec_context) is not None:
        # A skipped frame takes up a thread's turn too, so FFmpeg's number would leave cores idle.
        plenty = min(2 * (available_cores() + 1), _MOST_THREADS) if rates else 0
        decoder.thread_type, decoder.thread_count = "AUTO", threads or plenty
    with _decoding(path):
        for time, end, frame in _decode(stream, origin, rates):
            yield Frame(time, end, partial(upright, frame))


def _sounds(path: StrPath, stream: Any, origin: float) -> Iterator[Sound]:
    with _decoding(path):
        for time, _, frame in _decode(stream, origin):
            if frame.samples:
                raw = frame.to_ndarray()
                channels = raw.T if frame.format.is_planar else raw.reshape(frame.samples, -1)
                yield Sound(time, as_mono(channels), frame.sample_rate)
