"""The model: a bundle made ready on a device."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from edgebayes.bundle import Bundle, Floats, Rule, read_bundle
from edgebayes.description import describe
from edgebayes.errors import InputError
from edgebayes.features import Extractor, Window
from edgebayes.files import StrPath
from edgebayes.fusion import Evidence, decide
from edgebayes.fusion.evidence import Indices
from edgebayes.head import Sampling, Summary
from edgebayes.live import LiveWindows, Source, Stream, names_a_source
from edgebayes.runtime.backbone import check_without_backbone, open_backbone
from edgebayes.runtime.passes import Expert, Hearing, hear, stack_evidence
from edgebayes.runtime.placement import DeviceChoice, Placement
from edgebayes.runtime.prediction import Prediction
from edgebayes.runtime.stopping import can_save_time, hear_until_settled
from edgebayes.runtime.verdict import Judge, Subject, is_plain
from edgebayes.stopwatch import stage

_Clip = tuple[Iterable[Window], StrPath | None]


class Model:
    """Predicts from files, arrays and sensors. Any number of threads may share one.

    `device` is CPU, GPU, NPU or AUTO, for all of the model or part by part, as in
    "video=NPU,head=CPU". `devices` then holds the device of each modality's backbone and head.

    `samples` is the number of Monte Carlo passes. With an integer `seed` an input always gets the
    same answer; with None each call draws fresh noise. `sampling="weights"` draws every weight
    instead of every unit, which is slower and has the same distribution. `error_rate` (among
    certain predictions) and `coverage` (of label sets) replace those chosen at calibration.
    `early_stop` leaves out the passes that are unlikely to change the label or `certain`, where
    that can save time.
    """

    def __init__(
        self,
        bundle: Bundle,
        device: DeviceChoice = "CPU",
        samples: int = 40,
        seed: int | None = 0,
        threads: int | None = None,
        *,
        sampling: Literal["local", "weights"] = "local",
        fusion: Rule = "calibrated",
        error_rate: float | None = None,
        coverage: float | None = None,
        early_stop: bool = False,
    ) -> None:
        settings = Sampling(samples, seed, method=sampling, threads=threads, early_stop=early_stop)
        if early_stop and not can_save_time(bundle, settings, fusion):
            settings = replace(settings, early_stop=False)
        self.sampling, self._samples = settings, int(samples)
        placement = Placement(device, bundle.modalities)
        self.bundle = bundle
        self.labels = list(bundle.labels)
        self.modalities = list(bundle.modalities)
        self.devices = placement.devices
        self.decisions = decide(bundle.calibration, fusion, error_rate, coverage)
        self._judge = Judge(bundle, fusion, self.decisions)
        self.experts: dict[str, Expert] = {}
        compiled = {}  # while these are alive, the extractor shares them
        for stream, (name, modality) in enumerate(bundle.modalities.items()):
            if modality.backbone:
                backbone = partial(open_backbone, name, modality, bundle.windowing, threads)
                compiled[name] = placement.open(name, "backbone", backbone)
            else:
                check_without_backbone(name, modality)
            expert = partial(Expert, modality, replace(settings, stream=stream))
            self.experts[name] = placement.open(name, "head", expert)
        placement.announce()
        devices = {name: backbone.device for name, backbone in compiled.items()}
        self.extractor = Extractor(bundle.backbones, bundle.windowing, devices, threads)
        self._plain = self.modalities[0] if is_plain(bundle) else None

    def predict(self, source: StrPath | None = None, /, **inputs: Any) -> Prediction:
        """Judge a whole file, or arrays named by modality.

        `video=` is RGB uint8 (frames, height, width, 3), with `fps=`. `audio=` is (samples,) or
        (samples, channels), with `sample_rate=`. Any other modality takes one example with no
        batch axis. A modality that is not given is reported as missing.
        """
        name = self._plain
        if name and source is None and len(inputs) == 1 and inputs.get(name) is not None:
            features = self.extractor.arrays[name].encode(inputs[name])
            if self.sampling.looks:
                return self._predict_features({name: features[None]}, 1)[0]
            summary = self.experts[name].engine.summarise_one(features)
            return self._judge.plainly(*summary, self._samples)
        return self.judge(self._windows(source, inputs), source)

    def predict_batch(
        self, sources: Iterable[StrPath] | None = None, /, **inputs: Any
    ) -> list[Prediction]:
        """`predict` for each of several files, or along the first axis of each input."""
        if sources is not None:
            if isinstance(sources, str | os.PathLike):
                raise InputError("predict_batch takes a list of files. For one, use predict.")
            return self._judge_all((self._windows(it, inputs), it) for it in sources)
        batches = self.extractor.select(inputs)
        count = _common_length(batches)
        if count and batches.keys() <= self.extractor.arrays.keys():
            encoders = self.extractor.arrays
            features = {name: encoders[name].encode_batch(it) for name, it in batches.items()}
            return self._predict_features(features, count)
        rows = ({name: batch[index] for name, batch in batches.items()} for index in range(count))
        return self._judge_all((self._windows(None, inputs | row), None) for row in rows)

    def sample(self, source: StrPath | None = None, /, **inputs: Any) -> dict[str, Floats]:
        """The probabilities (samples, classes) of each pass, for each modality with evidence."""
        opinions = hear(self.experts, self._windows(source, inputs)).opinions
        return {name: it.passes() for name, it in opinions.items() if not it.fault}

    def stream(self, *sources: StrPath | Source | None, **inputs: Any) -> Stream[Prediction]:
        """A prediction every hop, in bounded memory, from a file, arrays or live sources.

        A `Camera`, `Microphone`, `Feed` or `Replay` goes to the modalities of its kind, unless it
        is passed by a modality's name. Devices are opened now and released when the stream closes.
        """
        if names_a_source((*sources, *inputs.values())):
            live = LiveWindows(self.extractor, sources, inputs)
            return Stream(live, lambda window: self.judge([window], live.name))
        if len(sources) > 1:
            raise InputError(f"stream takes one file at a time, got {len(sources)} arguments.")
        file: Any = sources[0] if sources else None
        return Stream(self._windows(file, inputs, dense=True), lambda it: self.judge([it], file))

    def inspect(self) -> dict[str, Any]:
        """What the bundle holds, as plain values, and the devices that it runs on."""
        return describe(self.bundle) | {"devices": self.devices}

    def judge(self, windows: Iterable[Window], source: StrPath | None = None) -> Prediction:
        """One prediction from windows of features: the step that every source ends in."""
        return self._judge_all([(windows, source)])[0]

    def weigh(self, hearing: Hearing) -> tuple[Evidence, Indices]:
        """A hearing as one row of evidence, and the number of passes (1,) that this took."""
        return hear_until_settled(
            lambda _, passes: hearing.evidence(len(self.labels), passes), self._judge, self.sampling
        )

    def _judge_all(self, clips: Iterable[_Clip]) -> list[Prediction]:
        """Fusing many rows costs little more than fusing one."""
        weighed, subjects = [], []
        for windows, source in clips:
            hearing = hear(self.experts, windows)
            name = None if source is None else os.fspath(source)
            subjects.append(Subject(hearing.faults, name, hearing.start, hearing.end))
            with stage("fusion"):
                weighed.append(self.weigh(hearing))
        if not weighed:
            return []
        with stage("fusion"):
            evidence, passes = zip(*weighed, strict=True)
            return self._judge(Evidence.stack(evidence), np.concatenate(passes), subjects)

    def _windows(
        self, source: StrPath | None, inputs: dict[str, Any], dense: bool = False
    ) -> Iterator[Window]:
        if source is None:
            return self.extractor.from_arrays(inputs, dense=dense, ahead=True)
        if not isinstance(source, str | os.PathLike):
            raise InputError(
                f"Expected a file name, got {type(source).__name__}. "
                f"Pass an array by its modality's name, as in {self.modalities[0]}=..."
            )
        if inputs:
            raise InputError(f"Give a file or arrays, not both: got {source} and {list(inputs)}.")
        return self.extractor.from_file(source, dense=dense, ahead=True)

    def _predict_features(self, features: dict[str, Floats], count: int) -> list[Prediction]:
        """For `count` rows of features (count, F) of some of the modalities."""
        experts = self.experts
        if self._plain and not self.sampling.looks:
            summary = experts[self._plain].engine.summarise(features[self._plain])
            return self._judge.all_plainly(summary, np.full(count, self._samples))
        novelty: dict[str, Floats] = {}

        def hear_rows(rows: Indices | slice, passes: range | None) -> Evidence:
            heard = {n: experts[n].engine.summarise(it[rows], passes) for n, it in features.items()}
            if not novelty:  # the heads have now refused any features that are not finite
                novelty.update({name: experts[name].novelty(it) for name, it in features.items()})
            columns = [(heard[n], novelty[n][rows]) if n in heard else None for n in experts]
            return stack_evidence(columns, len(np.arange(count)[rows]), len(self.labels))

        evidence, passes = hear_until_settled(hear_rows, self._judge, self.sampling)
        if self._plain:
            columns = evidence.probabilities, evidence.entropy, evidence.mutual_information
            summary = Summary(*(it[:, 0].astype(np.float32) for it in columns))
            return self._judge.all_plainly(summary, passes)
        faults = [None if name in features else "missing" for name in experts]
        return self._judge(evidence, passes, [Subject(faults)] * count)


def load(
    path: StrPath,
    device: DeviceChoice = "CPU",
    samples: int = 40,
    seed: int | None = 0,
    threads: int | None = None,
    **options: Any,
) -> Model:
    """Read a bundle, check it and compile it. `Model` explains the arguments."""
    return Model(read_bundle(path), device, samples, seed, threads, **options)


def _common_length(batches: dict[str, Sequence[Any]]) -> int:
    try:
        lengths = {name: len(batch) for name, batch in batches.items()}
    except TypeError as error:
        raise InputError(f"predict_batch takes a sequence of examples: {error}.") from error
    if len(set(lengths.values())) > 1:
        raise InputError(f"The batches must be equally long, got {lengths}.")
    return max(lengths.values())
