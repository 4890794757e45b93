"""Learns from held-out clips how far a model can be trusted."""

from edgebayes.calibration.fitting import SAMPLES, HeldOut, fit_calibration, rows_to_score
from edgebayes.calibration.recalibration import calibrate, recalibrate

__all__ = ["SAMPLES", "HeldOut", "calibrate", "fit_calibration", "recalibrate", "rows_to_score"]
