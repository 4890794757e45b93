"""Fewer and smaller frames, for those who watch or keep a live picture."""

import math
from dataclasses import replace

import cv2
import numpy as np

from edgebayes.media import Frame
from edgebayes.media.timed import slot_at


class Thinner:
    """Chooses the first frame of each 1 / `fps` seconds, and shrinks it to `longest_side`."""

    def __init__(self, fps: float, longest_side: int) -> None:
        self._fps, self._longest_side = fps, longest_side
        self._taken = -math.inf

    def is_due(self, frame: Frame) -> bool:
        return slot_at(frame.time, self._fps) > self._taken

    def take(self, frame: Frame) -> Frame:
        """A frame whose pixels stay valid on any thread. Call it on the source's own."""
        self._taken = slot_at(frame.time, self._fps)
        pixels = frame.pixels()
        # Area averaging is several times faster by a whole factor.
        factor = math.ceil(max(pixels.shape[:2]) / self._longest_side)
        if factor > 1:
            height, width = (max(1, length // factor) for length in pixels.shape[:2])
            small = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
            pixels = np.asarray(small, np.uint8)
        return replace(frame, pixels=lambda: pixels)
