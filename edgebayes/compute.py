"""OpenVINO: the one place that imports it, and that compiles a graph for a device."""

import contextlib
import functools
import hashlib
import math
import os
import queue
import re
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes import compiled_cache
from edgebayes.bundle import Graph
from edgebayes.errors import BundleError, DeviceError
from edgebayes.stopwatch import stage

# Importing OpenVINO sends a usage event unless this is set first.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import openvino as ov

# OpenVINO builds its tables of NumPy's types on first use, and gives up the GIL while it holds
# their lock. Two threads whose first calls meet would wait for each other for ever.
_ = ov.Tensor(np.zeros(1, np.float32), shared_memory=True).data

__all__ = [
    "CompiledGraph",
    "available_devices",
    "last_line",
    "ops",
    "ov",
    "read_graph",
    "store_graph",
]

ops = ov.opset13

# On the CPU, the cache saves time for each operation and costs time for each weight.
_LEAST_CACHED_XML_BYTES = 2**16
_MOST_CACHED_WEIGHTS_PER_XML_BYTE = 150

_MOST_BYTES_IN_COPIES = 2**27

MAX_TENSOR_VALUES = 2**28

_TOLERANCE = "edgebayes_tolerates_bfloat16"  # a key among a graph's own notes


@functools.cache
def _core() -> ov.Core:
    return ov.Core()


def available_devices() -> list[str]:
    return list(_core().available_devices)


def cpu_precision() -> str:
    """The least in which the CPU computes: "bf16" where that is its own choice, or else "f32"."""
    if os.environ.get("EDGEBAYES_FLOAT32", "0") not in ("", "0"):
        return "f32"
    preferred = _core().get_property("CPU", "INFERENCE_PRECISION_HINT")
    return "bf16" if preferred == ov.Type.bf16 else "f32"


def allow_bfloat16(graph: Graph) -> Graph:
    """Note in a graph that bfloat16 was measured to leave its answers as they are."""
    model = read_graph(graph)
    model.set_rt_info(True, _TOLERANCE)
    return store_graph(model)


def forbid_bfloat16(graph: Graph) -> Graph:
    """The same operations, without that note."""
    model = read_graph(graph)
    return store_graph(ov.Model(model.get_results(), model.get_parameters()))


def _precision(graph: Graph) -> str:
    # A quantized graph inherits the note, but not the measurement.
    is_tolerant = _TOLERANCE.encode() in graph.xml and b'type="FakeQuantize"' not in graph.xml
    return cpu_precision() if is_tolerant else "f32"


def read_graph(graph: Graph) -> ov.Model:
    try:
        return _core().read_model(graph.xml, graph.weights)
    except (RuntimeError, ValueError) as error:
        raise BundleError(f"OpenVINO cannot read a graph: {last_line(error)}") from error


def store_graph(model: ov.Model, *, half_weights: bool = False) -> Graph:
    """Serialise `model`; `half_weights` stores its constants as float16."""
    with tempfile.TemporaryDirectory() as folder:
        xml = Path(folder, "graph.xml")
        ov.save_model(model, xml, compress_to_fp16=half_weights)
        return Graph(xml.read_bytes(), xml.with_suffix(".bin").read_bytes())


def last_line(error: Exception) -> str:
    """The cause in one of OpenVINO's errors, without the trail of its source files."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1]


class CompiledGraph:
    """A graph compiled for one device. Any number of threads may call it.

    Those alive at one time for the same graph, device and threads share one compilation.
    """

    def __init__(self, graph: Graph, device: str = "CPU", threads: int | None = None) -> None:
        self.device = device
        self._graph = graph
        key = id(graph), device, threads  # a pool holds on to its graph, so the id stays its own
        self._pool = _pools.get(key) or _pools.setdefault(key, _Pool(graph, device, threads))
        self.inputs: list[ov.Output] = self._pool.compiled.inputs
        self.outputs: list[ov.Output] = self._pool.compiled.outputs
        self.from_cache = self._pool.from_cache

    def __call__(self, *inputs: NDArray[Any]) -> NDArray[np.float32]:
        """Run the graph and return its first output."""
        for recording in self._pool.recordings:
            recording.append(inputs[0].copy())
        request = self._pool.take()
        try:
            with stage("graph", self._graph):
                return request.infer(inputs, share_inputs=True)[0]
        except RuntimeError as error:
            shapes = ", ".join(str(array.shape) for array in inputs)
            kind = BundleError if self.device == "CPU" else DeviceError
            raise kind(
                f"A graph failed on {self.device}, given {shapes}: {last_line(error)}"
            ) from error
        finally:
            self._pool.idle.put(request)

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[NDArray[Any]]]:
        """Collect the first input of every call, through this or any that shares with it."""
        recorded: list[NDArray[Any]] = []
        self._pool.recordings += (recorded,)
        try:
            yield recorded
        finally:
            self._pool.recordings = tuple(it for it in self._pool.recordings if it is not recorded)


class _Pool:
    """Requests to run a graph, each held by one caller at a time.

    A compiled model runs one call at once. If `threads` leaves cores free, a caller who would have
    to wait gets a further copy instead, while the copies' weights stay small.
    """

    def __init__(self, graph: Graph, device: str, threads: int | None) -> None:
        self._compile = functools.partial(_compile, graph, device, threads)
        self.compiled, self.from_cache = self._compile()
        self.recordings: tuple[list[NDArray[Any]], ...] = ()
        self.idle: queue.SimpleQueue[ov.InferRequest] = queue.SimpleQueue()
        self.idle.put(self.compiled.create_infer_request())
        at_once = (os.cpu_count() or 1) // threads if threads and device == "CPU" else 1
        copies = min(at_once - 1, _MOST_BYTES_IN_COPIES // (len(graph.weights) + 1))
        self._copies_left = threading.Semaphore(max(copies, 0))

    def take(self) -> ov.InferRequest:
        if self.idle.empty() and self._copies_left.acquire(blocking=False):
            return self._compile()[0].create_infer_request()
        return self.idle.get()


_pools: weakref.WeakValueDictionary[tuple[int, str, int | None], _Pool]
_pools = weakref.WeakValueDictionary()


def _compile(graph: Graph, device: str, threads: int | None) -> tuple[ov.CompiledModel, bool]:
    """The compiled graph, and whether it came from the cache."""
    settings: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
    if device == "CPU":
        # OpenVINO would run any graph in bfloat16, and answers would depend on the machine.
        settings |= {"INFERENCE_PRECISION_HINT": _precision(graph), "ENABLE_CPU_PINNING": False}
        if threads is not None:
            settings["INFERENCE_NUM_THREADS"] = int(threads)
    key = None
    with contextlib.suppress(RuntimeError):  # a driver may refuse what an older one compiled
        key = _cache_key(graph, device) if _is_worth_caching(graph, device) else None
        if key and (stored := compiled_cache.recall(key)):
            return _core().import_model(stored, device, settings), True
    try:
        compiled = _core().compile_model(_within_limits(read_graph(graph)), device, settings)
    except RuntimeError as error:
        raise DeviceError(f"{device} cannot run this model: {last_line(error)}") from error
    if key:
        with contextlib.suppress(RuntimeError):  # not every device can export
            compiled_cache.remember(key, compiled.export_model().getbuffer())
    return compiled, False


def _within_limits(model: ov.Model) -> ov.Model:
    """A few bytes can describe a tensor of any size, and compiling would allocate it."""
    for operation in model.get_ops():
        for shape in (port.partial_shape for port in operation.outputs()):
            if shape.is_static and math.prod(shape.to_shape()) > MAX_TENSOR_VALUES:
                raise BundleError(
                    f"A graph holds a tensor of shape {shape}, "
                    f"over the limit of {MAX_TENSOR_VALUES:,} values."
                )
    return model


def _is_worth_caching(graph: Graph, device: str) -> bool:
    size = len(graph.xml)
    is_light = len(graph.weights) <= _MOST_CACHED_WEIGHTS_PER_XML_BYTE * size
    return device != "CPU" or (size >= _LEAST_CACHED_XML_BYTES and is_light)


def _cache_key(graph: Graph, device: str) -> str:
    described = [
        _core().get_property(device, name)
        for name in sorted(_core().get_property(device, "SUPPORTED_PROPERTIES"))
        if name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES") or name.endswith("_VERSION")
    ]
    digest = hashlib.sha256(repr((ov.__version__, device, described, _precision(graph))).encode())
    # A head's graph is built at each load, and its operations are numbered afresh each time.
    digest.update(re.sub(rb'(name="Model|(?:name|names)="[A-Z]\w*?_)\d+"', rb"\1", graph.xml))
    digest.update(graph.weights)
    return digest.hexdigest()[:32]
