import click

from edgebayes.cli._printing import in_words


@click.command()
@click.option("-o", "--output", default="demo-output", show_default=True, help="Folder to fill.")
def command(output: str) -> None:
    """Train and run a model on synthetic clips. Needs no camera and no data."""
    from edgebayes_export.demo.tour import run_tour

    click.echo("Rendering synthetic clips of three activities, and training on them.", err=True)
    tour = run_tour(output)
    for story, predictions in tour.timeline.items():
        click.secho(f"\n{story[0].upper()}{story[1:]}", bold=True)
        for prediction in predictions:
            line = f"  {prediction.start:4.1f} to {prediction.end:4.1f} s  {in_words(prediction)}"
            click.secho(line, fg="green" if prediction.certain else "yellow")
    click.echo("\nThe data is synthetic: this shows how edgebayes behaves, not how accurate it is.")
    click.echo(f"Bundle: {tour.bundle}\nAnnotated video: {tour.video}")
