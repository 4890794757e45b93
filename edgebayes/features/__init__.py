"""Timed windows, preprocessing and backbones: from a source to the features that a head takes."""

from edgebayes.features.extractor import Extractor
from edgebayes.features.observation import MISSING, Observation, Track, Window

__all__ = ["MISSING", "Extractor", "Observation", "Track", "Window"]
