"""Keeps compiled graphs between runs. No fault of the cache ever stops a load.

OpenVINO's own cache writes in place and checks nothing, so a power cut or a full disk could leave
it a broken entry to hand to a driver. These entries are written whole and carry a checksum.
"""

import contextlib
import zlib
from pathlib import Path

from edgebayes.errors import InputError
from edgebayes.files import cache_folder, replacing

MAX_CACHE_BYTES = 2**31

_CHECKSUM_BYTES = 4


def recall(key: str) -> bytes | None:
    """What was remembered under `key`, if it is still there and intact."""
    try:
        entry = cache_folder("compiled") / key
        with entry.open("rb", buffering=0) as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        entry.touch()
    return content if content and checksum == _checksum(content) else None


def remember(key: str, content: bytes | memoryview) -> None:
    """Keep `content` if there is room, in place of the entries that were used longest ago."""
    with contextlib.suppress(OSError, InputError):
        folder = cache_folder("compiled")
        with replacing(folder / key) as partial, partial.open("wb") as file:
            file.writelines([_checksum(content), content])
        _trim(folder)


def _trim(folder: Path) -> None:
    entries = {path: path.stat() for path in folder.iterdir()}
    total = 0
    for path in sorted(entries, key=lambda path: entries[path].st_mtime_ns, reverse=True):
        total += entries[path].st_size
        if total > MAX_CACHE_BYTES:
            path.unlink()


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
