"""Where edgebayes keeps its cache, and how it writes a file: whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from edgebayes.errors import InputError

StrPath = str | os.PathLike[str]


def cache_folder(purpose: str) -> Path:
    """A folder under `$EDGEBAYES_CACHE` or the user's cache, safe to delete at any time."""
    root = os.environ.get("EDGEBAYES_CACHE") or platformdirs.user_cache_dir("edgebayes")
    folder = Path(root, purpose)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_writable(path: StrPath) -> None:
    """Refuse a destination now, rather than after the work that was to be saved there."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")


@contextmanager
def replacing(path: StrPath, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that becomes `path` if the block succeeds.

    Devices lose power, and a rename may reach the disk before the content. `durable` waits for it.
    """
    check_writable(path)
    path = Path(path)
    partial = path.with_name(f".partial-{secrets.token_hex(6)}{path.suffix}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
