"""Models that know when they don't know, on small Intel devices."""

import importlib
from typing import TYPE_CHECKING, Any

from edgebayes.errors import (
    BundleError,
    DeviceError,
    EdgeBayesError,
    ExportError,
    InputError,
    MediaError,
)

if TYPE_CHECKING:
    from edgebayes.assembly import bundle_classifiers, merge, train_sequences
    from edgebayes.benchmarking import bench
    from edgebayes.calibration import calibrate
    from edgebayes.evaluation import evaluate
    from edgebayes.events import Event, EventDetector
    from edgebayes.live import Camera, Feed, Microphone, Replay, Stream
    from edgebayes.runtime import Belief, Model, Prediction, load

__version__ = "0.1.0"

__all__ = [
    "Belief",
    "BundleError",
    "Camera",
    "DeviceError",
    "EdgeBayesError",
    "Event",
    "EventDetector",
    "ExportError",
    "Feed",
    "InputError",
    "MediaError",
    "Microphone",
    "Model",
    "Prediction",
    "Replay",
    "Stream",
    "bench",
    "bundle_classifiers",
    "calibrate",
    "evaluate",
    "load",
    "merge",
    "train_sequences",
]

# OpenVINO, OpenCV and PyAV are slow to import, so each name loads on first use.
_HOMES = {
    "assembly": ("bundle_classifiers", "merge", "train_sequences"),
    "benchmarking": ("bench",),
    "calibration": ("calibrate",),
    "evaluation": ("evaluate",),
    "events": ("Event", "EventDetector"),
    "live": ("Camera", "Feed", "Microphone", "Replay", "Stream"),
    "runtime": ("Belief", "Model", "Prediction", "load"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
