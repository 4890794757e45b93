"""Features of labelled clips, by the runtime's own path, cached so that a run resumes."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from edgebayes.bundle import Bundle
from edgebayes.dataset.listing import Example
from edgebayes.errors import MediaError
from edgebayes.features import Extractor, Observation, Window
from edgebayes.files import cache_folder, replacing
from edgebayes.progress import Reporter

# One clip is decoded while the backbone works on another.
_CLIPS_AT_ONCE = 2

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
    """Observe each example. One that cannot be read is named in a warning and left out."""
    folder = cache_folder(f"features/{extractor.fingerprint}{'-dense' * dense}")

    def observe(example: Example) -> Observed | MediaError:
        try:
            digest = file_digest(example.path)
            # A plain array is often its own features, and a copy costs more than it would save.
            entry = folder / f"{digest:016x}" if extractor.media else None
            windows = _recall(entry) if entry else None
            if windows is None:
                windows = list(extractor.from_file(example.path, dense=dense))
                if entry:
                    _remember(entry, windows)
        except MediaError as error:
            return error
        return Observed(example, digest, windows)

    observed = []
    pool = ThreadPoolExecutor(_CLIPS_AT_ONCE)
    try:
        for result in reporter.track(pool.map(observe, examples), title, len(examples)):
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
    with replacing(entry) as partial:
        partial.write_bytes(msgspec.msgpack.encode(stored))


def _recall(entry: Path) -> list[Window] | None:
    try:
        stored = msgspec.msgpack.decode(entry.read_bytes(), type=_Stored)
    except (FileNotFoundError, msgspec.DecodeError):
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
