"""Sources: files and arrays become frames and sounds with times."""

from edgebayes.media.arrays import timed_frames, timed_sounds
from edgebayes.media.reading import declared_duration, open_clip
from edgebayes.media.timed import Clip, Frame, Pixels, Sound
from edgebayes.media.writing import write_clip

__all__ = [
    "Clip",
    "Frame",
    "Pixels",
    "Sound",
    "declared_duration",
    "open_clip",
    "timed_frames",
    "timed_sounds",
    "write_clip",
]
