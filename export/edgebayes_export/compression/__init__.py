"""From a chain of layers to a packed head: prune, round, pack, and measure what that costs."""

from edgebayes_export.compression.pipeline import Compressed, compress, summarise_report
from edgebayes_export.compression.pruning import remove_dead_units

__all__ = ["Compressed", "compress", "remove_dead_units", "summarise_report"]
