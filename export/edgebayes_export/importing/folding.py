"""Leaves in a graph only the operations that depend on its inputs' values."""

import importlib

import numpy as np

from edgebayes.compute import ov


def fold_constants(model: ov.Model) -> ov.Model:
    """A copy of `model`, whose inputs have static shapes, with all arithmetic on shapes done."""
    passes = importlib.import_module("openvino.passes")  # only now that telemetry is off
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    model = model.clone()
    count = None
    while count != (count := len(model.get_ops())):  # each round can make more shapes static
        for node in model.get_ordered_ops():
            _simplify(node)
        manager.run_passes(model)
        model.validate_nodes_and_infer_types()
    return model.clone()  # a clone has no trace of the branches that died


def _simplify(node: ov.Node) -> None:
    # OpenVINO protects shape arithmetic, and compressed weights, from folding.
    for mark in [name for name in node.rt_info if "constant_folding" in name.lower()]:
        del node.rt_info[mark]
    kind, result = node.get_type_name(), node.output(0)
    if kind not in ("ShapeOf", "Broadcast") or node.input_value(0).partial_shape.is_dynamic:
        return
    source = node.input_value(0)
    if kind == "ShapeOf":
        shape = np.array(list(source.shape), result.element_type.to_dtype())
        result.replace(ov.opset13.constant(shape).output(0))
    elif result.partial_shape == source.partial_shape:
        result.replace(source)
