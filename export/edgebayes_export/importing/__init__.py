"""From a PyTorch module to an OpenVINO graph of one pass, with every random draw as an input."""

from edgebayes_export.importing.draws import Draw
from edgebayes_export.importing.preparation import export_settings, prepare
from edgebayes_export.importing.tracing import Traced, trace

__all__ = ["Draw", "Traced", "export_settings", "prepare", "trace"]
