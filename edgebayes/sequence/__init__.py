"""Classifies sequences with the variational Bayes conditional-dependence hidden Markov model."""

from typing import TYPE_CHECKING

from edgebayes.lazy import lazy_names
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
_HOMES = {"classifier": ("SequenceClassifier",), "skeleton_features": ("SkeletonFeatures",)}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
