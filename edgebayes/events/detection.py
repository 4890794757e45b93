"""Debounces predictions, so that an application does not see flicker."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

from edgebayes.errors import InputError
from edgebayes.media.arrays import check_rate
from edgebayes.runtime import Prediction
from edgebayes.text import plain_spelling

BACKGROUND = "background"
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Event:
    """The start or the end of an activity.

    `start` and `end` are the ends of the first and the last window that showed it, in the stream's
    seconds; `end` is None until then. `confidence` and `uncertainty` are means over those windows.
    """

    event: Literal["start", "end"]
    label: str
    start: float
    end: float | None
    confidence: float
    uncertainty: float
    source: str | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class _Run:
    """The windows, so far, that showed one label."""

    label: str
    source: str | None
    first: float
    last: float = 0.0
    count: int = 0
    confidence: float = 0.0
    uncertainty: float = 0.0

    def add(self, prediction: Prediction, time: float) -> None:
        self.last = time
        self.count += 1
        self.confidence += (prediction.confidence - self.confidence) / self.count
        self.uncertainty += (prediction.uncertainty - self.uncertainty) / self.count

    def report(self, event: Literal["start", "end"]) -> Event:
        end = self.last if event == "end" else None
        means = self.confidence, self.uncertainty
        return Event(event, self.label, self.first, end, *means, self.source)


class EventDetector:
    """Follows one stream. At most one activity is under way, and every start gets its end.

    An activity starts once it has been `certain` without a break for `start_after` seconds. It
    ends when another starts, or when it has not been certain for `end_after` seconds. The label
    "background" raises no events.
    """

    def __init__(self, start_after: float = 0.5, end_after: float = 1.5) -> None:
        self._start_after = check_rate("start_after", start_after, 0, 86_400) - _ROUNDING
        self._end_after = check_rate("end_after", end_after, 0, 86_400) - _ROUNDING
        self._active: _Run | None = None
        self._candidate: _Run | None = None

    def update(self, prediction: Prediction) -> list[Event]:
        """The events, usually none, that the stream's next prediction brings."""
        if (time := prediction.end) is None:
            raise InputError("Events need predictions with times, as `model.stream` gives them.")
        label = prediction.label if prediction.certain else None
        if self._active and self._active.label == label:
            self._active.add(prediction, time)
            self._candidate = None
            return []
        if label is None or plain_spelling(label) == BACKGROUND:
            self._candidate = None
        else:
            if not self._candidate or self._candidate.label != label:
                self._candidate = _Run(label, prediction.source, time)
            self._candidate.add(prediction, time)
            if time - self._candidate.first >= self._start_after:
                ended = self._end()
                self._active, self._candidate = self._candidate, None
                return [*ended, self._active.report("start")]
        return self._end() if self._active and time - self._active.last >= self._end_after else []

    def finish(self) -> list[Event]:
        """End the activity under way, because the stream has ended."""
        self._candidate = None
        return self._end()

    def follow(self, predictions: Iterable[Prediction]) -> Iterator[Event]:
        """Every event of a stream, as it happens."""
        for prediction in predictions:
            yield from self.update(prediction)
        yield from self.finish()

    def _end(self) -> list[Event]:
        ended, self._active = self._active, None
        return [ended.report("end")] if ended else []
