"""The Monte Carlo head: features in, T passes, uncertainty out."""

from edgebayes.head.native import NativeEngine
from edgebayes.head.noise import draw_normal, draw_uniform, draw_weights
from edgebayes.head.sampling import MAX_ACTIVATIONS, MAX_SAMPLES, Sampling
from edgebayes.head.simd import SIMD_LEVELS, capped_simd, simd_level
from edgebayes.head.uncertainty import Summary, softmax, summarise

__all__ = [
    "MAX_ACTIVATIONS",
    "MAX_SAMPLES",
    "SIMD_LEVELS",
    "NativeEngine",
    "Sampling",
    "Summary",
    "capped_simd",
    "draw_normal",
    "draw_uniform",
    "draw_weights",
    "simd_level",
    "softmax",
    "summarise",
]
