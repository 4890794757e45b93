"""Runs a model on live sources and hands each prediction to the outputs that were asked for."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

from edgebayes.display import annotate
from edgebayes.errors import DeviceError
from edgebayes.events import Event, EventDetector
from edgebayes.files import StrPath
from edgebayes.live import LiveWindows, Source
from edgebayes.live.windows import modality_kinds
from edgebayes.media import Pixels
from edgebayes.media.writing import check_destination
from edgebayes.recording import Recorder, UncertainClips
from edgebayes.runtime import Model, Prediction

_USUAL_PORT = 8642
_SAVED_SIDE = 960  # encoding 720p would double the load and add 80 MB

Report = Callable[[Prediction | None, list[Event]], None]


class Monitor:
    """Add outputs, then `run`. `report` hears each prediction with its events, and the last events
    with None. Closing finishes every file."""

    def __init__(self, model: Model, report: Report = lambda *_: None) -> None:
        self.kinds = set(modality_kinds(model.extractor).values())
        self._model = model
        self._stack = ExitStack()
        self._reports = [report]
        self._listeners: list[Callable[[Any], None]] = []
        self._video: StrPath | None = None
        self._latest: Prediction | None = None

    def serve(self, title: str, host: str | None = None, port: int | None = None) -> str:
        """Serve the live page, and return its address."""
        from edgebayes.display.board import Board
        from edgebayes.display.server import WebPage

        board, page, host = Board(self._model, title), None, host or "127.0.0.1"
        if port is None:
            with suppress(DeviceError):
                page = WebPage(board, host, _USUAL_PORT)
        page = self._stack.enter_context(page or WebPage(board, host, port or 0))
        self._listeners.append(board.add)
        self._reports.append(lambda it, events: board.update(it, events) if it else None)
        return page.url

    def publish(self, url: str) -> None:
        from edgebayes.events.mqtt import MqttPublisher

        self._reports.append(self._stack.enter_context(MqttPublisher(url)).publish)

    def keep_uncertain(self, folder: StrPath, megabytes: float) -> None:
        clips = self._stack.enter_context(UncertainClips(folder, self._model, megabytes))
        self._listeners.append(clips.add)
        self._reports.append(lambda it, _: clips.update(it) if it else None)

    def save(self, path: StrPath) -> None:
        """Write the picture and sound, with the newest prediction drawn on each frame."""
        check_destination(path)
        self._video = path

    def run(self, sources: Sequence[Source], duration: float | None = None) -> None:
        """Go on until the sources end, or no further window fits into `duration` seconds."""
        assert self._model.bundle.windowing
        last = (duration or math.inf) - self._model.bundle.windowing.hop + 1e-6
        detector = EventDetector()
        with ExitStack() as stack:
            stack.callback(lambda: self._report(None, detector.finish()))
            listeners, recorder = list(self._listeners), None
            if self._video:
                kinds = self.kinds & {kind for it in sources for kind in it.kinds or self.kinds}
                recorder = Recorder(self._video, kinds, _SAVED_SIDE, draw=self._draw)
                listeners.append(stack.enter_context(recorder).add)
            windows = LiveWindows(self._model.extractor, sources, {}, listeners)
            stack.callback(windows.close)
            for window in windows:
                prediction = self._model.judge([window], windows.name)
                self._latest, end = prediction, prediction.end or 0.0
                self._report(prediction, detector.update(prediction))
                if recorder:
                    recorder.advance(end)
                if end > last:
                    break

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _report(self, prediction: Prediction | None, events: list[Event]) -> None:
        # The caller's report comes last: it may block, as printing does, or end the run.
        for report in reversed(self._reports):
            report(prediction, events)

    def _draw(self, pixels: Pixels) -> Pixels:
        return annotate(pixels, self._latest)
