from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import edgebayes
from edgebayes.cli._options import bundle_argument, json_option, model_options
from edgebayes.cli._printing import in_words, print_json
from edgebayes.cli._sensors import choose_sensors, note, sensor_options, until_stopped
from edgebayes.text import printable

if TYPE_CHECKING:
    from edgebayes import Event, Prediction

_POSITIVE = click.FloatRange(0, min_open=True)


@click.command()
@bundle_argument
@sensor_options
@click.option("--file", metavar="F", help="Play a file at its real speed.")
@click.option("--duration", metavar="S", type=_POSITIVE, help="Stop after so many seconds.")
@json_option
@click.option("--events", is_flag=True, help="Print starts and ends instead of predictions.")
@click.option("--web", is_flag=True, help="Serve a page with the picture and the beliefs.")
@click.option("--web-port", type=click.IntRange(0, 65535), help="[default: 8642, or any free port]")
@click.option("--web-host", help="Serve beyond 127.0.0.1, as 0.0.0.0 does, at a secret address.")
@click.option("--save", metavar="F.mp4", help="Write the video with the predictions drawn on it.")
@click.option(
    "--mqtt",
    metavar="URL",
    envvar="EDGEBAYES_MQTT",
    show_envvar=True,
    help="Publish to mqtt[s]://[user:password@]host[/prefix].",
)
@click.option("--keep-uncertain", metavar="DIR", help="Save the least certain moments as clips.")
@click.option("--quota", metavar="MB", type=_POSITIVE, default=500, help="For DIR.  [default: 500]")
@model_options
def command(
    bundle: str,
    camera: str | None,
    microphone: str | None,
    file: str | None,
    duration: float | None,
    as_json: bool,
    events: bool,
    web: bool,
    web_port: int | None,
    web_host: str | None,
    save: str | None,
    mqtt: str | None,
    keep_uncertain: str | None,
    quota: float,
    **options: Any,
) -> None:
    """Follow a camera and a microphone, and say what is happening.

    If any source is named, only those named are opened. Ctrl-C ends it.
    """
    if file and save and Path(file).resolve() == Path(save).resolve():
        raise click.UsageError("--save would replace the file that is being played.")
    with until_stopped(), ExitStack() as stack:
        from edgebayes.monitor import Monitor

        model = edgebayes.load(bundle, **options)
        monitor = Monitor(model, _printer(stack, as_json, events))
        stack.enter_context(monitor)
        if web or web_host or web_port is not None:
            note(f"The live page is at {monitor.serve(Path(bundle).name, web_host, web_port)}")
        if save:
            monitor.save(save)
        if mqtt:
            monitor.publish(mqtt)
        if keep_uncertain:
            monitor.keep_uncertain(keep_uncertain, quota)
        sources = choose_sensors(camera, microphone, () if file else monitor.kinds)
        monitor.run([*sources, *([edgebayes.Replay(file)] if file else [])], duration)


def _printer(
    stack: ExitStack, as_json: bool, only_events: bool
) -> Callable[[Prediction | None, list[Event]], None]:
    def print_lines(prediction: Prediction | None, events: list[Event]) -> None:
        for answer in events if only_events else filter(None, [prediction]):
            if as_json:
                print_json(answer.to_dict())
            else:
                click.echo(_line(answer))

    if as_json or only_events or not sys.stdout.isatty():
        return print_lines

    from rich.live import Live

    from edgebayes.display.terminal import summary

    view = stack.enter_context(Live("Waiting for the first window...", auto_refresh=False))

    def redraw(prediction: Prediction | None, events: list[Event]) -> None:
        for event in events:
            view.console.print(_line(event), markup=False, highlight=False, emoji=False)
        if prediction:
            view.update(summary(prediction), refresh=True)

    return redraw


def _line(answer: Prediction | Event) -> str:
    if isinstance(answer, edgebayes.Prediction):
        return f"{answer.end:7.1f} s  {in_words(answer)}"
    time = answer.start if answer.end is None else answer.end
    words = f"{printable(answer.label)} {answer.event}s (uncertainty {answer.uncertainty:.2f})"
    return f"{time:7.1f} s  {words}"
