"""Makes bundles on the device itself: from sequences, and from other bundles."""

from edgebayes.assembly.classifiers import bundle_classifiers
from edgebayes.assembly.merging import merge
from edgebayes.assembly.training import holds_sequences, train_sequences

__all__ = ["bundle_classifiers", "holds_sequences", "merge", "train_sequences"]
