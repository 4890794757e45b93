"""Chooses the engine that runs a head on a device."""

from edgebayes.bundle import Head, LayerHead, unpacked
from edgebayes.head.graph_engine import GraphEngine
from edgebayes.head.native import NativeEngine
from edgebayes.head.sampling import Sampling

Engine = NativeEngine | GraphEngine


def open_engine(head: Head, sampling: Sampling, device: str = "CPU") -> Engine:
    """The native kernels for a chain of layers on the CPU, and OpenVINO for all else."""
    head = unpacked(head)
    if device == "CPU" and isinstance(head, LayerHead):
        return NativeEngine(head, sampling)
    return GraphEngine(head, sampling, device)
