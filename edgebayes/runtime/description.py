"""A bundle as plain values, for people and for JSON."""

from typing import Any

import msgspec
import numpy as np

from edgebayes.bundle import Bundle, Graph
from edgebayes.fusion import decide


def describe(bundle: Bundle) -> dict[str, Any]:
    """The manifest, with each tensor reduced to its shape and each graph to its size."""
    described = {
        "labels": bundle.labels,
        "windowing": bundle.windowing,
        "modalities": bundle.modalities,
        "calibration": bundle.calibration
        and {
            "error_rate": bundle.calibration.error_rate,
            **vars(decide(bundle.calibration, "calibrated")),
        },
        "provenance": bundle.provenance,
    }
    return msgspec.json.decode(msgspec.json.encode(described, enc_hook=_summarise))


def _summarise(value: Any) -> Any:
    if isinstance(value, Graph):
        return f"graph of {(len(value.xml) + len(value.weights)) / 1e6:.1f} MB"
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {'x'.join(map(str, value.shape))}"
    return value.item()
