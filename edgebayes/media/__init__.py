"""Sources: files and arrays become frames and sounds with times."""

from edgebayes.media.arrays import timed_frames, timed_sounds
from edgebayes.media.reading import Contents, open_clip, probe
from edgebayes.media.timed import Clip, Frame, Pixels, Sound
from edgebayes.media.writing import write_clip

__all__ = [
    "Clip",
    "Contents",
    "Frame",
    "Pixels",
    "Sound",
    "open_clip",
    "probe",
    "timed_frames",
    "timed_sounds",
    "write_clip",
]
