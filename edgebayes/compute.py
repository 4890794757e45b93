"""OpenVINO: the one place that imports it, picks a device and compiles a graph."""

import functools
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Graph
from edgebayes.errors import BundleError, DeviceError

# Importing OpenVINO sends a usage event unless this is set first.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import openvino as ov

__all__ = ["CompiledGraph", "available_devices", "ov", "read_graph", "store_graph"]


@functools.cache
def _core() -> ov.Core:
    return ov.Core()


def available_devices() -> list[str]:
    return list(_core().available_devices)


def read_graph(graph: Graph) -> ov.Model:
    try:
        return _core().read_model(graph.xml, graph.weights)
    except RuntimeError as error:
        raise BundleError(f"OpenVINO cannot read a graph: {_last_line(error)}") from error


def store_graph(model: ov.Model, *, half_weights: bool = False) -> Graph:
    """Serialise `model`; `half_weights` stores its constants as float16."""
    with tempfile.TemporaryDirectory() as folder:
        xml = Path(folder, "graph.xml")
        ov.save_model(model, xml, compress_to_fp16=half_weights)
        return Graph(xml.read_bytes(), xml.with_suffix(".bin").read_bytes())


class CompiledGraph:
    """A graph compiled for one device. Any number of threads may call it."""

    def __init__(self, graph: Graph, device: str = "CPU", threads: int | None = None) -> None:
        settings: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
        if device == "CPU":
            # The default is bfloat16 on some processors, so answers would depend on the machine.
            settings |= {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
            if threads is not None:
                settings["INFERENCE_NUM_THREADS"] = threads
        try:
            self._compiled = _core().compile_model(read_graph(graph), device, settings)
        except RuntimeError as error:
            raise DeviceError(f"{device} cannot run this model: {_last_line(error)}") from error
        self._local = threading.local()

    def __call__(self, *inputs: NDArray[Any]) -> NDArray[np.float32]:
        """Run the graph and return its first output."""
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        return self._local.request.infer(inputs, share_inputs=True)[0]


def _last_line(error: Exception) -> str:
    return str(error).strip().splitlines()[-1]
