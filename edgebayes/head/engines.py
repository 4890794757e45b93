"""Chooses the engine that runs a head on a device."""

from edgebayes.bundle import Head
from edgebayes.head.native import NativeEngine
from edgebayes.head.sampling import Sampling


def open_engine(head: Head, sampling: Sampling, device: str = "CPU") -> NativeEngine:
    return NativeEngine(head, sampling)
