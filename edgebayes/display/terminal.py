"""The live view in a terminal."""

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from edgebayes.runtime import Prediction
from edgebayes.text import printable


def summary(prediction: Prediction) -> RenderableType:
    """The answer, above a row for each modality."""
    colour = "green" if prediction.certain else "red" if prediction.label is None else "yellow"
    headline = Text.assemble(
        (f" {printable(prediction.label or 'no evidence')} ", f"bold reverse {colour}"),
        (f"  {'certain' if prediction.certain else 'not certain'}", colour),
        (f"  uncertainty {prediction.uncertainty:.2f}  at {prediction.end or 0:.1f} s", "dim"),
    )
    table = Table.grid(padding=(0, 2))
    for name, belief in prediction.modalities.items():
        colour = "green" if belief.used else "red" if belief.label is None else "yellow"
        table.add_row(
            Text(f" {printable(name)}"),
            Text(f"{belief.reason or 'counts':12}", colour),
            ProgressBar(
                1.0, belief.confidence or 0, 20, complete_style=colour, finished_style=colour
            ),
            Text(
                ""
                if belief.label is None
                else f"{belief.confidence:4.0%} {printable(belief.label)}"
            ),
        )
    return Group(headline, table)
