"""Standardises channels and adds their motion, so that the same priors suit data at any scale."""

import msgspec
import numpy as np

from edgebayes.bundle.sequence import Doubles, FrontEnd
from edgebayes.errors import InputError
from edgebayes.sequence import _kernels
from edgebayes.sequence.batch import Batch, Indices

# Motions are kept as they are up to about this many of their standard deviations.
_LINEAR_MOTION = 0.3
# A channel that varies by less than this share of its size is constant but for rounding.
_ROUNDING = 1e-13
_OUTLIER_SHARE = 0.002
_SAMPLE_FRAMES = 20_000


class Deriver:
    """Runs a front end. A tally is (observed values, frames with any, values that changed)."""

    def __init__(self, front_end: FrontEnd) -> None:
        spans, channels = len(front_end.spans), len(front_end.kept)
        self._memory_shape = (2 + 2 * spans, channels)
        self._arrays = (
            np.array(front_end.kept, np.int64),
            front_end.centre,
            front_end.scale,
            np.array(front_end.spans, np.float32),
            front_end.motion_scale.reshape(spans, channels),
        )

    def no_past(self) -> Doubles:
        return np.zeros(self._memory_shape)

    def __call__(self, batch: Batch, past: Doubles | None = None) -> tuple[Batch, Indices]:
        """Float32 features, and tallies (sequences, 3). A stream's `past` is carried forward."""
        past = self.no_past() if past is None else past
        features, tallies = _kernels.derive(*self._arrays, batch.frames, batch.offsets, past)
        return batch.with_frames(features), tallies


def fit_front_end(batch: Batch, spans: tuple[float, ...]) -> FrontEnd:
    """Channels that are constant or never observed are left out: they tell no class apart."""
    moments = {index: _centre_and_scale(column) for index, column in enumerate(batch.frames.T)}
    kept = {index: pair for index, pair in moments.items() if pair is not None}
    if not kept:
        raise InputError("no channel of the sequences ever changes, so there is nothing to learn")
    centre, scale = np.array(list(kept.values())).T.copy()
    unscaled = np.zeros(len(spans) * len(kept), np.float32)
    front_end = FrontEnd(len(moments), tuple(kept), centre, scale, spans, unscaled)
    if not spans:
        return front_end
    motions = Deriver(front_end)(batch)[0].frames[:, len(kept) :]
    sizes = np.sqrt(np.nanmean(motions**2, axis=0, dtype=np.float64))
    scales = (_LINEAR_MOTION * np.maximum(sizes, 0.01)).astype(np.float32)
    return msgspec.structs.replace(front_end, motion_scale=scales)


def _centre_and_scale(column: Doubles) -> tuple[float, float] | None:
    """The centre is in units of the scale. Rare wild values are ignored if others vary."""
    values = column[~np.isnan(column)]
    if not len(values):
        return None
    sample = np.sort(values[:: 1 + len(values) // _SAMPLE_FRAMES])
    trim = int(_OUTLIER_SHARE * len(sample) + 0.9) if len(sample) > 20 else 0
    for candidates in (values.clip(sample[trim], sample[-1 - trim]), values):
        size = np.abs(candidates).max()
        relative = candidates / size if size else candidates  # squares might overflow otherwise
        deviation = relative.std()
        if deviation > _ROUNDING and deviation * size > np.finfo(float).tiny:
            return relative.mean() / deviation, deviation * size
    return None
