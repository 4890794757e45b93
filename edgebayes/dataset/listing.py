"""Lists labelled clips, from a folder for each label or from a CSV file."""

import csv
import io
import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from edgebayes.errors import InputError
from edgebayes.files import StrPath
from edgebayes.text import plain_spelling

MAX_TABLE_BYTES = 2**26

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
# What people keep beside their clips. Any other file is tried, and named if it cannot be read.
_NOT_CLIPS = {
    ".txt",
    ".md",
    ".json",
    ".xml",
    ".yaml",
    ".srt",
    ".vtt",
    ".db",
    ".ini",
    ".log",
    ".thm",
}
_PICTURES = {".jpg", ".jpeg", ".png"}


@dataclass(frozen=True)
class Example:
    """A labelled clip. Clips of one `group` never fall on both sides of a split."""

    path: Path
    label: str
    group: str


def list_clips(clips: StrPath) -> list[Example]:
    """The examples that a folder or a CSV file names, in an order that depends on neither."""
    source = Path(clips)
    if not source.exists():
        raise InputError(f"Cannot list the clips in {source}: there is no such file or folder.")
    by_path: dict[str, Example] = {}
    for example in _from_folder(source) if source.is_dir() else _from_table(source):
        first = by_path.setdefault(os.path.abspath(example.path), example)  # noqa: PTH100
        if first.label != example.label:
            raise InputError(
                f"{source} labels {example.path} both {first.label!r} and {example.label!r}."
            )
    if not by_path:
        raise InputError(
            f"{source} names no clips. Give a folder with a subfolder for each label, "
            "or a CSV file with the columns path and label."
        )
    _refuse_near_twins(source, dict.fromkeys(example.label for example in by_path.values()))
    return sorted(by_path.values(), key=lambda example: (example.label, example.path.parts))


def files_under(folder: Path) -> list[Path]:
    """The clips at any depth. Pictures count only where there is nothing else: they are covers."""
    files = []
    for at, folders, names in os.walk(folder, followlinks=True):
        folders[:] = itertools.filterfalse(_is_hidden, folders)
        paths = map(Path(at).joinpath, itertools.filterfalse(_is_hidden, names))
        files += [path for path in paths if path.suffix.lower() not in _NOT_CLIPS]
    files.sort(key=lambda path: path.parts)
    return [path for path in files if path.suffix.lower() not in _PICTURES] or files


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def _from_folder(root: Path) -> Iterator[Example]:
    for folder in sorted(root.iterdir()):
        if not folder.is_dir() or _is_hidden(folder.name):
            continue
        files = files_under(folder)
        if not files:
            raise InputError(f"The label {folder.name!r} has no clips: {folder} is empty.")
        label = _clean(folder.name)
        for path in files:
            subfolder, *rest = path.parts[len(folder.parts) :]
            yield Example(path, label, subfolder if rest else str(path))


def _from_table(table: Path) -> Iterator[Example]:
    if table.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{table} is over the {MAX_TABLE_BYTES >> 20} MiB limit for a CSV file.")
    try:
        for line, row in _rows(table, table.read_text(encoding="utf-8-sig")):
            name, label = row.get("path", ""), _clean(row.get("label", ""))
            if not name or not label:
                raise InputError(
                    f"{table}, line {line}: the {'label' if name else 'path'} is empty."
                )
            if any(char < " " for char in name + label):
                raise InputError(f"{table}, line {line}: {label!r} or its path has a control code.")
            path = table.parent / name.replace("\\", "/")
            yield Example(path, label, plain_spelling(row.get("group", "")) or str(path))
    except UnicodeDecodeError as error:
        raise InputError(f"{table} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{table} is not a CSV file: {error}.") from error


def _rows(table: Path, text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """The filled rows under the header, which is the first row to name both required columns."""
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        headings = (list(map(plain_spelling, row)) for row in reader)
        candidates = itertools.islice(headings, _HEADER_WITHIN_ROWS)
        header = next((row for row in candidates if {"path", "label"} <= set(row)), None)
        if header is None:
            continue
        for column in ("path", "label", "group"):
            if header.count(column) > 1:
                raise InputError(f"{table} has two columns named {column}.")
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{table}, line {reader.line_num}: there are more values than columns. "
                    f"Put quotes around a value that holds {separator!r}."
                )
            if any(cells):
                yield reader.line_num, dict(zip(header, cells, strict=False))
        return
    raise InputError(f"{table} has no header row with the columns path and label.")


def _clean(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def _refuse_near_twins(source: Path, labels: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        first = spellings.setdefault(plain_spelling(label), label)
        if first != label:
            raise InputError(
                f"{source} has the labels {first!r} and {label!r}, which look like one. "
                "Spell them alike, or give them different names."
            )
