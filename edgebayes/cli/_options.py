"""Arguments that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

PROBABILITY = click.FloatRange(0, 1, min_open=True, max_open=True)

bundle_argument = click.argument("bundle", metavar="M.ebm")
json_option = click.option("--json", "as_json", is_flag=True, help="Write one JSON object a line.")
quiet_option = click.option("--quiet", is_flag=True, help="Print only warnings.")
output_option = click.option("-o", "--output", required=True, help="The bundle to write.")


def model_options(command: Command) -> Command:
    """Add the keyword arguments of `edgebayes.load`, for a command to pass on as they are."""
    for option in (
        click.option(
            "--coverage",
            type=PROBABILITY,
            help="How often a label set holds the truth.  [default: the bundle's]",
        ),
        click.option(
            "--error-rate",
            type=PROBABILITY,
            help="The error allowed among certain predictions.  [default: the bundle's]",
        ),
        click.option(
            "--fusion",
            type=click.Choice(["calibrated", "threshold", "average"]),
            default="calibrated",
            show_default=True,
            help="How the modalities are combined.",
        ),
        click.option(
            "--early-stop", is_flag=True, help="Stop the passes once the decision is settled."
        ),
        click.option("--threads", type=int, help="CPU threads.  [default: all cores]"),
        click.option("--seed", default=0, show_default=True, help="Seed of the noise."),
        click.option("--samples", default=40, show_default=True, help="Monte Carlo passes."),
        click.option(
            "--device",
            default="CPU",
            show_default=True,
            help="CPU, GPU, NPU or AUTO; or part by part, as in video=NPU,head=CPU.",
        ),
    ):
        command = option(command)
    return command
