from typing import Any

import click

import edgebayes
from edgebayes.cli._options import PROBABILITY, bundle_argument, output_option, quiet_option


@click.command()
@bundle_argument
@click.argument("clips")
@output_option
@click.option(
    "--error-rate",
    type=PROBABILITY,
    default=0.05,
    show_default=True,
    help="The error allowed among certain predictions.",
)
@click.option(
    "--coverage",
    type=PROBABILITY,
    default=0.9,
    show_default=True,
    help="How often a label set holds the truth.",
)
@quiet_option
def command(bundle: str, clips: str, output: str, **options: Any) -> None:
    """Fit a model's confidence to labelled clips.

    CLIPS is as for train, and should be new to the model. For a model that takes arrays, the clips
    are .npy or .npz files.
    """
    edgebayes.calibrate(bundle, clips, output, **options)
    if not options["quiet"]:
        click.echo(f"Wrote {output}.", err=True)
