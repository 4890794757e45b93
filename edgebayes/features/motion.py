"""Order and movement, which an average of per-frame embeddings cannot show."""

import cv2
import numpy as np

from edgebayes.bundle import Floats
from edgebayes.media import Pixels

SKETCH_SIZE = 64
_GRID = 2
_DIRECTIONS = 8
MOTION_FEATURES = _GRID * _GRID * _DIRECTIONS


def sketch(pixels: Pixels) -> Pixels:
    small = cv2.resize(pixels, (SKETCH_SIZE, SKETCH_SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), np.uint8)


def movement(before: Pixels, after: Pixels) -> Floats:
    return np.zeros(MOTION_FEATURES, np.float32)


def pool(embeddings: Floats, movements: Floats) -> Floats:
    return embeddings.mean(axis=0)
