from typing import Any

import click

from edgebayes.cli._options import output_option, quiet_option


@click.command()
@click.argument("clips")
@output_option
@click.option(
    "--method",
    type=click.Choice(["variational", "dropout", "deterministic"]),
    default="variational",
    show_default=True,
    help="The kind of head.",
)
@click.option("--video-backbone", help="A timm model, or 'none' to ignore the picture.")
@click.option("--audio-backbone", help="A Whisper model, or 'none' to ignore the sound.")
@click.option("--window", type=float, help="Seconds that a prediction spans.  [default: up to 3]")
@click.option("--seed", default=0, show_default=True, help="Seed of the folds and the training.")
@quiet_option
def command(clips: str, output: str, **options: Any) -> None:
    """Train a model on labelled clips.

    CLIPS is a folder with a subfolder for each label, or a CSV file with the columns path, label
    and optionally group.
    """
    from edgebayes_export import train

    options = {name: None if it == "none" else it for name, it in options.items() if it is not None}
    train(clips, output, **options)
    if not options.get("quiet"):
        click.echo(f"Wrote {output}.", err=True)
