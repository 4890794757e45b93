import click

from edgebayes.cli._options import output_option


@click.command()
@click.argument("bundles", metavar="BUNDLE BUNDLE...", nargs=-1, required=True)
@output_option
def command(bundles: tuple[str, ...], output: str) -> None:
    """Join models with the same labels into one that fuses their modalities."""
    from edgebayes.assembly import merge

    merge(bundles, output)
    click.echo(
        f"Wrote {output}. Calibrate it to weigh its modalities against each other.", err=True
    )
