"""Measures how far a change to a head's weights moves its predictions."""

from dataclasses import dataclass

import numpy as np

from edgebayes.bundle import Convolution, Floats, LayerHead
from edgebayes.head import NativeEngine, Sampling
from edgebayes_export.compression.pruning import weighted_layers

_PASSES = 40
_VARIATIONS = 63
_ROWS = (8, 512)
_OPERATIONS_A_TRIAL = 2**32


@dataclass(frozen=True)
class Damage:
    """The mean total variation `distance` between two heads' probabilities, and the share of
    inputs whose label `changed`."""

    distance: float
    changed: float


class Reference:
    """What `head` predicts for `features` (N, F).

    Heads of its shape are given the same noise, so that little but their weights sets them apart.
    """

    def __init__(self, head: LayerHead, features: Floats) -> None:
        self._head, self._features = head, features
        self._probabilities = self._predict(head)

    def damage(self, changed: LayerHead) -> Damage:
        return self._compare(self._predict(changed))

    def chance(self) -> Damage:
        """What another seed does to the head itself."""
        return self._compare(self._predict(self._head, seed=1))

    def _predict(self, head: LayerHead, seed: int = 0) -> Floats:
        return (
            NativeEngine(head, Sampling(_PASSES, seed=seed)).summarise(self._features).probabilities
        )

    def _compare(self, probabilities: Floats) -> Damage:
        distance = np.abs(probabilities - self._probabilities).sum(axis=1).mean() / 2
        changed = probabilities.argmax(axis=1) != self._probabilities.argmax(axis=1)
        return Damage(float(distance), float(changed.mean()))


def with_variations(features: Floats) -> Floats:
    """`features` (N, F), and if they are too few to judge by, noisy copies of them."""
    if len(features) > _VARIATIONS:
        return features
    copies = np.resize(features, (_VARIATIONS + 1 - len(features), features.shape[1]))
    sizes = np.linspace(0.1, 1, len(copies))[:, None] * (np.sqrt(np.square(features).mean()) or 1)
    noise = sizes * np.random.default_rng(0).standard_normal(copies.shape)
    return np.vstack([features, copies + noise], dtype=np.float32)


def affordable(head: LayerHead, features: Floats) -> Floats:
    """An even sample of `features` (N, F), small enough to run `head` on many times."""
    operations = sum(
        layer.operations if isinstance(layer, Convolution) else layer.weight_mean.size
        for layer in weighted_layers(head).values()
    )
    rows = min(len(features), np.clip(_OPERATIONS_A_TRIAL // (_PASSES * operations), *_ROWS))
    return features[np.linspace(0, len(features) - 1, rows, dtype=np.intp)]
