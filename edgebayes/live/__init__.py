"""Cameras, microphones and pushed data, on one clock, cut into the windows that a model judges."""

from edgebayes.live.camera import Camera
from edgebayes.live.capture import Capture, Counters, Source
from edgebayes.live.feed import Feed
from edgebayes.live.microphone import Microphone
from edgebayes.live.replay import Replay
from edgebayes.live.stream import Stream
from edgebayes.live.windows import LiveWindows, names_a_source

__all__ = [
    "Camera",
    "Capture",
    "Counters",
    "Feed",
    "LiveWindows",
    "Microphone",
    "Replay",
    "Source",
    "Stream",
    "names_a_source",
]
