"""From each modality's belief to one answer, and how far to trust it."""

from edgebayes.fusion.decisions import Decisions, decide
from edgebayes.fusion.evidence import Evidence
from edgebayes.fusion.familiarity import NoveltyMeter
from edgebayes.fusion.rules import Fused, fuse

__all__ = ["Decisions", "Evidence", "Fused", "NoveltyMeter", "decide", "fuse"]
