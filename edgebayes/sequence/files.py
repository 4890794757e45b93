"""Reads sequences from `.npy`, `.npz` and `.csv` files."""

import csv
import io
import math
import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle.sequence import Doubles
from edgebayes.errors import InputError, MediaError
from edgebayes.files import StrPath
from edgebayes.text import plain_spelling

SEQUENCE_SUFFIXES = (".csv", ".tsv", ".npy", ".npz")
MAX_CSV_BYTES = 2**26

_SEPARATORS = "\t;|, "
_SNIFFED_LINES = 200
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "?"}
# When a frame was taken says nothing about the action, and would differ on the day.
_CLOCK = re.compile(
    r"(t|ts|time|time ?stamp|date|date ?time|seconds|frame|sample|index|unnamed: 0)"
    r"([ _]?(id|index|no|number|elapsed)|[ _]*[(\[]?(s|sec|ms|us|ns)[)\]]?)?"
)


@dataclass(frozen=True)
class Recording:
    """`frames` (frames, ...), and the names of their `columns` if the file had a header."""

    frames: NDArray[Any]
    columns: tuple[str, ...] | None = None

    def arranged(self, columns: tuple[str, ...] | None, channels: int) -> NDArray[Any]:
        """The frames as a model takes them: in the order of `columns`, if both sides have names."""
        if columns is None or self.columns is None:
            spare = self.frames.shape[1:] == (channels + 1,) and self.frames.dtype.kind == "f"
            if spare and np.isnan(self.frames[:, -1]).all():
                return self.frames[:, :-1]  # every line ended with a separator
            return self.frames
        if absent := [name for name in columns if name not in self.columns]:
            raise InputError(f"it has no column {absent[0]!r}, only {', '.join(self.columns)}")
        return self.frames[:, [self.columns.index(name) for name in columns]]


def read_recordings(path: StrPath, name: str) -> dict[str, Recording]:
    """The arrays of an `.npz` file by their own names, or any other file's one as `name`."""
    path = Path(path)
    try:
        if path.suffix.lower() not in (".npy", ".npz"):
            return {name: _read_table(path)}
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return {name: Recording(stored)}
        with stored:
            return {key: Recording(np.asarray(array)) for key, array in stored.items()}
    except UnicodeDecodeError as error:
        raise MediaError(f"Cannot read {path}: it is not UTF-8. Save it as CSV UTF-8.") from error
    except (
        OSError,
        ValueError,
        EOFError,
        MemoryError,
        csv.Error,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise MediaError(f"Cannot read {path}: {cause}.") from error


def read_sequence(path: StrPath) -> NDArray[Any]:
    """The frames of a `.npy` or `.csv` file. In a table, an empty cell is NaN."""
    recordings = read_recordings(path, "")
    if len(recordings) != 1:
        raise MediaError(f"Cannot read {path}: it holds {len(recordings)} arrays, not one.")
    return recordings.popitem()[1].frames


def _read_table(path: Path) -> Recording:
    if path.stat().st_size > MAX_CSV_BYTES:
        raise InputError(f"it is over the {MAX_CSV_BYTES >> 20} MiB limit for CSV. Use .npy")
    text = path.read_text(encoding="utf-8-sig").removeprefix("# ")  # as numpy.savetxt has it
    separator = _separator(text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    # In a table of one column, an empty line is a missing value.
    keeps_blanks = separator not in text
    rows = [
        (reader.line_num, row)
        for row in reader
        if len(row) > 1 or "".join(row).strip() or keeps_blanks
    ]
    decimal = "." if separator == "," else ","
    width = Counter(len(row) or 1 for _, row in rows).most_common(1)[0][0] if rows else 0
    start = next((i for i, (_, row) in enumerate(rows) if _is_data(row, width, decimal)), None)
    if start is None:
        raise InputError("it has no row of numbers")
    if _counts_columns(rows[start][1]):
        header, rows = rows[start][1], rows[start + 1 :]
    else:
        header, rows = _header([row for _, row in rows[:start]], width), rows[start:]
    while rows and not "".join(rows[-1][1]).strip():
        rows.pop()
    if not header:
        return Recording(_numbers(rows, list(range(width)), width, decimal))

    names = dict(enumerate(map(plain_spelling, header)))
    kept = []
    for index in range(max(width, len(header))):
        name = names.get(index, "")
        cells = (cell for _, row in rows for cell in row[index : index + 1] if cell.strip())
        sample = [_number(cell, decimal) for cell in islice(cells, _SNIFFED_LINES)]
        is_text = set(sample) == {None}
        if name and not is_text and not _is_clock(name, sample):
            kept.append(index)
        elif index and not name and sample and not is_text:
            raise InputError(f"column {index + 1} has values but no name")
    if not kept:
        raise InputError("it has no column of measurements")
    columns = tuple(names[index] for index in kept)
    frames = _numbers(rows, kept, max(width, len(header)), decimal)
    return Recording(frames, columns if len(set(columns)) == len(columns) else None)


def _is_clock(name: str, values: list[float | None]) -> bool:
    if name in ("t", "index"):  # as likely to be a temperature, or a finger
        return all(a is not None and b is not None and a < b for a, b in pairwise(values))
    return bool(_CLOCK.fullmatch(name))


def _header(above: list[list[str]], width: int) -> list[str]:
    """The row of names among those above the data. Titles are narrower, and units come after."""
    filled = [sum(cell.strip().lower() not in _MISSING for cell in row) for row in above]
    full = [row for row, count in zip(above, filled, strict=True) if count == max(filled)]
    return full[0 if width > 2 else -1] if full and 2 * max(filled) >= width else []


def _separator(text: str) -> str:
    """The first that splits most lines."""
    lines = [line.strip() for line in text[:1_000_000].splitlines() if line.strip()]
    lines = lines[:_SNIFFED_LINES]
    return next(
        (it for it in _SEPARATORS if 2 * sum(it in line for line in lines) > len(lines)), ","
    )


def _number(cell: str, decimal: str) -> float | None:
    try:
        return float(cell.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan if cell.strip().lower() in _MISSING else None


def _is_data(row: list[str], width: int, decimal: str) -> bool:
    """Whether a row is full, and at least half of what it holds besides a time is numbers."""
    cells = (cell for cell in row if cell.strip().lower() not in _MISSING)
    numbers = [
        _number(cell, decimal) is not None for cell in cells if not re.search(r"\d:\d", cell)
    ]
    return (
        len(row) >= width - 1
        and any(numbers)
        and 2 * sum(numbers) >= len(numbers)
        and (len(row) >= width or all(numbers))
    )


def _counts_columns(row: list[str]) -> bool:
    """Whether this is the header 0, 1, 2, ... that pandas gives an array."""
    names = row[1:] if row[0] == "" else row
    return len(row) > 2 and names == [str(index) for index in range(len(names))]


def _numbers(
    rows: list[tuple[int, list[str]]], kept: list[int], width: int, decimal: str
) -> Doubles:
    frames = np.full((len(rows), len(kept)), np.nan)
    for frame, (line, row) in zip(frames, rows, strict=True):
        if not "".join(row).strip():
            continue
        if len(row) <= kept[-1] or "".join(row[width:]).strip():
            raise InputError(f"line {line} has {len(row)} values where others have {width}")
        values = [_number(row[index], decimal) for index in kept]
        if None in values:
            raise InputError(f"line {line}: {row[kept[values.index(None)]]!r} is not a number")
        frame[:] = values
    return frames
