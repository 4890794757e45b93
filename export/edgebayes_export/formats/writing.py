"""Writes standard graphs, once they have been read back and found to agree with the runtime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebayes.bundle import Bundle, Floats, Graph
from edgebayes.compute import CompiledGraph, forbid_bfloat16, ops, ov, read_graph, store_graph
from edgebayes.errors import ExportError, InputError
from edgebayes.features import Extractor, motion
from edgebayes.files import StrPath, check_writable, replacing
from edgebayes.head import Sampling
from edgebayes.head.graph_engine import GraphEngine
from edgebayes.head.graph_layers import reshape
from edgebayes_export.formats.standard import MEASURES, draw_inputs, standard_graph

_TOLERANCE = 1e-3  # in probability and in nats


def write_openvino(bundle: Bundle, path: StrPath, samples: int = 40) -> None:
    """Write `path`, which ends in .xml, and the weights beside it as .bin."""
    if Path(path).suffix != ".xml":
        raise InputError(f"OpenVINO reads its graphs from a file that ends in .xml, got {path}.")
    check_writable(path)
    graph = store_graph(standard_graph(bundle, samples))
    _check(read_graph(graph), bundle, samples)
    with replacing(path) as xml, replacing(Path(path).with_suffix(".bin")) as weights:
        xml.write_bytes(graph.xml)
        weights.write_bytes(graph.weights)


def write_onnx(bundle: Bundle, path: StrPath, samples: int = 40) -> None:
    """Write one ONNX file, with the labels in its metadata."""
    from edgebayes_export.formats.onnx_graph import to_onnx

    check_writable(path)
    content = to_onnx(standard_graph(bundle, samples), {"labels": json.dumps(bundle.labels)})
    _check(read_graph(Graph(content, b"")), bundle, samples)
    with replacing(path) as partial:
        partial.write_bytes(content)


def _check(model: ov.Model, bundle: Bundle, samples: int) -> None:
    """Run `model` and the runtime's own path on one made-up input and the same noise."""
    inputs: dict[str, NDArray[Any]] = dict(draw_inputs(bundle, samples))
    expected: list[Floats] = []
    for stream, (name, modality) in enumerate(bundle.modalities.items()):
        inputs[name] = _made_up(model.input(name))
        features = _runtime_features(bundle, name, inputs[name][0])[None]
        inputs[f"{name}.motion"] = features[:, -motion.MOTION_FEATURES :]  # if the graph takes it
        sampling = Sampling(samples, stream=stream, temperature=modality.trust.temperature)
        expected += GraphEngine(modality.head, sampling).summarise(features)

    outputs = [model.output(f"{name}.{each}") for name in bundle.modalities for each in MEASURES]
    joined = ops.concat([reshape(port.node.input_value(0), -1) for port in outputs], 0)
    graph = CompiledGraph(store_graph(ov.Model([joined], model.get_parameters())))
    actual = graph(*(inputs[port.any_name] for port in model.inputs))
    error = np.abs(actual - np.concatenate(expected, axis=None)).max()
    if not error <= _TOLERANCE:
        raise ExportError(f"The standard graph differs from the bundle by {error:.3g}.")


def _made_up(port: ov.Output) -> NDArray[Any]:
    values = np.random.default_rng(0).random(tuple(port.shape))
    if port.element_type == ov.Type.u8:  # with a tint, or large frames would average to a blank
        values = values * np.array([255, 170, 85])
    return values.astype(port.element_type.to_dtype())


def _runtime_features(bundle: Bundle, name: str, example: NDArray[Any]) -> Floats:
    spec, backbone = bundle.modalities[name].input, bundle.modalities[name].backbone
    backbone = backbone and forbid_bfloat16(backbone)  # or its rounding would count as a mismatch
    rates = {key: getattr(spec, key, None) for key in ("fps", "sample_rate")}
    windows = Extractor({name: (spec, backbone)}, bundle.windowing).from_arrays(
        {name: example} | rates
    )
    observation = next(windows).observations[name]
    if observation.features is None:
        raise ExportError(f"The graph cannot be checked: a trial {name} is {observation.fault}.")
    return observation.features
