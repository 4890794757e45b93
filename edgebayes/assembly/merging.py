"""Joins bundles that share their labels, such as a sequence model and one for video and audio."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from edgebayes.bundle import (
    AudioInput,
    Bundle,
    Modality,
    VideoInput,
    Windowing,
    read_bundle,
    write_bundle,
)
from edgebayes.errors import InputError
from edgebayes.files import StrPath


def merge(bundles: Sequence[Bundle | StrPath], output: StrPath | None = None) -> Bundle:
    """One bundle with the modalities of all, which is written to `output` if that is given.

    Each modality keeps its own temperature and familiarity, and the bundles have equal weight.
    Calibrate the result to fit those weights, and the level at which it is certain.
    """
    if isinstance(bundles, str) or len(bundles) < 2:
        raise InputError("Merging takes at least two bundles.")
    parts = [it if isinstance(it, Bundle) else read_bundle(it) for it in bundles]
    modalities: dict[str, Modality] = {}
    for part in parts:
        if part.labels != parts[0].labels:
            raise InputError(
                "The bundles must have the same labels in the same order, "
                f"got {list(parts[0].labels)} and {list(part.labels)}."
            )
        for name, modality in part.modalities.items():
            if name in modalities:
                raise InputError(f"Two of the bundles have a modality named {name!r}.")
            trust = replace(modality.trust, weight=modality.trust.weight / len(parts))
            modalities[name] = replace(modality, trust=trust)
    digests = [part.trained_on for part in parts if part.trained_on is not None]
    merged = Bundle(
        parts[0].labels,
        modalities,
        _windowing(parts),
        trained_on=np.unique(np.concatenate(digests)) if digests else None,
        provenance={"merged": [part.provenance for part in parts]},
    )
    if output is not None:
        write_bundle(merged, output)
    return merged


def _windowing(parts: Sequence[Bundle]) -> Windowing | None:
    """A backbone is made for one length of window, whereas a sequence model takes any."""
    fixed = [
        part.windowing
        for part in parts
        if part.windowing
        and any(isinstance(it.input, VideoInput | AudioInput) for it in part.modalities.values())
    ]
    if len(lengths := sorted({windowing.length for windowing in fixed})) > 1:
        raise InputError(f"The bundles' windows must be equally long, got {lengths} seconds.")
    choices = fixed or [part.windowing for part in parts if part.windowing]
    return max(choices, key=lambda windowing: windowing.length, default=None)
