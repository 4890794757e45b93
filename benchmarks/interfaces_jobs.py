"""Made-up files of any size, the jobs that edgebayes does on them, and what those are held against.

The clips are tiny and the backbone is one product, so the time is that of the SDK's own code.
"""

import warnings
import wave
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import av
import numpy as np

import edgebayes as eb
from edgebayes.bundle import ArrayInput, Bundle, Modality, read_bundle, write_bundle
from edgebayes.compute import ov
from edgebayes.head import NativeEngine, Sampling
from made_up import Problem

FEATURES, HIDDEN = 256, (256, 128)
RATE = 2000  # samples in a clip of one second
FRAMES, CHANNELS = 32, 8
_MOST_SCORES = 20_000  # sequences times classes, for prediction


@dataclass(frozen=True)
class Job:
    """`command` follows `edgebayes`. `peer` does `what`, which is the least that the job needs."""

    name: str
    call: Callable[[], object]
    command: tuple[object, ...]
    what: str
    peer: Callable[[], object]
    clips: int | None = None  # where it takes only some of them


@dataclass(frozen=True)
class Workshop:
    """A folder of `clips` arrays, sounds and sequences in `classes` classes, and a model."""

    root: Path
    classes: int
    clips: int

    @property
    def model(self) -> Path:
        return self.root / "model.ebm"

    @property
    def calibrated(self) -> Path:
        return self.root / "calibrated.ebm"

    def files(self, kind: str) -> list[Path]:
        return sorted((self.root / kind).glob("*/*"))

    def fill(self) -> None:
        problem, truth = Problem(FEATURES, self.classes), np.arange(self.clips) % self.classes
        modality = Modality(ArrayInput((FEATURES,)), problem.dense_head(HIDDEN, 0.1))
        self.root.mkdir()
        write_bundle(Bundle(problem.labels, {"input": modality}), self.model)
        _write_backbone(self.root / "backbone.xml")
        for index, (label, row) in enumerate(zip(truth, problem.examples(truth), strict=True)):
            paths = [
                self.root / kind / problem.labels[label] / f"{index:05}"
                for kind in ("arrays", "sequences", "sounds")
            ]
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
            np.save(paths[0], row)
            np.save(paths[1], row.reshape(FRAMES, CHANNELS).cumsum(axis=0))
            with wave.open(f"{paths[2]}.wav", "wb") as sound:
                sound.setparams((1, 2, RATE, 0, "NONE", ""))
                sound.writeframes(np.resize(3000 * row, RATE).astype(np.int16).tobytes())

    def jobs(self) -> Iterator[Job]:
        """Each may use the files that those before it wrote."""
        root, model, calibrated = self.root, self.model, self.calibrated
        arrays, sounds, sequences = root / "arrays", root / "sounds", root / "sequences"
        output, page, hmms = root / "output.ebm", root / "report.html", root / "hmms.ebm"
        backbone = f"{root / 'backbone.xml'},rate={RATE}"
        heard = "reading the files and running the head", self.run_head
        yield Job(
            "train",
            partial(_train, sounds, output, backbone),
            ("train", sounds, "-o", output, "--audio-backbone", backbone, "--quiet"),
            "PyAV, OpenVINO and one scikit-learn MLP",
            self.train_plainly,
        )
        yield Job(
            "calibrate",
            partial(eb.calibrate, model, arrays, calibrated, quiet=True),
            ("calibrate", model, arrays, "-o", calibrated, "--quiet"),
            *heard,
        )
        evaluate = partial(eb.evaluate, calibrated, arrays, quiet=True)
        command = "evaluate", calibrated, arrays, "--quiet"
        yield Job("evaluate", evaluate, command, *heard)
        yield Job(
            "evaluate --report",
            partial(evaluate, report=page),
            (*command, "--report", page),
            *heard,
        )
        yield Job(
            "train, sequences",
            partial(eb.train_sequences, sequences, hmms, quiet=True),
            ("train", sequences, "-o", hmms, "--quiet"),
            "reading the files and `SequenceClassifier.fit`",
            self.fit_sequences,
        )
        files = self.files("arrays")
        predict = partial(_predict, calibrated, files)
        yield Job("predict, files", predict, ("predict", calibrated, *files), *heard)
        files = self.files("sequences")[: _MOST_SCORES // self.classes]
        yield Job(
            "predict, sequences",
            partial(_predict, hmms, files),
            ("predict", hmms, *files),
            "reading the files and scoring them in one batch",
            partial(self.score, files),
            len(files),
        )

    def export(self) -> Job:
        factory = f"{__name__}:module_of_{self.classes}"
        output = self.root / "output.ebm"
        return Job(
            "export",
            partial(_export, self.classes, output),
            ("export", factory, "--shape", FEATURES, "-o", output),
            "`torch.onnx.export`, which checks nothing",
            partial(_export_onnx, self.classes, self.root / "output.onnx"),
        )

    def run_head(self) -> None:
        rows = np.stack([np.load(path) for path in self.files("arrays")])
        NativeEngine(read_bundle(self.model).modalities["input"].head, Sampling()).summarise(rows)

    def train_plainly(self) -> None:
        from sklearn.neural_network import MLPClassifier

        backbone, rows = ov.compile_model(self.root / "backbone.xml", "CPU"), []
        for path in (files := self.files("sounds")):
            with av.open(path) as file:
                samples = np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])
            rows.append(backbone(samples / np.float32(2**15))[0][0])
        width = int(np.clip(2 * self.classes, 128, 512))
        peer = MLPClassifier((width, width // 2), batch_size=min(128, len(rows)), max_iter=25)
        with warnings.catch_warnings(action="ignore"):
            peer.fit(np.array(rows), [path.parent.name for path in files])

    def fit_sequences(self) -> None:
        from edgebayes.sequence import SequenceClassifier

        files = self.files("sequences")
        SequenceClassifier().fit(list(map(np.load, files)), [path.parent.name for path in files])

    def score(self, files: list[Path]) -> None:
        from edgebayes.sequence import SequenceScorer

        spec = read_bundle(self.root / "hmms.ebm").modalities["sequence"].input
        SequenceScorer(spec.model, None).score(list(map(np.load, files)))


def _write_backbone(path: Path) -> None:
    ops = ov.opset13
    sound = ops.parameter([1, RATE], np.float32)
    weights = np.random.default_rng(0).standard_normal((RATE, FEATURES), np.float32) / 10
    ov.save_model(ov.Model(ops.tanh(ops.matmul(sound, weights, False, False)), [sound]), path)


def _train(clips: Path, output: Path, backbone: str) -> None:
    import edgebayes_export as ebx

    ebx.train(clips, output, audio_backbone=backbone, quiet=True)


def _predict(bundle: Path, files: list[Path]) -> None:
    eb.load(bundle).predict_batch(files)


def _module(classes: int):
    import edgebayes_export as ebx

    return ebx.nn.three_layer_head(FEATURES, classes, HIDDEN).eval()


module_of_2, module_of_1000 = partial(_module, 2), partial(_module, 1000)


def _export(classes: int, output: Path) -> None:
    import torch

    import edgebayes_export as ebx

    ebx.export(_module(classes), output, torch.randn(1, FEATURES))


def _export_onnx(classes: int, output: Path) -> None:
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(_module(classes), (torch.randn(1, FEATURES),), output, dynamo=False)
