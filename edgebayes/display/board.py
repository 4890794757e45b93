"""What the live page shows: the newest picture, the sound level and the recent predictions."""

import math
import secrets
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from edgebayes.events import Event
from edgebayes.live.thinning import Thinner
from edgebayes.media import Frame, Pixels, Sound
from edgebayes.runtime import Belief, Model, Prediction

_TIMELINE_SECONDS = 60
_WATCHED_SECONDS = 2.0  # after a request, for which pictures are prepared
_STALE_SECONDS = 1.5
_QUIETEST = -80.0  # dBFS


class Board:
    """Takes items and predictions from any thread. Unwatched, it converts no pictures."""

    def __init__(self, model: Model, title: str = "") -> None:
        hop = model.bundle.windowing.hop if model.bundle.windowing else 1
        self._labels = model.labels
        self._trusts = {name: it.trust for name, it in model.bundle.modalities.items()}
        self._fixed = {
            "run": secrets.token_hex(4),
            "title": title,
            "labels": model.labels,
            "hop": hop,
            "span": _TIMELINE_SECONDS,
            "certain_below": model.decisions.certain_below,
        }
        self._timeline: deque[dict[str, Any]] = deque(maxlen=math.ceil(_TIMELINE_SECONDS / hop))
        self._events: deque[dict[str, Any]] = deque(maxlen=20)
        self._latest: dict[str, Any] | None = None
        self._count = 0
        self._thin = Thinner(15, 960)
        self._asked = -math.inf
        self._picture: tuple[float, Pixels | None] = (-math.inf, None)
        self._levels: deque[tuple[float, float]] = deque(maxlen=5)

    def add(self, item: Frame | Sound) -> None:
        now = time.monotonic()
        if isinstance(item, Sound):
            self._levels.append((now, float(item.samples.std())))
        elif now - self._asked < _WATCHED_SECONDS and self._thin.is_due(item):
            self._picture = now, self._thin.take(item).pixels()

    def update(self, prediction: Prediction, events: Iterable[Event] = ()) -> None:
        beliefs = prediction.modalities
        self._count += 1
        moment = {
            "number": self._count,
            "end": prediction.end,
            "label": prediction.label,
            "certain": prediction.certain,
            "uncertainty": prediction.uncertainty,
            "reasons": [belief.reason for belief in beliefs.values()],
        }
        self._latest = moment | {
            "source": prediction.source,
            "confidence": prediction.confidence,
            "modalities": [self._describe(name, belief) for name, belief in beliefs.items()],
        }
        self._timeline.append(moment)
        self._events.extend(event.to_dict() for event in events)

    def state(self, after: int = 0) -> dict[str, Any]:
        """Plain values for the page, with the timeline's entries past the number `after`."""
        fresh = time.monotonic() - _STALE_SECONDS
        loudest = max((rms for heard, rms in self._levels.copy() if heard > fresh), default=None)
        return self._fixed | {
            "latest": self._latest,
            "level": None if loudest is None else max(_QUIETEST, 20 * math.log10(loudest + 1e-9)),
            "timeline": [moment for moment in self._timeline.copy() if moment["number"] > after],
            "events": list(self._events.copy()),
        }

    def picture(self) -> bytes:
        """The newest picture as JPEG, or nothing if the camera has none."""
        self._asked = time.monotonic()
        taken, pixels = self._picture
        if pixels is None or self._asked - taken > _STALE_SECONDS:
            return b""
        swapped = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        return cv2.imencode(".jpg", swapped, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()

    def _describe(self, name: str, belief: Belief) -> dict[str, Any]:
        trust = self._trusts[name]
        shares = np.zeros(0) if belief.probabilities is None else belief.probabilities
        return belief.to_dict() | {
            "name": name,
            "best": [(self._labels[i], float(shares[i])) for i in np.argsort(-shares)[:3]],
            "measure": trust.measure,
            "threshold": trust.threshold,
        }
