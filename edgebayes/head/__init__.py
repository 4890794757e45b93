"""The Monte Carlo head: features in, T passes, uncertainty out."""

from edgebayes.head.native import NativeEngine
from edgebayes.head.noise import draw_normal, draw_uniform, draw_weights
from edgebayes.head.sampling import MAX_ACTIVATIONS, MAX_SAMPLES, Sampling
from edgebayes.head.simd import simd_level
from edgebayes.head.uncertainty import Summary, softmax, summarise

__all__ = [
    "MAX_ACTIVATIONS",
    "MAX_SAMPLES",
    "NativeEngine",
    "Sampling",
    "Summary",
    "draw_normal",
    "draw_uniform",
    "draw_weights",
    "simd_level",
    "softmax",
    "summarise",
]
