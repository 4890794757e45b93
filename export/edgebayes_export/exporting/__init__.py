"""From trained modules to a checked file."""

from edgebayes_export.exporting.pipeline import build_bundle, export, export_modalities
from edgebayes_export.exporting.sources import Audio, Source, Video

__all__ = ["Audio", "Source", "Video", "build_bundle", "export", "export_modalities"]
