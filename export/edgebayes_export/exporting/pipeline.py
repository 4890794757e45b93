"""The public ways to export."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from edgebayes import __version__
from edgebayes.bundle import Bundle, Windowing, write_bundle
from edgebayes.errors import InputError
from edgebayes.files import StrPath, check_writable
from edgebayes.progress import Reporter
from edgebayes_export.exporting.modality import build_modality
from edgebayes_export.exporting.sources import Source

_KEYWORDS = ("fps", "sample_rate")  # `predict` takes these beside the modalities' names


def export(
    module: nn.Module,
    path: StrPath,
    example_input: Any,
    labels: Sequence[str] | None = None,
    *,
    dropout: bool | None = None,
    pack: bool | None = None,
    inputs: Any = None,
    int8: StrPath | None = None,
) -> Bundle:
    """Write `module`, which returns logits, as a bundle with one modality, "input".

    `example_input` has a batch axis of 1; a real one makes the best check. The export is compared
    with the module, and on a mismatch an `ExportError` is raised and `path` is left as it was.
    `Source` explains `dropout`, `pack` and `inputs`, and `export_modalities` explains `int8`.
    What packing cost is in the result's `provenance["compression"]`.
    """
    source = Source(module, example_input, dropout, pack, inputs)
    return export_modalities({"input": source}, path, labels, int8=int8)


def export_modalities(
    sources: Mapping[str, Source],
    path: StrPath,
    labels: Sequence[str] | None = None,
    *,
    window: float | None = None,
    hop: float | None = None,
    int8: StrPath | None = None,
) -> Bundle:
    """Write a bundle of one module for each modality. All give logits over the same labels.

    Video and audio modules take `window` seconds. A stream is judged every `hop` seconds, by
    default twice a window. `int8` names labelled clips on which to `quantize` the backbones.
    """
    check_writable(path)
    bundle = build_bundle(sources, labels, window=window, hop=hop)
    if int8 is not None:
        from edgebayes_export.int8 import quantize_bundle  # NNCF takes seconds to import

        bundle = quantize_bundle(bundle, int8, Reporter())
    write_bundle(bundle, path)
    return bundle


def build_bundle(
    sources: Mapping[str, Source],
    labels: Sequence[str] | None = None,
    *,
    window: float | None = None,
    hop: float | None = None,
) -> Bundle:
    """The checked bundle that `export_modalities` writes."""
    if not sources or not all(name.isidentifier() and name not in _KEYWORDS for name in sources):
        raise InputError(
            f"Modalities need names that are identifiers, other than {' and '.join(_KEYWORDS)}, "
            f"got {list(sources)}."
        )
    if isinstance(labels, str):
        raise InputError(f"labels must be a list of names, got the one string {labels!r}.")
    windowing = None if window is None else Windowing(window, window / 2 if hop is None else hop)
    built = {name: build_modality(name, sources[name], windowing) for name in sources}
    modalities = {name: modality for name, (modality, _) in built.items()}
    classes = next(iter(modalities.values())).head.classes
    provenance: dict[str, Any] = {
        "made_by": f"edgebayes {__version__} export",
        "torch": str(torch.__version__),
        "modules": {name: type(source.module).__name__ for name, source in sources.items()},
    }
    if reports := {name: report for name, (_, report) in built.items() if report}:
        provenance["compression"] = reports
    names = tuple(map(str, range(classes) if labels is None else labels))
    return Bundle(names, modalities, windowing, provenance=provenance)
