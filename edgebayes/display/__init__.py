"""Shows predictions to people: over the picture, in a terminal and on a web page."""

from edgebayes.display.clips import annotate_clip
from edgebayes.display.overlay import annotate

__all__ = ["annotate", "annotate_clip"]
