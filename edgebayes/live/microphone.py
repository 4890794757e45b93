"""Microphones, at their own rate, through sounddevice."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import IO, Any

import numpy as np

from edgebayes.errors import DeviceError, InputError
from edgebayes.live import portaudio
from edgebayes.live.addresses import without_secrets
from edgebayes.live.capture import Link
from edgebayes.live.clock import SampleClock
from edgebayes.live.sensor import Sensor
from edgebayes.media import Sound


class Microphone(Sensor):
    """A microphone by index or by a part of its name; by default, the system's own choice."""

    kinds = ("audio",)

    def __init__(self, source: int | str | None = None) -> None:
        if isinstance(source, Integral) or (isinstance(source, str) and source.isdecimal()):
            source = int(source)
        elif source is not None and not isinstance(source, str):
            raise InputError(f"Expected a microphone's index or name, got {source!r}.")
        self._device = source
        self.name = "default" if source is None else without_secrets(str(source))

    @contextmanager
    def connect(self, link: Link) -> Iterator[Iterator[Sound | None]]:
        with _portaudio({"device": self._device}) as process:
            link.interrupt = process.kill
            assert process.stdout
            reply = _reply(process.stdout)
            if "error" in reply:
                message = f"Cannot open the microphone {self.name!r}: {reply['error']}."
                if "devices" in reply:
                    message += f" Microphones here: {', '.join(_names(reply)) or 'none'}."
                raise DeviceError(message)
            yield _sounds(process.stdout, reply["sample_rate"], reply["channels"])


def list_microphones() -> list[str]:
    """Each microphone's index, name and rate. Without PortAudio this raises `DeviceError`."""
    with _portaudio({}) as process:
        assert process.stdout
        reply = _reply(process.stdout)
    if "error" in reply:
        raise DeviceError(f"Cannot list microphones: {reply['error']}.")
    return _names(reply)


@contextmanager
def _portaudio(request: dict[str, Any]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [sys.executable, "-P", portaudio.__file__, json.dumps(request)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # ALSA complains about every device that it lacks
        start_new_session=True,  # Ctrl-C is for the application to handle
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _reply(pipe: IO[bytes]) -> dict[str, Any]:
    line = pipe.readline()
    return (
        json.loads(line) if line.endswith(b"\n") else {"error": "the sound system is not answering"}
    )


def _names(reply: dict[str, Any]) -> list[str]:
    return [
        f"{device['index']} {device['name']!r} ({device['default_samplerate']:g} Hz)"
        for device in reply["devices"]
    ]


def _sounds(pipe: IO[bytes], rate: int, channels: int) -> Iterator[Sound | None]:
    clock = SampleClock(rate)
    while len(header := pipe.read(portaudio.HEADER.size)) == portaudio.HEADER.size:
        arrival, size, lost = portaudio.HEADER.unpack(header)
        if len(block := pipe.read(size)) < size:
            return
        if lost:
            clock = SampleClock(rate)
            yield None
        samples = np.frombuffer(block, np.float32).reshape(-1, channels).mean(axis=1)
        time = clock.stamp(len(samples), arrival)
        yield None if time is None else Sound(time, samples, rate)
