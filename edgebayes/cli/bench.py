from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import edgebayes
from edgebayes.cli._options import bundle_argument, json_option, model_options
from edgebayes.cli._printing import print_json
from edgebayes.text import printable

if TYPE_CHECKING:
    from edgebayes.benchmarking import Breakdown


@click.command()
@bundle_argument
@click.option("--file", metavar="F", help="Time this file.  [default: made-up input]")
@click.option("--seconds", default=3.0, show_default=True, help="How long to measure for.")
@json_option
@model_options
def command(bundle: str, as_json: bool, **options: Any) -> None:
    """Time each stage of a model on this machine.

    A prediction is one hop of a stream, or one example of a model that takes arrays. Made-up input
    is 640x480 at 30 frames a second, with sound at 48 kHz, and needs no decoding.
    """
    breakdown = edgebayes.bench(bundle, **options)
    if as_json:
        print_json(breakdown.to_dict())
    else:
        click.echo("\n".join(map(printable, _lines(breakdown))))


def _lines(it: Breakdown) -> Iterator[str]:
    places = {f"{n} {part}": at for n, parts in it.devices.items() for part, at in parts.items()}
    stages = {f"{n} ({places[n]})" if n in places else n: s for n, s in it.stages.items()}
    rows: dict[str, list[float]] = {name: [ms] for name, ms in it.start_ms.items()}
    for name, spread in (stages | {"whole prediction": it.whole}).items():
        rows[name] = [spread.median_ms, spread.mean_ms, spread.p99_ms]
    width = max(map(len, rows))
    for index, (name, times) in enumerate(rows.items()):
        if index == 0:
            yield f"{'Once':{width}}{'ms':>11}"
        if index == len(it.start_ms):
            yield ""
            yield f"{'Each prediction':{width}}{'median':>11}{'mean':>11}{'p99':>11}"
        yield f"{name:{width}}" + "".join(f"{ms:11.3f}" for ms in times)
    yield ""
    speed = f"{1e3 / it.whole.mean_ms:,.0f} a second"
    speed = f"{it.real_time:,.1f} times real time" if it.real_time else speed
    source = it.source or "made-up input"
    yield f"{it.predictions:,} predictions of {it.passes:.4g} passes on {source}: {speed}."
    for fault, count in it.without_evidence.items():
        yield f"In {count:,} of them a sensor had less to do: {fault}."
