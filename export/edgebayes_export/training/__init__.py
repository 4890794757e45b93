"""Trains heads on frozen, pretrained backbones."""

from edgebayes_export.training.pipeline import train

__all__ = ["train"]
