import click

from edgebayes.cli._options import json_option
from edgebayes.cli._printing import print_json
from edgebayes.text import printable

_TITLES = {
    "cameras": "Cameras (--camera)",
    "microphones": "Microphones (--microphone)",
    "compute": "OpenVINO devices (--device)",
    "simd": "SIMD level of the Monte Carlo head",
}


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List cameras, microphones and compute devices, with the remedy for what is missing."""
    from edgebayes.survey import survey

    findings = survey()
    if as_json:
        print_json({name: vars(finding) for name, finding in findings.items()})
        return
    for name, finding in findings.items():
        click.secho(_TITLES[name], bold=True)
        for line in finding.present or ["none"]:
            click.echo(f"  {printable(line)}")
        for remedy in finding.remedies:
            click.secho(f"  {printable(remedy)}", fg="yellow")
