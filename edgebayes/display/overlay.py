"""Draws a prediction over a picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from edgebayes.media import Pixels
from edgebayes.media.arrays import as_pixels
from edgebayes.runtime import Belief, Prediction
from edgebayes.text import printable

_Colour = tuple[int, int, int]

_WHITE, _GREY, _DARK = (244, 246, 250), (160, 169, 184), (62, 69, 84)
_GREEN, _AMBER, _RED = (74, 222, 148), (251, 191, 66), (248, 113, 113)
_FONT = cv2.FONT_HERSHEY_DUPLEX

# The panel is laid out in units, of which a picture is at least this many wide and high.
_WIDTH, _HEIGHT = 440, 360
_MARGIN, _HEADLINE, _ROW = 14, 52, 20


def annotate(pixels: Pixels, prediction: Prediction | None) -> Pixels:
    """A copy of RGB uint8 (height, width, 3) with the answer and each modality's part in it.

    None stands for the time before the first prediction.
    """
    picture = np.array(as_pixels(pixels, ("height", "width")), order="C")
    beliefs = prediction.modalities if prediction else {}
    height, width = picture.shape[:2]
    panel_height = _HEADLINE + _ROW * len(beliefs)
    unit = min(width / _WIDTH, height / max(_HEIGHT, 2 * panel_height))
    area = picture[height - max(1, round(panel_height * unit)) :]
    area[:] = cv2.addWeighted(area, 0.2, area, 0, 12)
    panel = _Panel(area, unit)
    _draw_headline(panel, prediction)
    for index, (name, belief) in enumerate(beliefs.items()):
        _draw_belief(panel, _HEADLINE + _ROW * index + 4, name, belief)
    return picture


@dataclass(frozen=True)
class _Panel:
    pixels: Pixels
    unit: float

    @property
    def right(self) -> float:
        return self.pixels.shape[1] / self.unit - _MARGIN

    def bar(self, left: float, right: float, y: float, thickness: float, colour: _Colour) -> None:
        ends = self._point(left, y), self._point(right, y)
        cv2.line(self.pixels, *ends, colour, max(1, round(thickness * self.unit)), cv2.LINE_AA)

    def measure(self, text: str, size: float) -> float:
        return cv2.getTextSize(text, _FONT, *self._type(size))[0][0] / self.unit

    def write(
        self, text: str, x: float, y: float, size: float, colour: _Colour, room: float = np.inf
    ) -> None:
        """Write one line from (x, y), cut short where it is wider than `room`."""
        text = printable(text[:80])
        while len(text) > 3 and self.measure(text, size) > room:
            text = text[:-4] + "..."
        scale, weight = self._type(size)
        cv2.putText(self.pixels, text, self._point(x, y), _FONT, scale, colour, weight, cv2.LINE_AA)

    def _type(self, size: float) -> tuple[float, int]:
        return max(0.1, size * self.unit / 27), max(1, round(size * self.unit / 22))

    def _point(self, x: float, y: float) -> tuple[int, int]:
        return round(x * self.unit), round(y * self.unit)


def _draw_headline(panel: _Panel, prediction: Prediction | None) -> None:
    if prediction is None:
        answer, verdict, colour = "starting", "", _GREY
    elif prediction.label is None:
        answer, verdict, colour = "no evidence", "not certain", _RED
    elif prediction.certain:
        answer, verdict, colour = prediction.label, f"certain  {prediction.confidence:.0%}", _GREEN
    else:
        answer, verdict, colour = f"{prediction.label}?", "not certain", _AMBER
    panel.bar(0, panel.right + _MARGIN, 0, 4, colour)
    left = panel.right - panel.measure(verdict, 16)
    panel.write(verdict, left, 30, 16, colour)
    panel.write(answer, _MARGIN, 32, 24, _WHITE, room=left - 2 * _MARGIN)


def _draw_belief(panel: _Panel, y: float, name: str, belief: Belief) -> None:
    colour = _GREEN if belief.used else _RED if belief.label is None else _AMBER
    panel.bar(_MARGIN + 4, _MARGIN + 4, y - 4, 8, colour)
    panel.write(name, _MARGIN + 16, y, 13, _GREY, room=64)
    left, right = panel.right - 146, panel.right - 50
    if belief.label is None or belief.confidence is None:
        panel.write(belief.reason or "", 100, y, 13, colour)
        return
    words = belief.label if belief.used else f"{belief.reason}: {belief.label}?"
    panel.write(words, 100, y, 13, _WHITE if belief.used else colour, room=left - 112)
    panel.bar(left, right, y - 4, 5, _DARK)
    reach = left + (right - left) * belief.confidence
    panel.bar(left, reach, y - 4, 5, colour if belief.used else _GREY)
    share = f"{belief.confidence:.0%}"
    panel.write(share, panel.right - panel.measure(share, 13), y, 13, _GREY)
