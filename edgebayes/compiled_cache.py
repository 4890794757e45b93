"""Keeps compiled graphs between runs.

OpenVINO's own cache writes in place and checks nothing, so a power cut or a full disk could leave
it a broken entry to hand to a driver.
"""

import contextlib

from edgebayes.caches import mark_used, read_entry, trim, write_entry
from edgebayes.files import cache_folder

MAX_CACHE_BYTES = 2**31


def recall(key: str) -> bytes | None:
    """What was remembered under `key`, if it is still there and intact."""
    try:
        entry = cache_folder("compiled") / key
    except OSError:
        return None
    mark_used(entry)
    return read_entry(entry)


def remember(key: str, content: bytes | memoryview) -> None:
    """Keep `content` if there is room, in place of the entries that were used longest ago."""
    with contextlib.suppress(OSError):
        folder = cache_folder("compiled")
        write_entry(folder / key, content)
        trim(folder, MAX_CACHE_BYTES)
