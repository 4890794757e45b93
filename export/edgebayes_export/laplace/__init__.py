"""Uncertainty for a deterministic classifier, from a Laplace fit of its last layer."""

from edgebayes_export.laplace.classifiers import classifier_bundle
from edgebayes_export.laplace.pipeline import add_laplace, fit_laplace

__all__ = ["add_laplace", "classifier_bundle", "fit_laplace"]
