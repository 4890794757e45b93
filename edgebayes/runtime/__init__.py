"""Joins the stages into a model."""

from edgebayes.runtime.model import Model, load
from edgebayes.runtime.prediction import Belief, Prediction

__all__ = ["Belief", "Model", "Prediction", "load"]
