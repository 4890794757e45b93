"""What bundles are made of: immutable records that hold numbers, arrays and graphs."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgebayes.errors import BundleError

Floats = NDArray[np.float32]


class Record(
    msgspec.Struct,
    frozen=True,
    eq=False,
    omit_defaults=True,
    forbid_unknown_fields=True,
):
    """A part of the manifest. It checks itself in `__post_init__`, whether built or loaded.

    Defaults are left out of the file, so a released default never changes.
    """


class Graph:
    """A network in OpenVINO's intermediate representation."""

    __slots__ = ("weights", "xml")

    def __init__(self, xml: bytes, weights: bytes) -> None:
        self.xml = xml
        self.weights = weights


def require(condition: object, message: str) -> None:
    if not condition:
        raise BundleError(message)


def require_floats(name: str, array: NDArray[Any], shape: tuple[int | None, ...]) -> None:
    """Insist on finite float32 values in `shape`, where None stands for any positive length."""
    require(array.dtype == np.float32, f"{name} must be float32, got {array.dtype}")
    fits = array.ndim == len(shape) and all(
        length > 0 and wanted in (None, length)
        for length, wanted in zip(array.shape, shape, strict=True)
    )
    require(fits, f"{name} must have shape {shape}, got {array.shape}")
    require(np.isfinite(array).all(), f"{name} holds NaN or infinity")
