"""Learns from held-out clips how far a model can be trusted."""

from edgebayes.calibration.fitting import SAMPLES, HeldOut, fit_calibration, rows_to_score

__all__ = ["SAMPLES", "HeldOut", "fit_calibration", "rows_to_score"]
