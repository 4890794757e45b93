"""Entries of a cache on disk. No fault of a cache ever stops the work that it was to speed up.

An entry carries a checksum, so one that a power cut or a full disk broke counts as absent.
"""

import contextlib
import os
import shutil
import zlib
from pathlib import Path

from edgebayes.errors import InputError
from edgebayes.files import replacing

_CHECKSUM_BYTES = 4


def read_entry(entry: Path) -> bytes | None:
    """What was written there, if it is still there and intact."""
    try:
        with entry.open("rb", buffering=0) as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return content if content and checksum == _checksum(content) else None


def write_entry(entry: Path, content: bytes | memoryview, *, durable: bool = True) -> None:
    """Many small entries are not worth a wait for the disk each, so need not be `durable`."""
    with (
        contextlib.suppress(OSError, InputError),
        replacing(entry, durable=durable) as partial,
        partial.open("wb") as file,
    ):
        file.writelines([_checksum(content), content])


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def trim(folder: Path, most_bytes: int, spare: Path | None = None) -> None:
    """Remove the files or subfolders that were used longest ago, until the others fit."""
    with contextlib.suppress(OSError):
        used = {path: path.stat().st_mtime_ns for path in folder.iterdir() if path != spare}
        total = 0
        for path in sorted(used, key=used.__getitem__, reverse=True):
            total += sum(it.stat().st_size for it in (path.iterdir() if path.is_dir() else [path]))
            if total > most_bytes:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
