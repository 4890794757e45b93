"""Every source's one way to features. Training takes it too, so the two cannot drift apart."""

import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgebayes.bundle import ArrayInput, AudioInput, Graph, Input, SequenceInput, Windowing
from edgebayes.compute import cpu_precision
from edgebayes.cores import available_cores
from edgebayes.errors import InputError, MediaError
from edgebayes.features.array import ArrayEncoder
from edgebayes.features.audio import AudioEncoder
from edgebayes.features.observation import MISSING, Observation, Track, Window
from edgebayes.features.sequence import SequenceEncoder
from edgebayes.features.video import VideoEncoder
from edgebayes.features.windows import Feeds, slide, slide_ahead
from edgebayes.files import StrPath
from edgebayes.media import Clip, open_clip, timed_frames, timed_sounds
from edgebayes.sequence.files import SEQUENCE_SUFFIXES, read_recordings

ARRAY_SUFFIXES = (".npy", ".npz")
_RATES = {"fps", "sample_rate"}


class Extractor:
    """Compiled backbones, by modality, and the windows that they describe.

    `dense` is the choice between a window every hop, as a stream has, and the fewer windows
    that are enough to judge a clip as a whole. `ahead` lets the backbones work side by side, and
    ahead of the consumer, unless `threads` keeps some cores free. The windows are the same.
    """

    def __init__(
        self,
        backbones: Mapping[str, tuple[Input, Graph | None]],
        windowing: Windowing | None,
        devices: Mapping[str, str] | None = None,
        threads: int | None = None,
    ) -> None:
        self.names = tuple(backbones)
        self.windowing = windowing
        self.arrays: dict[str, ArrayEncoder] = {}
        self.media: dict[str, VideoEncoder | AudioEncoder | SequenceEncoder] = {}
        self.sequences: dict[str, SequenceEncoder] = {}
        self._backbones = dict(backbones)
        self._devices = {name: (devices or {}).get(name, "CPU") for name in backbones}
        self._threads = threads
        for name, (spec, backbone) in backbones.items():
            place = self._devices[name], threads
            if isinstance(spec, ArrayInput):
                self.arrays[name] = ArrayEncoder(name, spec, backbone, *place)
                continue
            assert windowing  # a bundle checks this, and the backbone
            if isinstance(spec, SequenceInput):
                self.media[name] = self.sequences[name] = SequenceEncoder(name, spec, windowing)
                continue
            assert backbone
            if isinstance(spec, AudioInput):
                self.media[name] = AudioEncoder(spec, backbone, windowing.length, *place)
            else:
                self.media[name] = VideoEncoder(spec, backbone, windowing.length, *place)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of everything that features depend on, this package's own code included."""
        digest = hashlib.sha256()

        def absorb(value: Any) -> None:
            for part in (
                (value.xml, value.weights) if isinstance(value, Graph) else [value.tobytes()]
            ):
                digest.update(part)

        settings = (self._backbones, self.windowing, self._devices, cpu_precision())
        digest.update(msgspec.json.encode(settings, enc_hook=absorb))
        package = Path(__file__).parents[1]
        for stage in ("features", "media", "sequence"):
            for source in sorted(package.glob(f"{stage}/*.py")):
                digest.update(source.read_bytes())
        return digest.hexdigest()[:24]

    def tracks(self) -> dict[str, Track]:
        """An empty track for each media modality."""
        return {name: encoder.track() for name, encoder in self.media.items()}

    def from_file(
        self, path: StrPath, *, dense: bool = False, ahead: bool = False
    ) -> Iterator[Window]:
        """The windows of a media file, or the one example in a `.npy`, `.npz` or `.csv` file."""
        if Path(path).suffix.lower() in (SEQUENCE_SUFFIXES if self.sequences else ARRAY_SUFFIXES):
            yield from self._from_array_file(path, dense)
            return
        if len(self.media) == len(self.sequences):
            wanted = "sequences, as .csv," if self.sequences else "arrays, as"
            raise MediaError(f"Cannot use {path}: this model takes {wanted} .npy or .npz files.")
        rates = {it.spec.fps for it in self.media.values() if isinstance(it, VideoEncoder)}
        with open_clip(path, self._threads, rates) as clip:
            yield from self.from_clip(clip, dense=dense, ahead=ahead)

    def from_clip(
        self, clip: Clip, *, dense: bool = False, ahead: bool = False
    ) -> Iterator[Window]:
        feeds: dict[str, Iterable[object]] = {}
        for kind, items in ((VideoEncoder, clip.frames), (AudioEncoder, clip.sounds)):
            names = [name for name, encoder in self.media.items() if isinstance(encoder, kind)]
            # tee holds on to dozens of items, which is dear for frames, so one reader goes without.
            copies = itertools.tee(items, len(names)) if len(names) > 1 else [items]
            feeds.update(zip(names, copies, strict=False))
        return self._windows(feeds, {}, dense, ahead)

    def from_arrays(
        self, inputs: Mapping[str, Any], *, dense: bool = False, ahead: bool = False
    ) -> Iterator[Window]:
        """The windows of arrays named by modality, beside their `fps` and `sample_rate`."""
        feeds: dict[str, Iterable[object]] = {}
        fixed = {}
        for name, value in self.select(inputs).items():
            if name in self.arrays:
                fixed[name] = Observation(self.arrays[name].encode(value))
            elif name in self.sequences and dense:
                feeds[name] = self.sequences[name].timed(value)
            elif name in self.sequences:
                fixed[name] = self.sequences[name].observe(value)
            elif isinstance(self.media[name], VideoEncoder):
                feeds[name] = timed_frames(value, inputs.get("fps"))
            else:
                feeds[name] = timed_sounds(value, inputs.get("sample_rate"))
        return self._windows(feeds, fixed, dense, ahead)

    def select(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs that this model takes. As in a file, a spare track is no error."""
        given = {name: value for name, value in inputs.items() if value is not None}
        taken = {name: given[name] for name in self.names if name in given}
        unknown = given.keys() - taken.keys() - _RATES - ({"video", "audio"} if taken else set())
        if unknown or not taken:
            wanted = " or ".join(f"{name}=" for name in self.names)
            got = ", ".join(f"{name}=" for name in sorted(unknown)) or "nothing"
            raise InputError(f"This model takes a file or {wanted}, got {got}.")
        return taken

    def _windows(
        self, feeds: Feeds, fixed: Mapping[str, Observation], dense: bool, ahead: bool
    ) -> Iterator[Window]:
        absent = dict.fromkeys(self.names, MISSING)
        if not feeds or self.windowing is None:
            yield Window(None, None, {**absent, **fixed})
            return
        length, hop = self.windowing.length, self.windowing.hop
        windowing = Windowing(length, hop if dense else max(hop, length / 2))
        has_backbones = len(self.media) > len(self.sequences)
        cores = available_cores()
        may_fill_cores = 1 < cores <= (self._threads or cores)
        slider = slide_ahead if ahead and has_backbones and may_fill_cores else slide
        for window in slider(self.tracks(), feeds, windowing):
            yield Window(window.start, window.end, {**absent, **window.observations, **fixed})

    def _from_array_file(self, path: StrPath, dense: bool) -> Iterator[Window]:
        recordings = read_recordings(path, "")
        try:
            if "" in recordings:
                takers = [*self.arrays, *self.sequences] or self.names
                if len(takers) > 1:
                    raise InputError(f"save one array for each of {self.names} in an .npz file")
                name, recording = takers[0], recordings[""]
                inputs = {name: recording.frames}
                if name in self.sequences:
                    spec = self.sequences[name].spec
                    inputs[name] = recording.arranged(spec.columns, spec.channels)
            else:
                inputs = {name: recording.frames[()] for name, recording in recordings.items()}
            for window in self.from_arrays(inputs, dense=dense):
                features = (it.features for it in window.observations.values())
                if not all(it is None or np.isfinite(it).all() for it in features):
                    raise InputError("it holds NaN or infinity")
                yield window
        except ValueError as error:
            raise MediaError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
