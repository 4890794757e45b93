"""From frames to the features of a window."""

import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from edgebayes.bundle import Floats, Graph, VideoInput
from edgebayes.compute import CompiledGraph
from edgebayes.features import motion
from edgebayes.features.observation import MISSING, BackboneTrack, Observation
from edgebayes.media import Frame, Pixels
from edgebayes.media.timed import TIMESTAMP_ROUNDING, slot_at

_BLANK_RANGE = 12  # of 255 levels, once the sensor's noise is averaged away
# Movement changes this many pixels of a sketch by this many levels. An encoder's refinements and
# the clock that a recorder stamps on a frozen picture change fewer.
_MOVED_PIXELS, _MOVED_LEVELS = 10, 6
_IDENTICAL_SECONDS, _STILL_SECONDS = 1.0, 2.5


@dataclass(slots=True, eq=False)
class _View:
    """Pixels at the backbone's size. Pictures in a row that are equal to the bit share one.

    Nearly equal is not enough: a sensor's noise moves an embedding as much as a small event does.
    """

    pixels: Pixels
    embedding: Floats | None = None


@dataclass(slots=True, eq=False)
class _Picture:
    """A sampled frame. What is computed from it is kept for every window that holds it."""

    slot: int
    time: float
    view: _View
    sketch: Pixels
    blank: bool
    still_since: int  # the slot of the last movement
    movement: Floats | None = None  # since the picture before it


class VideoEncoder:
    """The compiled backbone of a video modality, shared by all of its tracks."""

    def __init__(
        self, spec: VideoInput, backbone: Graph, seconds: float, device: str, threads: int | None
    ) -> None:
        self.spec = spec
        self._frames = spec.frames_in(seconds)
        self._backbone = CompiledGraph(backbone, device, threads)

    def track(self) -> "VideoTrack":
        return VideoTrack(self)

    def resize(self, pixels: Pixels) -> Pixels:
        spec = self.spec
        height, width = pixels.shape[:2]
        if spec.fit == "crop":
            scale = min(height / spec.height, width / spec.width)
            top, left = int(height - scale * spec.height) // 2, int(width - scale * spec.width) // 2
            pixels = pixels[top : height - top, left : width - left]
        return _rescale(pixels, spec.width, spec.height)

    def encode(self, shown: dict[int, _Picture]) -> Observation:
        """Describe up to one window, given the picture shown in each of its slots."""
        pictures = list(shown.values())
        lit = [picture for picture in pictures if not picture.blank]
        if 2 * len(lit) <= len(pictures):
            return Observation(fault="blank")
        if self.spec.expects_motion and self._is_frozen(shown):
            return Observation(fault="frozen")
        if not self.spec.per_frame:
            clip = np.stack([picture.view.pixels for picture in pictures])
            return Observation(self._backbone(np.resize(clip, self._clip_shape)).ravel())
        # Slots count from the start of the stream, so overlapping windows pick the same frames.
        keys = [p for slot, p in shown.items() if slot % self.spec.stride == 0 and not p.blank]
        embeddings = np.stack([self._embed(picture.view) for picture in keys or lit[:1]])
        movements = [_movement(*pair) for pair in itertools.pairwise(pictures)]
        return Observation(motion.pool(embeddings, movements))

    @property
    def _clip_shape(self) -> tuple[int, ...]:
        return (1, self._frames, self.spec.height, self.spec.width, 3)

    def _is_frozen(self, shown: dict[int, _Picture]) -> bool:
        first, last = min(shown), max(shown)
        since = shown[last].still_since
        seconds = (last + 1 - since) / self.spec.fps
        if since > first or last - since < 2 or seconds < _IDENTICAL_SECONDS:
            return False
        # A live scene can be nearly still for a moment, but not to the last level.
        sketches = (picture.sketch for picture in shown.values())
        identical = all(cv2.absdiff(it, shown[last].sketch).max() <= 1 for it in sketches)
        return identical or seconds >= _STILL_SECONDS

    def _embed(self, view: _View) -> Floats:
        if view.embedding is None:
            view.embedding = self._backbone(view.pixels[None]).ravel()
        return view.embedding


class VideoTrack(BackboneTrack):
    """Cuts time into slots of 1 / fps and keeps the first frame of each.

    A slot in which no frame starts shows the frame before it, as a player would.
    """

    def __init__(self, encoder: VideoEncoder) -> None:
        self._encoder = encoder
        self._pictures: deque[_Picture] = deque()
        self._unsampled: Frame | None = None
        self._scenes: deque[Pixels] = deque(maxlen=2)  # a hung decoder may flip between two
        self.end = 0.0

    def push(self, item: Frame) -> None:
        slot = slot_at(item.time, self._encoder.spec.fps)
        filled = self._pictures[-1].slot if self._pictures else -math.inf
        if self._unsampled and slot > filled + 1:
            self._sample(self._unsampled, int(filled) + 1)
        if slot > filled:
            self._sample(item, slot)
        self._unsampled = None if slot > filled else item
        self.end = item.end

    def excerpt(self, start: float, end: float) -> Callable[[], Observation]:
        first, last = (
            math.ceil((time - TIMESTAMP_ROUNDING) * self._encoder.spec.fps)
            for time in (start, min(end, self.end))
        )
        while len(self._pictures) > 1 and self._pictures[1].slot <= first:
            self._pictures.popleft()
        # The last slot may reach past the window, and how far the feed was read must not matter.
        pictures = [it for it in self._pictures if it.time < end - TIMESTAMP_ROUNDING]
        ends = [*(picture.slot for picture in pictures), last][1:]
        shown = {
            slot: picture
            for picture, until in zip(pictures, ends, strict=False)
            for slot in range(max(picture.slot, first), min(until, last))
        }
        return lambda: self._encoder.encode(shown) if shown else MISSING

    def _sample(self, frame: Frame, slot: int) -> None:
        pixels = self._encoder.resize(frame.pixels())
        sketch = motion.sketch(pixels)
        blank = np.ptp(cv2.resize(pixels, (32, 32), interpolation=cv2.INTER_AREA)) < _BLANK_RANGE
        still_since = self._pictures[-1].still_since if self._pictures else slot
        if all(_differ(sketch, scene) for scene in self._scenes):
            if len(self._scenes) == self._scenes.maxlen:
                still_since = slot
            self._scenes.append(sketch)
        repeats = self._pictures and np.array_equal(pixels, self._pictures[-1].view.pixels)
        view = self._pictures[-1].view if repeats else _View(pixels)
        self._pictures.append(_Picture(slot, frame.time, view, sketch, bool(blank), still_since))


def _differ(sketch: Pixels, other: Pixels) -> bool:
    return bool(np.count_nonzero(cv2.absdiff(sketch, other) > _MOVED_LEVELS) >= _MOVED_PIXELS)


def _rescale(pixels: Pixels, width: int, height: int) -> Pixels:
    # OpenCV halves a picture four times as fast as it shrinks one by an odd factor.
    while pixels.shape[0] >= 2 * height and pixels.shape[1] >= 2 * width:
        rows, columns = pixels.shape[0] // 2, pixels.shape[1] // 2
        even = pixels[: 2 * rows, : 2 * columns]
        pixels = np.asarray(
            cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA), np.uint8
        )
    # Enlarging by area repeats pixels, and a backbone takes the blocks for texture.
    shrinks = pixels.shape[0] >= height and pixels.shape[1] >= width
    interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=interpolation), np.uint8)


def _movement(before: _Picture, after: _Picture) -> Floats:
    if before is after or before.blank or after.blank:
        return np.zeros(motion.MOTION_FEATURES, np.float32)
    if after.movement is None:
        after.movement = motion.movement(before.sketch, after.sketch)
    return after.movement
