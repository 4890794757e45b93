"""Keeps the moments that a model was least sure of, for labelling and retraining."""

import contextlib
import logging
import math
import re
import shutil
import tempfile
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from edgebayes.bundle import VideoInput
from edgebayes.errors import EdgeBayesError, InputError
from edgebayes.files import StrPath, check_writable, replacing
from edgebayes.live.thinning import Thinner
from edgebayes.media import Frame, Pixels, Sound, write_clip
from edgebayes.media.arrays import check_rate
from edgebayes.runtime import Model, Prediction

_OWN_NAME = re.compile(r"uncertain-\d\.\d{3}-\d{8}-\d{6}-\d{3}\.mp4")
_LONGEST_SIDE = 640
_LEAST_FPS = 10  # enough for a person to tell what happened
_SPARE_SECONDS = 3.0  # by which a prediction may lag behind the sensors

_log = logging.getLogger("edgebayes.live")


@dataclass(frozen=True)
class _Moment:
    uncertainty: float
    start: float
    end: float
    name: str
    frames: list[Frame]
    sounds: list[Sound]


class UncertainClips:
    """Saves windows that were not certain to `folder`, the least certain of any that overlap.

    At the quota, a new clip replaces less uncertain ones. Only clips that still have their name
    and place count or are ever deleted, so moving one to a label's folder keeps it.
    """

    def __init__(self, folder: StrPath, model: Model, megabytes: float = 500) -> None:
        if (windowing := model.bundle.windowing) is None:
            raise InputError("This model takes single arrays, so there are no clips to keep.")
        self._quota = check_rate("megabytes", megabytes, 0.001, 1e9) * 1e6
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        check_writable(self._folder / "uncertain.mp4")
        self._lead_in = windowing.hop
        self._memory = windowing.length + windowing.hop + _SPARE_SECONDS
        # A multiple of the model's rate keeps the very frames that it judged.
        inputs = [it.input for it in model.bundle.modalities.values()]
        fps = next((it.fps for it in inputs if isinstance(it, VideoInput)), _LEAST_FPS)
        self._thin = Thinner(fps * math.ceil(_LEAST_FPS / fps), _LONGEST_SIDE)
        self._recent: deque[Frame | Sound] = deque()
        self._lock = threading.Lock()
        self._pending: _Moment | None = None
        self._saved_until = -math.inf
        self._worker = ThreadPoolExecutor(1, "edgebayes uncertain clips")
        self._saving: Future[None] | None = None

    def add(self, item: Frame | Sound) -> None:
        if isinstance(item, Frame):
            if not self._thin.is_due(item):
                return
            # The channels go in and come out in the same order, so they need no swapping.
            packed = cv2.imencode(".jpg", self._thin.take(item).pixels())[1]
            item = replace(item, pixels=partial(_unpack, packed))
        with self._lock:
            self._recent.append(item)
            while self._recent[0].end < item.time - self._memory:
                self._recent.popleft()

    def update(self, prediction: Prediction) -> None:
        start, end = prediction.start or 0.0, prediction.end or 0.0
        if self._pending and start >= self._pending.end:
            self._save_pending()
        if prediction.certain or prediction.label is None or start < self._saved_until:
            return
        if not self._pending or prediction.uncertainty > self._pending.uncertainty:
            self._pending = self._moment(prediction.uncertainty, max(0, start - self._lead_in), end)

    def close(self) -> None:
        self._save_pending()
        self._worker.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _moment(self, uncertainty: float, start: float, end: float) -> _Moment:
        with self._lock:
            items = [it for it in self._recent if it.end > start and it.time < end]
        stamp = datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]
        return _Moment(
            uncertainty,
            start,
            end,
            f"uncertain-{uncertainty:.3f}-{stamp}.mp4",
            [item for item in items if isinstance(item, Frame)],
            [item for item in items if isinstance(item, Sound)],
        )

    def _save_pending(self) -> None:
        moment, self._pending = self._pending, None
        if moment and (moment.frames or moment.sounds):
            if self._saving:
                self._saving.result()  # it began a window ago, so this seldom waits
            self._saved_until = moment.end
            self._saving = self._worker.submit(self._save, moment)

    def _save(self, moment: _Moment) -> None:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                draft = Path(scratch, moment.name)
                _write(draft, moment)
                if self._make_room(moment.name, draft.stat().st_size):
                    with replacing(self._folder / moment.name) as partial_path:
                        shutil.copyfile(draft, partial_path)
        except (EdgeBayesError, OSError) as error:  # a full disk must not end the predictions
            _log.warning("An uncertain clip was not kept: %s", error)

    def _make_room(self, name: str, size: int) -> bool:
        """Delete less uncertain clips, if that makes the new one fit. Names sort by uncertainty."""
        kept = {}
        for path in sorted(self._folder.iterdir()):
            if _OWN_NAME.fullmatch(path.name):
                with contextlib.suppress(FileNotFoundError):  # someone is labelling
                    kept[path] = path.stat().st_size
        excess, doomed = sum(kept.values()) + size - self._quota, []
        for path in kept:
            if excess > 0 and path.name < name:
                excess -= kept[path]
                doomed.append(path)
        for path in doomed if excess <= 0 else ():
            path.unlink(missing_ok=True)
        return excess <= 0


def _unpack(packed: Pixels) -> Pixels:
    return np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR), np.uint8)


def _write(path: Path, moment: _Moment) -> None:
    frames, sounds = moment.frames, moment.sounds
    size = frames[0].pixels().shape[1::-1] if frames else None
    rate = sounds[0].sample_rate if sounds else None
    with write_clip(path, size=size, sample_rate=rate, real_time=True) as writer:
        for frame in frames:
            writer.add_frame(max(0, frame.time - moment.start), frame.pixels())
        for sound in sounds:
            writer.place_sound(replace(sound, time=sound.time - moment.start))
