"""Trains heads on pretrained backbones, which stay frozen or are tuned with them."""

from edgebayes_export.training.pipeline import train

__all__ = ["train"]
