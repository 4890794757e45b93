"""Times a user's own model, stage by stage."""

from edgebayes.benchmarking.breakdown import Breakdown, Spread, bench

__all__ = ["Breakdown", "Spread", "bench"]
