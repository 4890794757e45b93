"""Synthetic gestures and skeletons."""

import numpy as np

from edgebayes.sequence.layouts import LAYOUTS

LABELS = ("circle", "shake", "swipe")


def gesture(label, random, frames=None, noise=0.1):
    """(frames, 3)."""
    phase = np.linspace(0, 2 * np.pi, frames or random.integers(30, 50))
    paths = {
        "circle": (np.sin(phase), np.cos(phase), 0 * phase),
        "shake": (np.sin(3 * phase), 0 * phase, np.sin(3 * phase) / 2),
        "swipe": (np.cos(phase / 2), np.sin(phase / 2) / 2, -np.cos(phase / 2)),
    }
    path = np.transpose(paths[label]) * random.uniform(0.8, 1.2)
    return path + random.normal(0, noise, path.shape)


def gestures(each, seed=0, labels=LABELS, **options):
    random = np.random.default_rng(seed)
    names = [label for label in labels for _ in range(each)]
    return [gesture(name, random, **options) for name in names], np.array(names)


def pose(path, layout, random):
    """A person of any size, anywhere, whose bones turn with `path`: (frames, joints, axes)."""
    shape, body = LAYOUTS[layout], np.random.default_rng(0)
    joints = np.zeros((len(path), shape.joints + len(shape.midpoints), shape.coordinates))
    for parent, child in shape.bones:
        rest, turn = body.normal(size=shape.coordinates), body.normal(size=(3, shape.coordinates))
        joints[:, child] = joints[:, parent] + 2 * rest + path @ turn / 2
    return joints[:, : shape.joints] * random.uniform(0.5, 2) + random.normal(
        0, 9, shape.coordinates
    )


def poses(each, layout, seed=0):
    paths, labels = gestures(each, seed)
    random = np.random.default_rng(seed)
    return [pose(path, layout, random) for path in paths], labels


def with_gaps(sequences, share, seed=0):
    """NaN in that share of the values, or of the joints."""
    random = np.random.default_rng(seed)
    sequences = [sequence.copy() for sequence in sequences]
    for sequence in sequences:
        sequence[random.random(sequence.shape[:2]) < share] = np.nan
    return sequences
