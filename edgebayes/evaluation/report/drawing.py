"""Small charts as SVG.

Titles and legends stay outside the picture, as text for the page to escape and set. So matplotlib
never sees a user's words, which it would read as mathtext or lack the glyphs for.
"""

import base64
import io
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#8a939e"

_PALETTE = (BLUE, ORANGE, "#1b9e77", "#9859b5", "#c2456b", "#7a6a2f")
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "edgebayes",  # the same evaluation gives the same page
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": "#39424e",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecef",
    "xtick.color": "#5b6572",
    "ytick.color": "#5b6572",
    "lines.linewidth": 1.8,
}

Legend = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Chart:
    """`image` is a data URL, and `legend` holds the name and colour of each series."""

    title: str
    legend: Legend
    image: str


def in_colours(names: Sequence[str]) -> Legend:
    return list(zip(names, itertools.cycle(_PALETTE)))


def draw(title: str, legend: Legend, plot: Callable[[Axes], object], **settings: Any) -> Chart:
    """The chart that `plot` draws, on axes with these `settings`."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure((3.5, 2.7))
        axes = figure.add_axes((0.18, 0.17, 0.77, 0.79))
        plot(axes)
        axes.set(**settings)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Chart(title, legend, f"data:image/svg+xml;base64,{encoded}")
