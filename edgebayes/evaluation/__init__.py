"""Measures how good a model is, and how far its uncertainty can be believed."""

from edgebayes.evaluation.intervals import Estimate
from edgebayes.evaluation.pipeline import evaluate
from edgebayes.evaluation.results import Evaluation, Scores

__all__ = ["Estimate", "Evaluation", "Scores", "evaluate"]
