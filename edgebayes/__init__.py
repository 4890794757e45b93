"""Models that know when they don't know, on small Intel devices."""

from typing import TYPE_CHECKING

from edgebayes.errors import (
    BundleError,
    DeviceError,
    EdgeBayesError,
    ExportError,
    InputError,
    MediaError,
)
from edgebayes.lazy import lazy_names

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
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
