"""Translates a static OpenVINO graph to ONNX. A bundle holds no other form of its backbones."""

import hashlib
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgebayes.compute import ov
from edgebayes.errors import ExportError
from edgebayes_export.formats.onnx_operations import TRANSLATIONS, Operation
from edgebayes_export.importing.folding import fold_constants

OPSET = 20
_IR_VERSION = 9
_MAX_BYTES = 2**31 - 2**26  # of weights; a protobuf message ends at 2 GiB


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self._bytes = 0

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, whose inputs are names or arrays, and return the name of its output."""
        name = f"{kind}_{len(self.nodes)}"
        names = [it if isinstance(it, str) else self._constant(np.asarray(it)) for it in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def _constant(self, array: NDArray[Any]) -> str:
        """Named by content, so that the copies of a head or a backbone share their weights."""
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        name = f"constant_{digest.hexdigest()[:16]}"
        if name not in self.constants:
            self._bytes += array.nbytes
            if self._bytes > _MAX_BYTES:
                raise ExportError("The weights take more than the 2 GiB that an ONNX file holds.")
            self.constants[name] = numpy_helper.from_array(array, name)
        return name


def to_onnx(model: ov.Model, metadata: dict[str, str]) -> bytes:
    """The serialised ONNX model, which has passed `onnx.checker`."""
    inputs, outputs = list(map(_describe, model.inputs)), list(map(_describe, model.outputs))
    model, write = fold_constants(model), _Writer()
    values: dict[int, list[Any]] = {
        parameter.get_instance_id(): [port.name]
        for parameter, port in zip(model.get_parameters(), inputs, strict=True)
    }
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        given = [values[it.node.get_instance_id()][it.index] for it in node.input_values()]
        if kind == "Constant":
            values[node.get_instance_id()] = [node.get_data()]
        elif kind == "Result":
            name = outputs[model.get_result_index(node)].name
            write.nodes.append(helper.make_node("Identity", given, [name]))
        elif kind != "Parameter":
            values[node.get_instance_id()] = _translate(write, node, given)

    graph = helper.make_graph(
        write.nodes, "edgebayes", inputs, outputs, list(write.constants.values())
    )
    opsets = [helper.make_opsetid("", OPSET)]
    proto = helper.make_model(
        graph, producer_name="edgebayes", opset_imports=opsets, ir_version=_IR_VERSION
    )
    helper.set_model_props(proto, metadata)
    content = proto.SerializeToString()
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"The translation to ONNX is not valid: {error}") from error
    return content


def _translate(write: _Writer, node: ov.Node, inputs: list[Any]) -> list[str]:
    try:
        if node.get_type_name() not in TRANSLATIONS or node.output(0).partial_shape.is_dynamic:
            raise NotImplementedError
        names = TRANSLATIONS[node.get_type_name()](write, Operation(node, inputs))
    except NotImplementedError:
        raise ExportError(
            f"{node.get_friendly_name()} is a {node.get_type_name()} operation that has no "
            "translation to ONNX. The formats 'bundle' and 'openvino' can hold it."
        ) from None
    return [names] if isinstance(names, str) else names


def _describe(port: ov.Output) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(port.element_type.to_dtype())
    return helper.make_tensor_value_info(port.any_name, dtype, list(port.shape))
