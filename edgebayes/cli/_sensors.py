"""What `live` and `record` share: their sensors, and how they end."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import click

from edgebayes.cli._options import Command
from edgebayes.errors import DeviceError
from edgebayes.text import printable

if TYPE_CHECKING:
    from edgebayes.live import Source

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def sensor_options(command: Command) -> Command:
    camera = click.option(
        "--camera",
        metavar="SRC",
        envvar="EDGEBAYES_CAMERA",
        show_envvar=True,
        help="An index, a device path or a URL.",
    )
    microphone = click.option("--microphone", metavar="SRC", help="An index or part of a name.")
    return camera(microphone(command))


def note(text: str) -> None:
    click.echo(printable(text), file=sys.stderr)


def choose_sensors(
    camera: str | None, microphone: str | None, kinds: Collection[str] = ("video", "audio")
) -> list[Source]:
    """The sensors that were named or, if none was, the default ones of `kinds` that work."""
    from edgebayes.live import Camera, Microphone

    named: list[Source] = [] if camera is None else [Camera(camera)]
    if microphone is not None:
        named.append(Microphone(microphone))
    if named:
        return named
    working: list[Source] = []
    problems = []
    for kind, sensor in (("video", Camera()), ("audio", Microphone())):
        try:
            if kind in kinds:
                sensor.check()
                working.append(sensor)
        except DeviceError as error:
            problems.append(str(error))
    if problems and not working:
        raise DeviceError("\n".join(problems))
    for problem in problems:
        note(f"{problem} Going on without it.")
    return working


@contextlib.contextmanager
def until_stopped() -> Iterator[None]:
    """Show the library's notices, and let Ctrl-C or SIGTERM end the block tidily."""
    log, handler = logging.getLogger("edgebayes"), _Notes()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    previous = [signal.signal(number, _stop) for number in _STOP_SIGNALS]
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
        if any(thread.name.startswith("edgebayes Camera") for thread in threading.enumerate()):
            # A read is blocked in OpenCV, and would abort an interpreter that is shutting down.
            os._exit(0)
    finally:
        log.removeHandler(handler)
        for number, action in zip(_STOP_SIGNALS, previous, strict=True):
            signal.signal(number, action)


def _stop(*_: object) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second one must not cut a file short
    raise KeyboardInterrupt


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())
