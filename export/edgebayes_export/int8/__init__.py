"""Backbones in INT8, where that is faster and does no harm."""

from edgebayes_export.int8.pipeline import quantize, quantize_bundle

__all__ = ["quantize", "quantize_bundle"]
