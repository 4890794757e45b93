"""Saves what live sensors see and hear: labelled takes, doubtful moments and whole runs."""

from edgebayes.recording.recorder import Recorder
from edgebayes.recording.takes import Studio, Take
from edgebayes.recording.uncertain import UncertainClips

__all__ = ["Recorder", "Studio", "Take", "UncertainClips"]
