"""From modules and traced graphs to the backbones and heads of a bundle."""

from edgebayes_export.lowering.sequential import lower_head
from edgebayes_export.lowering.split import split

__all__ = ["lower_head", "split"]
