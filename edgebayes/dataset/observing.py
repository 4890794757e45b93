"""Features of labelled clips, by the runtime's own path, cached so that a run resumes."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from edgebayes.bundle import Bundle
from edgebayes.caches import mark_used, read_entry, trim, write_entry
from edgebayes.dataset.listing import Example
from edgebayes.errors import MediaError
from edgebayes.features import Extractor, Observation, Window
from edgebayes.files import cache_folder
from edgebayes.progress import Reporter

# One clip is decoded while the backbone works on another.
_CLIPS_AT_ONCE = 2
_MOST_DENSE_WINDOWS = 256  # of one clip
_MOST_BYTES_OF_OTHER_FEATURES = 2**31

_Stored = list[tuple[float | None, float | None, dict[str, tuple[bytes | None, str | None]]]]


@dataclass(frozen=True)
class Observed:
    """An example's windows. `digest` identifies its file by content."""

    example: Example
    digest: int
    windows: list[Window]


def observe_clips(
    extractor: Extractor,
    examples: Sequence[Example],
    reporter: Reporter,
    *,
    dense: bool = True,
    title: str = "Features",
) -> list[Observed]:
    """Observe each example. One that cannot be read is named in a warning and left out.

    `dense` windows are for learning from, so an even sample of a long clip's is enough.
    """
    folder = cache_folder(f"features/{extractor.fingerprint}{'-dense' * dense}")
    mark_used(folder)
    if extractor.media:
        trim(folder.parent, _MOST_BYTES_OF_OTHER_FEATURES, spare=folder)

    def observe(example: Example) -> Observed | MediaError:
        try:
            digest = file_digest(example.path)
            # A plain array is often its own features, and a copy costs more than it would save.
            entry = folder / f"{digest:016x}" if extractor.media else None
            windows = _recall(entry) if entry else None
            if windows is None:
                every = extractor.from_file(example.path, dense=dense)
                windows = _thinned(every) if dense else list(every)
                if entry:
                    _remember(entry, windows)
        except MediaError as error:
            return error
        return Observed(example, digest, windows)

    observed = []
    pool = ThreadPoolExecutor(_CLIPS_AT_ONCE)
    try:
        # With nothing to decode, threads would only take turns at the interpreter.
        results = pool.map(observe, examples) if extractor.media else map(observe, examples)
        for result in reporter.track(results, title, len(examples)):
            if isinstance(result, MediaError):
                reporter.warn(f"{result} It is left out.")
            else:
                observed.append(result)
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the whole queue
    return observed


def was_trained_on(bundle: Bundle, clip: Observed) -> bool:
    return bundle.trained_on is not None and np.uint64(clip.digest) in bundle.trained_on


def file_digest(path: Path) -> int:
    try:
        with path.open("rb") as file:
            return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
    except OSError as error:
        raise MediaError(f"Cannot read {path}: {error.strerror}.") from error


def _thinned(windows: Iterable[Window]) -> list[Window]:
    """Every window, or every second, or every fourth: as many as fit, and never more at a time."""
    kept, stride = [], 1
    for index, window in enumerate(windows):
        if index % stride == 0:
            kept.append(window)
        if len(kept) > _MOST_DENSE_WINDOWS:
            kept, stride = kept[::2], 2 * stride
    return kept


def _remember(entry: Path, windows: list[Window]) -> None:
    stored: _Stored = [
        (
            window.start,
            window.end,
            {
                name: (None if it.features is None else it.features.tobytes(), it.fault)
                for name, it in window.observations.items()
            },
        )
        for window in windows
    ]
    write_entry(entry, msgspec.msgpack.encode(stored), durable=False)


def _recall(entry: Path) -> list[Window] | None:
    try:
        stored = msgspec.msgpack.decode(read_entry(entry) or b"", type=_Stored)
    except msgspec.DecodeError:
        return None
    return [
        Window(
            start,
            end,
            {
                name: Observation(None if raw is None else np.frombuffer(raw, np.float32), fault)
                for name, (raw, fault) in observations.items()
            },
        )
        for start, end, observations in stored
    ]
