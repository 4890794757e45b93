"""What a TFLite file says of itself: its labels, and how its input is prepared."""

import struct
import zipfile
from pathlib import Path
from typing import Any

from flatbuffers.number_types import Float32Flags, Uint8Flags, Uint32Flags
from flatbuffers.table import Table

# Tags of the unions in TFLite's metadata schema.
_AUDIO_PROPERTIES = 4
_NORMALIZATION_OPTIONS = 1


def read_label_file(path: Path) -> bytes | None:
    """Label files are zipped onto the end of the model. Several would be translations."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".txt")]
            return archive.read(names[0]) if names else None
    except zipfile.BadZipFile:
        return None


def read_settings(path: Path) -> dict[str, Any]:
    """`rate`, or `mean` and `std`, as far as the file's metadata gives them."""
    try:
        model = _Record.root(path.read_bytes())
        for entry in model.records(6):  # metadata
            if entry.vector(0, Uint8Flags).tobytes() == b"TFLITE_METADATA":  # name
                buffer = model.records(4)[entry.number(1, Uint32Flags)]  # buffers
                metadata = _Record.root(buffer.vector(0, Uint8Flags).tobytes())
                return _settings(metadata.records(3)[0].records(2)[0])  # of the first input
    except (IndexError, TypeError, ValueError, struct.error):
        pass  # metadata is optional, and whatever it fails to say is asked of the user
    return {}


def _settings(tensor: "_Record") -> dict[str, Any]:
    content = tensor.record(3)
    properties = (
        content and content.number(0, Uint8Flags) == _AUDIO_PROPERTIES and content.record(1)
    )
    if properties:
        return {"rate": properties.number(0, Uint32Flags) or None}
    for unit in tensor.records(4):  # process units
        if unit.number(0, Uint8Flags) == _NORMALIZATION_OPTIONS and (options := unit.record(1)):
            mean, std = ((options.vector(it, Float32Flags) / 255).tolist() for it in (0, 1))
            return {"mean": (3 * mean)[:3], "std": (3 * std)[:3]}
    return {}


class _Record:
    """A FlatBuffers table, whose fields go by their position in the schema."""

    def __init__(self, data: bytes, position: int) -> None:
        self._table = Table(data, position)

    @classmethod
    def root(cls, data: bytes) -> "_Record":
        return cls(data, Table(data, 0).Indirect(0))

    def number(self, field: int, kind: Any) -> int:
        return self._table.GetSlot(4 + 2 * field, 0, kind)

    def vector(self, field: int, kind: Any) -> Any:
        return self._table.GetVectorAsNumpy(kind, self._offset(field))

    def record(self, field: int) -> "_Record | None":
        offset = self._offset(field)
        return self._follow(self._table.Pos + offset) if offset else None

    def records(self, field: int) -> list["_Record"]:
        offset = self._offset(field)
        count = self._table.VectorLen(offset) if offset else 0
        return [self._follow(self._table.Vector(offset) + 4 * index) for index in range(count)]

    def _offset(self, field: int) -> int:
        return self._table.Offset(4 + 2 * field)

    def _follow(self, pointer: int) -> "_Record":
        return _Record(self._table.Bytes, self._table.Indirect(pointer))
