"""The `.ebm` file: a zip of a JSON manifest, one safetensors file and OpenVINO graphs."""

import hashlib
import zipfile
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from edgebayes.bundle.manifest import Bundle
from edgebayes.bundle.record import Graph, require
from edgebayes.errors import BundleError
from edgebayes.files import StrPath, replacing

FORMAT_VERSION = 1
MAX_BUNDLE_BYTES = 2**30
MAX_MANIFEST_BYTES = 2**24
# A zip can inflate a thousandfold. Graphs' XML comes to about forty.
FREE_BYTES = 2**25
MAX_INFLATION = 100

_SMALL_MEMBER_BYTES = 2**18
_MANIFEST = "manifest.json"
_TENSORS = "tensors.safetensors"


class _Version(msgspec.Struct):
    format_version: int


class _Manifest(_Version):
    checksums: dict[str, str]  # SHA-256 of each other member, and of `model`
    model: dict[str, Any]


def write_bundle(bundle: Bundle, path: StrPath) -> None:
    """Write `bundle` to `path`, replacing any file there atomically."""
    tensors: dict[str, Any] = {}
    members: dict[str, bytes] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, Graph):
            name = f"graphs/{len(members) // 2}"
            members[f"{name}.xml"], members[f"{name}.bin"] = value.xml, value.weights
            return name
        if isinstance(value, np.ndarray):
            name = str(len(tensors))
            tensors[name] = np.ascontiguousarray(value)
            return name
        return value.item()  # a NumPy scalar

    model = msgspec.to_builtins(bundle, enc_hook=set_aside)
    members[_TENSORS] = safetensors.numpy.save(tensors)
    checksums = {name: _digest(content) for name, content in members.items()}
    manifest = _Manifest(FORMAT_VERSION, checksums | {"model": _digest_json(model)}, model)
    members = {_MANIFEST: msgspec.json.format(msgspec.json.encode(manifest))} | members
    _check_sizes({name: len(content) for name, content in members.items()})

    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in members.items():
            # Many weights barely compress, and inflating them would slow every start. A pruned
            # head's few do, as its gates are mostly zeros.
            deflate = name.endswith((".json", ".xml")) or len(content) <= _SMALL_MEMBER_BYTES
            method = zipfile.ZIP_DEFLATED if deflate else None
            archive.writestr(zipfile.ZipInfo(name), content, method)


def read_bundle(path: StrPath) -> Bundle:
    """Read and check a bundle. Nothing in the file is executed."""
    try:
        with zipfile.ZipFile(Path(path)) as archive:
            return _unpack(archive, Path(path).stat().st_size)
    except OSError as error:
        cause = error.strerror or str(error)
    except (msgspec.MsgspecError, safetensors.SafetensorError) as error:
        cause = f"its contents are not valid ({error})"
    except BundleError as error:
        cause = str(error)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        cause = f"it is truncated, damaged or not a bundle ({error})"
    raise BundleError(f"Cannot load {path}: {cause}.")


def _unpack(archive: zipfile.ZipFile, file_bytes: int) -> Bundle:
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    require(_MANIFEST in sizes, f"it has no {_MANIFEST}, so it is not a bundle")
    _check_sizes(sizes)
    require(
        sum(sizes.values()) <= FREE_BYTES + MAX_INFLATION * file_bytes,
        f"its {file_bytes:,} bytes would inflate to {sum(sizes.values()):,}",
    )
    # zipfile inflates other methods with no regard to the stated size.
    methods = {member.compress_type for member in archive.infolist()}
    require(
        methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED},
        "it is damaged, or compressed by a method other than deflate",
    )

    def read(name: str) -> bytes:
        require(name in sizes, f"{name} is missing from it")
        with archive.open(name) as member:
            return member.read(sizes[name])  # never inflates past the size that was checked

    manifest = _parse_manifest(read(_MANIFEST))

    def read_checked(name: str) -> bytes:
        content = read(name)
        require(
            manifest.checksums.get(name) == _digest(content),
            f"{name} does not match its checksum, so the file was altered or damaged",
        )
        return content

    tensors = _parse_tensors(read_checked(_TENSORS))
    fetched: set[str] = set()

    def fetch(kind: type, name: object) -> Any:
        # Each use is copied or compiled, so reuse would let a small file take any amount of memory.
        require(str(name) not in fetched, f"tensor or graph {name} is used twice")
        fetched.add(str(name))
        if kind is Graph:
            return Graph(read_checked(f"{name}.xml"), read_checked(f"{name}.bin"))
        require(name in tensors, f"tensor {name} is missing")
        return tensors[str(name)]

    return msgspec.convert(manifest.model, Bundle, dec_hook=fetch)


def _parse_tensors(content: bytes) -> dict[str, Any]:
    try:
        return safetensors.numpy.load(content)
    except (KeyError, TypeError) as error:
        raise BundleError(f"a tensor has a type that NumPy lacks ({error})") from error


def _parse_manifest(text: bytes) -> _Manifest:
    version = msgspec.json.decode(text, type=_Version).format_version
    require(
        version <= FORMAT_VERSION,
        f"it has format version {version}, which is newer than the {FORMAT_VERSION} that this "
        "release reads. Upgrade edgebayes",
    )
    require(version >= 1, f"there is no format version {version}")
    manifest = msgspec.json.decode(text, type=_Manifest)
    require(
        manifest.checksums.get("model") == _digest_json(manifest.model),
        "its manifest does not match its checksum, so the file was altered or damaged",
    )
    return manifest


def _check_sizes(sizes: dict[str, int]) -> None:
    for what, size, limit in (
        ("the bundle", sum(sizes.values()), MAX_BUNDLE_BYTES),
        ("the manifest", sizes[_MANIFEST], MAX_MANIFEST_BYTES),
    ):
        require(size <= limit, f"{what} takes {size >> 20} MiB, over the limit of {limit >> 20}")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_json(value: object) -> str:
    return _digest(msgspec.json.encode(value))
