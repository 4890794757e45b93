from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgebayes.cli._sensors import choose_sensors, note, sensor_options, until_stopped
from edgebayes.errors import DeviceError
from edgebayes.text import printable

if TYPE_CHECKING:
    from edgebayes.recording import Studio

_FAILURES_IN_A_ROW = 3


@click.command()
@click.argument("clips", metavar="CLIPS")
@click.option("--label", metavar="NAME", required=True, help="What the takes will show.")
@sensor_options
@click.option("--takes", type=click.IntRange(1, 999), default=12, show_default=True)
@click.option(
    "--seconds",
    type=click.FloatRange(1, 600),
    default=4,
    show_default=True,
    help="The length of a take: at least a window, which is 3 s by default.",
)
@click.option(
    "--countdown",
    type=click.IntRange(0, 600),
    default=5,
    show_default=True,
    help="Seconds to get ready.",
)
@click.option(
    "--background/--no-background",
    default=None,
    help="Record the idle room afterwards.  [default: if CLIPS has none]",
)
def command(
    clips: str,
    label: str,
    camera: str | None,
    microphone: str | None,
    takes: int,
    seconds: float,
    countdown: int,
    background: bool | None,
) -> None:
    """Record takes of an activity into CLIPS, for `edgebayes train`.

    Each saved take is printed. Ctrl-C keeps those that are complete.
    """
    with until_stopped():
        from edgebayes.events import BACKGROUND
        from edgebayes.recording import Studio
        from edgebayes.recording.takes import label_folder

        label, idle = (label_folder(clips, name).name for name in (label, BACKGROUND))
        if background is None:
            background = not any(it.is_file() for it in Path(clips, idle).rglob("[!.]*"))
        with Studio(clips, choose_sensors(camera, microphone)) as studio:
            for name in dict.fromkeys([label, idle] if background else [label]):
                task = f"Keep doing {name!r}, and vary your place and pace."
                if name == idle:
                    task = "Now the background: leave the room as it is when nothing happens."
                note(f"{task} Takes: {takes} of {seconds:g} s, without a break.")
                for left in range(countdown, 0, -1):
                    note(f"  {left}...")
                    time.sleep(1)
                _record_label(studio, name, takes, seconds)
        note(f"Done. Record another activity, or run: edgebayes train {clips} -o model.ebm")


def _record_label(studio: Studio, label: str, takes: int, seconds: float) -> None:
    saved = failures = 0
    while saved < takes:
        note(f"Recording {label}, take {saved + 1} of {takes}")
        take = studio.record(label, seconds)
        faults = " and ".join(f"the {kind} was {fault}" for kind, fault in take.faults.items())
        if take.path:
            saved, failures = saved + 1, 0
            click.echo(printable(str(take.path)))
            if faults:
                note(f"  Kept, but {faults}.")
        elif (failures := failures + 1) < _FAILURES_IN_A_ROW:
            note(f"  Discarded, because {faults}.")
        else:
            raise DeviceError(f"{failures} takes in a row failed, because {faults}.")
