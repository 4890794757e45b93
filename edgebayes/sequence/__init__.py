"""Classifies sequences with the variational Bayes conditional-dependence hidden Markov model."""

import importlib
from typing import TYPE_CHECKING, Any

from edgebayes.sequence.evidence import Readings
from edgebayes.sequence.files import read_sequence
from edgebayes.sequence.scoring import SequenceScorer, SequenceStream

if TYPE_CHECKING:
    from edgebayes.sequence.classifier import SequenceClassifier
    from edgebayes.sequence.skeleton_features import SkeletonFeatures

__all__ = [
    "Readings",
    "SequenceClassifier",
    "SequenceScorer",
    "SequenceStream",
    "SkeletonFeatures",
    "read_sequence",
]

# scikit-learn is slow to import, and only training needs it.
_ESTIMATORS = {"SequenceClassifier": "classifier", "SkeletonFeatures": "skeleton_features"}


def __getattr__(name: str) -> Any:
    if name in _ESTIMATORS:
        return getattr(importlib.import_module(f"{__name__}.{_ESTIMATORS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
