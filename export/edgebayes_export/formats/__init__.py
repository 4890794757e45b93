"""A bundle as a standard graph that runs without edgebayes."""

from edgebayes_export.formats.standard import draw_inputs
from edgebayes_export.formats.writing import write_onnx, write_openvino

__all__ = ["draw_inputs", "write_onnx", "write_openvino"]
