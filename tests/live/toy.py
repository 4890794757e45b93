"""A model whose answers are known: each label has a colour and a pitch."""

import numpy as np

from edgebayes import Belief, Prediction
from edgebayes.bundle import AudioInput, Bundle, Dense, LayerHead, Modality, VideoInput, Windowing
from edgebayes.compute import ov, store_graph
from edgebayes.media import write_clip
from live.rig import SAMPLE_RATE, jpeg

LABELS = ("red", "green", "background")
PITCHES = (400, 1000, 2000)
_RATE = 8000


def picture(label, seed=0, size=(160, 120)):
    """A ramp in the label's colour, with a sensor's noise."""
    width, height = size
    pixels = np.random.default_rng(seed).integers(0, 30, (height, width, 3), np.uint8)
    pixels[..., LABELS.index(label)] += np.linspace(120, 220, width).astype(np.uint8)
    return pixels


def pictures(label):
    return [jpeg(picture(label, seed)) for seed in range(11)]


def tone(label, seconds=1.0, rate=SAMPLE_RATE):
    times = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * PITCHES[LABELS.index(label)] * times)).astype(np.float32)


def write_scenes(path, scenes, video=True, audio=True):
    """A clip of (label, seconds) scenes."""
    shown = [label for label, seconds in scenes for _ in range(round(30 * seconds))]
    size, rate = (160, 120) if video else None, SAMPLE_RATE if audio else None
    with write_clip(path, size=size, sample_rate=rate) as writer:
        for index, label in enumerate(shown if video else ()):
            writer.add_frame(index / 30, picture(label, index))
        for label, seconds in scenes if audio else ():
            writer.add_sound(tone(label, seconds))
    return path


def bundle(labels=LABELS, length=1.0, hop=0.25, names=("video", "audio")):
    def head(gain):
        weights = gain * np.eye(3, dtype=np.float32)
        spread = np.full(3, 0.1, np.float32)
        return LayerHead(3, (Dense(weights, np.zeros(3, np.float32), bias_std=spread),))

    # It has no motion features, and so no check of its own for a frozen picture.
    frames = VideoInput(16, 16, 8, per_frame=False, expects_motion=False)
    video = Modality(frames, head(0.04), _colours(round(8 * length)))
    audio = Modality(AudioInput(_RATE), head(0.6), _pitches(round(_RATE * length)))
    modalities = {name: audio if name == "audio" else video for name in names}
    return Bundle(tuple(labels), modalities, Windowing(length, hop))


def _colours(frames):
    ops = ov.opset13
    clip = ops.parameter([1, frames, 16, 16, 3], np.uint8)
    return store_graph(ov.Model(ops.reduce_mean(ops.convert(clip, np.float32), [1, 2, 3]), [clip]))


def _pitches(samples):
    ops = ov.opset13
    phases = 2 * np.pi * np.outer(np.arange(80), PITCHES) / _RATE
    wave = ops.parameter([1, samples], np.float32)
    blocks = ops.reshape(wave, [1, -1, 80], False)
    parts = [ops.matmul(blocks, np.float32(it(phases)), False, False) for it in (np.cos, np.sin)]
    size = ops.sqrt(ops.add(*(ops.multiply(part, part) for part in parts)))
    return store_graph(ov.Model(ops.reduce_mean(size, [1]), [wave]))


def prediction(label, end, certain=True, uncertainty=0.1):
    """A prediction about the second before `end`, without running a model."""
    belief = Belief(True, None, label, 0.9, 0.3, 0.01, np.float32([0.9, 0.06, 0.04]), 1.0)
    beliefs = {"video": belief, "audio": Belief(False, "silent")}
    answer = (label, 0.9, certain, uncertainty, 0.3, 0.01, belief.probabilities)
    return Prediction(*answer, beliefs, LABELS, 0.1, "test", end - 1, end)


def reasons(prediction):
    return tuple(belief.reason for belief in prediction.modalities.values())


def until(stream, condition, seconds=30):
    """The predictions up to and including the first that meets the condition."""
    seen = [next(stream)]
    while not condition(seen[-1]):
        assert seen[-1].end - seen[0].end < seconds, [reasons(it) for it in seen]
        seen.append(next(stream))
    return seen
