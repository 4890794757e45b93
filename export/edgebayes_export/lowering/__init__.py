"""From PyTorch modules to the graphs and heads of a bundle."""

from edgebayes_export.lowering.chain import lower_head

__all__ = ["lower_head"]
