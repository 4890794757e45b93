"""Packs a trained head together with its projection, which is most of its weights."""

import numpy as np

from edgebayes.bundle import Affine, Dense, Floats, LayerHead
from edgebayes_export.compression import Compressed, compress

_ROWS = 256
_PEAK = 0.93  # rounds to 7/8 and to 15/16, so that 4 or 5 bits are used to the full


def pack_head(head: LayerHead, features: Floats) -> Compressed:
    """`head` starts with a projection, and was trained on `features` (N, F).

    Features differ in size by orders of magnitude and lie far from zero. So each is centred and
    scaled first, in float32, which leaves a matrix that a few bits describe.
    """
    projection, *layers = head.layers
    assert isinstance(projection, Dense)
    weight, centre = projection.weight_mean, features.mean(axis=0)
    scale = np.maximum(np.abs(weight).max(axis=0) / _PEAK, np.finfo(np.float32).tiny)
    even = Dense(weight / scale, projection.bias_mean + weight @ centre)
    head = LayerHead(head.features, (Affine(scale, -scale * centre), even, *layers))
    sample = features[:: -(-len(features) // _ROWS)]
    return compress(head, sample, point_weights=True)
