from typing import Any

import click

import edgebayes
from edgebayes.cli._options import bundle_argument, json_option, model_options
from edgebayes.cli._printing import in_words, print_json
from edgebayes.text import printable


@click.command()
@bundle_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--windows", is_flag=True, help="Print a line for every window, not for every file.")
@json_option
@model_options
def command(
    bundle: str, files: tuple[str, ...], windows: bool, as_json: bool, **options: Any
) -> None:
    """Say what happens in each file, and how sure that is.

    A file that cannot be read is named on standard error; the rest go on, and the exit status is 1.
    """
    model = edgebayes.load(bundle, **options)
    failed = False
    for file in files:
        try:
            for prediction in model.stream(file) if windows else [model.predict(file)]:
                if as_json:
                    print_json(prediction.to_dict())
                    continue
                timed = windows and prediction.start is not None
                span = f" {prediction.start:.1f}-{prediction.end:.1f} s" if timed else ""
                click.echo(f"{printable(file)}{span}: {in_words(prediction)}")
        except (edgebayes.MediaError, edgebayes.InputError) as error:
            named = str(error) if file in str(error) else f"{file}: {error}"
            click.echo(f"Error: {printable(named)}", err=True)
            failed = True
    if failed:
        raise SystemExit(1)
