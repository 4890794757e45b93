"""Holds an export against the module that it came from."""

from edgebayes_export.checking.comparison import check_conversion, check_passes

__all__ = ["check_conversion", "check_passes"]
