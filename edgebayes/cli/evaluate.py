from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from edgebayes.cli._options import bundle_argument, json_option, model_options, quiet_option
from edgebayes.cli._printing import print_json
from edgebayes.text import printable

if TYPE_CHECKING:
    from edgebayes.evaluation import Evaluation

_COLOURS = {"passed": "green", "failed": "red", "in doubt": "yellow", "not tested": "default"}


@click.command()
@bundle_argument
@click.argument("clips")
@click.option("--unknown", metavar="CLIPS", help="Clips that show none of the model's labels.")
@click.option("--degrade", is_flag=True, help="Repeat with a bad camera and a bad microphone.")
@click.option("--report", metavar="R.html", help="Write a page with the verdict and figures.")
@json_option
@quiet_option
@model_options
def command(bundle: str, clips: str, as_json: bool, **options: Any) -> None:
    """Measure a model, and say whether it is fit to ship.

    CLIPS is as for train, and should be new to the model. For a model that takes arrays, the clips
    are .npy or .npz files. Unknown clips need no labels: any folder will do.
    """
    from edgebayes.evaluation import evaluate

    evaluation = evaluate(bundle, clips, **options)
    if as_json:
        print_json(evaluation.to_dict())
    else:
        _print_summary(evaluation)
    if options["report"] and not options["quiet"]:
        click.echo(f"Wrote {options['report']}.", err=True)


def _print_summary(evaluation: Evaluation) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from edgebayes.evaluation.tables import degradation_table, score_table

    console = Console(markup=False, highlight=False, emoji=False)
    for table in (score_table(evaluation), degradation_table(evaluation)):
        columns = (Column(printable(it), justify="right", overflow="fold") for it in table.columns)
        shown = Table(Column(no_wrap=True), *columns, box=box.SIMPLE_HEAD, pad_edge=False)
        for title, cells in table.rows.items():
            shown.add_row(title, *(cell.value for cell in cells))
        if table.rows:
            console.print(shown)

    checks = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for check in evaluation.verdict.checks:
        status = Text(check.status, _COLOURS[check.status])
        checks.add_row(status, printable(f"{check.name}: {check.reason}"))
    console.print(checks)
    console.print("\nRanges are 95% intervals.")
    console.print(evaluation.verdict.headline, style="bold")
