"""Order and movement, which an average of per-frame embeddings cannot show.

A window's features are three blocks: what it looks like, how that changes from start to end, and
which way things move in each part of the picture. Time reversal negates the second and mirrors
the third.
"""

import threading

import cv2
import numpy as np

from edgebayes.bundle import Floats
from edgebayes.media import Pixels

_SKETCH_SIZE = 64
_GRID = 4
_ANGLES = np.arange(8) * np.pi / 4
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)
_SLOWEST = 0.05  # pixels of the sketch between frames; less is noise

MOTION_FEATURES = (_GRID * _GRID + 1) * len(_ANGLES)

_local = threading.local()


def sketch(pixels: Pixels) -> Pixels:
    """The small grey picture on which movement is measured."""
    small = cv2.resize(pixels, (_SKETCH_SIZE, _SKETCH_SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), np.uint8)


def movement(before: Pixels, after: Pixels) -> Floats:
    """Optical flow between two sketches along eight directions: the camera's, then each cell's."""
    if not hasattr(_local, "flow"):
        _local.flow = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_ULTRAFAST)
        _local.flow.setFinestScale(1)
    flow = _local.flow.calc(before, after, None)
    camera = np.median(flow[::4, ::4].reshape(-1, 2), axis=0)
    along = np.maximum((flow - camera) @ _DIRECTIONS, 0)
    cell = _SKETCH_SIZE // _GRID
    cells = along.reshape(_GRID, cell, -1).sum(axis=1).reshape(_GRID * _GRID, cell, -1).sum(axis=1)
    return np.concatenate([np.maximum(camera @ _DIRECTIONS, 0), cells.ravel() / cell**2])


def pool(embeddings: Floats, movements: list[Floats]) -> Floats:
    """A window's features from embeddings (frames, E), in order, and the movements within it."""
    ramp = np.linspace(-1, 1, len(embeddings), dtype=np.float32)
    trend = (ramp - ramp.mean()) @ embeddings / len(embeddings)
    speed = np.mean(movements, axis=0) if movements else np.zeros(MOTION_FEATURES)
    blocks = [embeddings.mean(axis=0), trend, np.log1p(speed / _SLOWEST)]
    return np.concatenate(blocks, dtype=np.float32)


def block_sizes(features: int) -> tuple[int, int, int]:
    """The lengths of the appearance, trend and motion blocks among `features` pooled values."""
    embedding = (features - MOTION_FEATURES) // 2
    return embedding, embedding, MOTION_FEATURES
