"""Small bundles that together hold every kind of record, and made-up inputs for them.

`released/N/` has those that format version N wrote, with their answers. They are never rewritten.
For a new version, run `python -m bundle.specimens` in `tests/`.
"""

import functools
import json
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import edgebayes as eb
from edgebayes import bundle as records
from edgebayes.bundle import ArrayInput, AudioInput, VideoInput
from sequence_samples import gestures, poses

RELEASED = Path(__file__).parent / "released"


def wave(*shape):
    """Values in -1..1 that no release of NumPy's generators can change."""
    return np.sin(np.arange(np.prod(shape)) ** 1.5 / 7).reshape(shape).astype(np.float32)


@functools.cache
def example_for(path):
    """Arguments for `predict` that feed every modality of a specimen."""
    if path.with_suffix(".npz").exists():  # a sequence model has no opinion on made-up frames
        with np.load(path.with_suffix(".npz")) as stored:
            return dict(stored)
    inputs = {}
    for name, modality in records.read_bundle(path).modalities.items():
        match modality.input:
            case ArrayInput(shape=shape):
                inputs[name] = wave(*shape).astype(modality.input.dtype)
            case VideoInput():
                inputs |= {name: np.uint8(127 + 120 * wave(12, 16, 16, 3)), "fps": 8}
            case AudioInput():
                inputs |= {name: wave(12_000) / 2, "sample_rate": 8000}
    return inputs


def answer_of(path):
    model = eb.load(path)
    answer = model.predict(**example_for(path)).to_dict()
    return {**answer, "decisions": vars(model.decisions)}


def _chain():
    from head.zoo import convolution, linear

    functions = "relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid"
    layers = (
        records.Affine(wave(36) + 2, wave(36)),
        convolution((4, 1, 3, 3), 6, 6, (2, 1), (1, 0), bias_noise=True),
        records.Winners(2, 12),
        records.MaxPool(4, 3, 4, padding=(1, 0)),
        linear(16, 12, 0.5),
        records.Winners(2),
        records.Dropout(0.25),
        *(part for it in functions for part in (records.Activation(it, 0.1), linear(12, 12))),
        linear(12, 3, noise=0),
    )
    return records.LayerHead(36, layers)


def _on_arrays(head):
    return records.Bundle(("a", "b", "猫"), {"input": records.Modality(ArrayInput((6, 6)), head)})


def _sequences():
    from sklearn.pipeline import make_pipeline

    from edgebayes.sequence import SequenceClassifier, SkeletonFeatures

    pose = make_pipeline(SkeletonFeatures(), SequenceClassifier(states=2))
    wrist = SequenceClassifier(states=3, covariance="full")
    fitted = {"pose": pose.fit(*poses(6, "penn13")), "wrist": wrist.fit(*gestures(6))}
    return eb.bundle_classifiers(fitted, rate=30)


def _media(calibration):
    from edgebayes.compute import ov, store_graph
    from edgebayes.features.motion import MOTION_FEATURES
    from head.reference import make_head
    from live import toy

    ops, bundle = ov.opset13, toy.bundle()
    frame, sound = ops.parameter([1, 16, 16, 3], np.uint8), ops.parameter([1, 8000], np.float32)
    colours = ops.reduce_mean(ops.divide(ops.convert(frame, np.float32), np.float32(255)), [1, 2])
    frames = records.Modality(
        VideoInput(16, 16, 8, per_frame=True, fit="crop", stride=2),
        make_head((6 + MOTION_FEATURES, 3)),
        store_graph(ov.Model(colours, [frame])),
    )
    known = records.Familiarity(wave(3) + 2, wave(5, 4), wave(2, 4), wave(2) + 1, 0.1, 2.0, 9.0)
    audio = replace(
        bundle.modalities["audio"],
        input=AudioInput(8000, store_graph(ov.Model(ops.tanh(sound), [sound]))),
        trust=records.Trust(1.5, 0.7, 1.2, "entropy", 0.9, known, (2,)),
    )
    modalities = bundle.modalities | {"audio": audio, "frames": frames}
    digests = np.array([1, 2**63], np.uint64)
    return replace(bundle, modalities=modalities, calibration=calibration, trained_on=digests)


def write_specimens(folder):
    from edgebayes.head.graph_layers import as_graph_head
    from edgebayes_export.compression import compress

    chain, sequences = _chain(), _sequences()
    short = replace(chain, layers=(*chain.layers[:7], chain.layers[-1]))
    bundles = {
        "layers": _on_arrays(chain),
        "packed": _on_arrays(compress(short, wave(64, 36)).head),
        "graph": _on_arrays(as_graph_head(short)),
        "sequence": sequences,
        "media": _media(sequences.calibration),
    }
    folder.mkdir(parents=True)
    new = {"pose": poses(1, "penn13", seed=1)[0][0], "wrist": gestures(1, seed=1)[0][0]}
    np.savez(folder / "sequence.npz", **{name: np.float32(it) for name, it in new.items()})
    for name, bundle in bundles.items():
        records.write_bundle(bundle, path := folder / f"{name}.ebm")
        path.with_suffix(".json").write_text(json.dumps(answer_of(path), indent=1) + "\n")


if __name__ == "__main__":
    write_specimens(RELEASED / str(records.FORMAT_VERSION))
